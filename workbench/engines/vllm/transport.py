"""HTTP to one server, from many threads, through the passing faults of a gateway."""

import email.utils
import os
import queue
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx
import tenacity
from httpx_sse import EventSource

from workbench.core.arm_options import API_KEY_VARIABLE
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.outside_text import quoted
from workbench.engines.vllm.connection import Connection, LimitError, Limits

ATTEMPTS = 6
# The waits double from here, so the attempts span about 16 s unless the server names its own.
FIRST_WAIT_S = 0.5
_LONGEST_WAIT_S = 300
_PASSING_STATUSES = (429, 502, 503, 504)
_WANTS_A_KEY = (401, 403)
# For what a server only has to look up, such as its metrics.
LOOK_UP = Limits(30, 32 * 2**20)
# For the model's work. The logprobs of a long prompt can take hundreds of MiB.
WORK = Limits(3600, 2**30)


class PassingError(WorkbenchError):
    """A fault that the same request may not meet again."""

    def __init__(self, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class _KeyWhenAsked(httpx.Auth):
    """The key goes only to a path that has refused a request without it."""

    def __init__(self) -> None:
        key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            # httpx would refuse it with a message that quotes it.
            raise InputError(f"{API_KEY_VARIABLE} holds characters that a header cannot carry.")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.asked: set[str] = set()

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if request.url.path not in self.asked:
            reply = yield request
            if not (self.headers and reply.status_code in _WANTS_A_KEY):
                return
            self.asked.add(request.url.path)
        request.headers.update(self.headers)
        yield request


def auth_headers(url: str) -> dict[str, str]:
    """For timed completions, which cannot spend a round trip on being asked for the key."""
    with closing(Transport(url)) as server:
        return server.headers_for("/v1/completions")


class Transport:
    def __init__(self, url: str) -> None:
        self.url = url
        # A proxy in the environment must not get this machine's own traffic.
        self.uses_proxy_settings = httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1")
        self._key = _KeyWhenAsked()
        self._tls = httpx.create_ssl_context()
        self._idle: queue.LifoQueue[Connection] = queue.LifoQueue()
        self._has_answered = self._closed = False

    def close(self) -> None:
        self._closed = True
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def headers_for(self, path: str) -> dict[str, str]:
        """The key, if an empty request shows that this path asks for one."""
        if self._key.headers:
            with suppress(WorkbenchError), self._request(path, {}, LOOK_UP):
                pass
        return self._key.headers if self._key.asked else {}

    def json(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The answer's JSON. A passing fault is tried again."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda problem: isinstance(problem, PassingError) and not self._closed
            ),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_wait_s,
            before_sleep=_log_retry,
            reraise=True,
        )
        try:
            return retrying(self._json_once, path, body)
        except PassingError as problem:
            raise WorkbenchError(f"{problem} It was tried {ATTEMPTS} times.") from None

    def send(
        self, path: str, body: dict[str, Any] | None = None, total_s: float | None = None
    ) -> httpx.Response:
        """One attempt."""
        limits = WORK if body else LOOK_UP
        limits = Limits(total_s or limits.total_s, limits.size_bytes)
        with self._request(path, body or None, limits) as reply:
            reply.read()
        return self._accepted(path, reply)

    def events(self, path: str, body: dict[str, Any]) -> Iterator[str]:
        """One attempt. The data of each server-sent event is passed on as it arrives."""
        with self._request(path, body, WORK) as reply:
            if not reply.is_success:
                reply.read()
            # A gateway may relabel the stream, which the library would then refuse.
            reply.headers["Content-Type"] = "text/event-stream"
            for event in EventSource(self._accepted(path, reply)).iter_sse():
                # Some events only keep the connection open.
                if event.data.strip() not in ("", "[DONE]"):
                    yield event.data

    @contextmanager
    def _request(self, path: str, body: Any, limits: Limits) -> Iterator[httpx.Response]:
        with (
            self._explained(path),
            self._connection() as http,
            http.request(path, body, limits) as reply,
        ):
            yield reply

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except LimitError as problem:
            raise WorkbenchError(f"{self.url}{path} was given up on: {problem}.") from None
        except (httpx.TransportError, httpx.DecodingError) as problem:
            # An address that never answered is more likely mistyped than restarting.
            unknown = not self._has_answered and isinstance(problem, httpx.ConnectError)
            final = unknown or isinstance(problem, httpx.TimeoutException)
            message = f"No answer from {self.url}: {quoted(str(problem)).rstrip('.')}."
            raise (WorkbenchError if final else PassingError)(message) from None

    def _accepted(self, path: str, reply: httpx.Response) -> httpx.Response:
        self._has_answered = True
        if reply.is_success:
            return reply
        if reply.status_code in _WANTS_A_KEY:
            raise InputError(f"{self.url} refused the API key. Set it in {API_KEY_VARIABLE}.")
        message = f"{self.url}{path} answered {reply.status_code}: {_error_text(reply)}"
        if reply.status_code in _PASSING_STATUSES:
            raise PassingError(f"{message.rstrip('.')}.", _retry_after_s(reply))
        raise (InputError if reply.status_code == 400 else WorkbenchError)(message)

    def _json_once(self, path: str, body: dict[str, Any] | None) -> Any:
        reply = self.send(path, body)
        try:
            return reply.json()
        except ValueError:
            if reply.content.lstrip()[:1] in (b"{", b""):
                raise PassingError(f"The answer of {self.url}{path} was cut short.") from None
            raise WorkbenchError(f"{self.url}{path} did not answer in JSON. Is it vLLM?") from None

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """A client to itself: a shared pool can close an idle socket that a thread just took."""
        try:
            http = self._idle.get_nowait()
        except queue.Empty:
            http = Connection(
                base_url=self.url,
                auth=self._key,
                trust_env=self.uses_proxy_settings,
                verify=self._tls,
            )
        try:
            yield http
        finally:
            self._idle.put(http)
            if self._closed:
                self.close()


def _wait_s(state: tenacity.RetryCallState) -> float:
    asked_s = getattr(state.outcome and state.outcome.exception(), "retry_after_s", None)
    backoff = tenacity.wait_exponential(FIRST_WAIT_S) + tenacity.wait_random(0, FIRST_WAIT_S / 2)
    return min(max(asked_s or 0.0, backoff(state)), _LONGEST_WAIT_S)


def _log_retry(state: tenacity.RetryCallState) -> None:
    problem = state.outcome and state.outcome.exception()
    print(f"{problem} Trying again in {state.upcoming_sleep:.1f} s.", file=sys.stderr)


def _retry_after_s(reply: httpx.Response) -> float | None:
    """The header holds seconds or a date."""
    asked = reply.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        return float(asked)
    with suppress(ValueError):
        return email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
    return None


def _error_text(reply: httpx.Response) -> str:
    try:
        return quoted(str(reply.json()["error"]["message"]), 1000)
    except (ValueError, KeyError, TypeError):
        return quoted(reply.text)
