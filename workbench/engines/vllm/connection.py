"""One connection to a server, whose every request ends within a size and a total time."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import httpx

CONNECT_S = 10
PLAIN = {"Accept-Encoding": "identity"}


class Limits(NamedTuple):
    total_s: float
    size_bytes: int


class LimitError(httpx.HTTPError):
    """An answer went on for too long. Asking again would not help."""


def too_slow(limits: Limits) -> LimitError:
    return LimitError(f"its answer was not complete within the limit of {limits.total_s:g} s")


def too_large(limits: Limits) -> LimitError:
    return LimitError(f"its answer passed the limit of {limits.size_bytes / 2**20:g} MiB")


def check_not_compressed(reply: httpx.Response) -> None:
    """A few compressed bytes could unpack to any size, so none are asked for."""
    if reply.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise LimitError("its answer is compressed, although a plain one was asked for")


class Connection:
    """httpx limits each wait for bytes, which an answer that trickles in never reaches."""

    def __init__(self, **options: Any) -> None:
        hooks = {"response": [self._count_bytes]}
        self._http = httpx.Client(headers=PLAIN, event_hooks=hooks, **options)
        self._socket: socket.socket | None = None
        self._limits = Limits(0, 0)

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def request(self, path: str, body: Any, limits: Limits) -> Iterator[httpx.Response]:
        """A POST of `body`, or a GET without one. The time counts until the block ends."""
        self._limits, expired = limits, threading.Event()
        timer = threading.Timer(limits.total_s, self._cut, [expired])
        timer.daemon = True
        timer.start()
        try:
            with self._http.stream(
                "GET" if body is None else "POST",
                path,
                json=body,
                timeout=httpx.Timeout(limits.total_s, connect=min(CONNECT_S, limits.total_s)),
                extensions={"trace": self._keep_socket},
            ) as reply:
                yield reply
        except httpx.TransportError as problem:
            if not (expired.is_set() or isinstance(problem, httpx.ReadTimeout)):
                raise
            expired.set()
        finally:
            timer.cancel()
        # To an answer without a length, the cut looks like its end.
        if expired.is_set():
            raise too_slow(limits)

    def _keep_socket(self, event: str, facts: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = facts["return_value"].get_extra_info("socket")

    def _cut(self, expired: threading.Event) -> None:
        expired.set()
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _count_bytes(self, reply: httpx.Response) -> None:
        check_not_compressed(reply)
        assert isinstance(reply.stream, httpx.SyncByteStream)
        reply.stream = _Counted(reply.stream, self._limits)


class _Counted(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream, limits: Limits) -> None:
        self._stream, self._limits = stream, limits

    def __iter__(self) -> Iterator[bytes]:
        size_bytes = 0
        for data in self._stream:
            if (size_bytes := size_bytes + len(data)) > self._limits.size_bytes:
                raise too_large(self._limits)
            yield data

    def close(self) -> None:
        self._stream.close()
