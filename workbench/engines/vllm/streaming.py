"""One prompt on several servers at once, with each token passed on as it arrives."""

import json
import queue
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing

from workbench.core.errors import WorkbenchError
from workbench.core.outside_text import quoted
from workbench.engines.growth import Growth
from workbench.engines.vllm.client import Decoding
from workbench.engines.vllm.session import VllmSession

# A step is yielded at least this often, if empty, so that Stop is heard.
_PATIENCE_S = 0.1


def stream(
    sessions: Sequence[VllmSession], prompt: list[int], max_tokens: int, seed: int | None
) -> Generator[list[Growth], None, None]:
    """Closing it hangs up on the servers, which then stop writing."""
    arrivals: queue.SimpleQueue[Growth | Exception] = queue.SimpleQueue()
    closed = threading.Event()

    def listen(index: int) -> None:
        try:
            with closing(_one(sessions[index], index, prompt, max_tokens, seed)) as growths:
                for growth in growths:
                    arrivals.put(growth)
                    if closed.is_set():
                        return
        except Exception as problem:
            arrivals.put(problem)

    for index in range(len(sessions)):
        threading.Thread(target=listen, args=[index], daemon=True).start()
    writing = len(sessions)
    try:
        while writing:
            step = _all_waiting(arrivals)
            writing -= sum(growth.finish_reason is not None for growth in step)
            yield step
    except WorkbenchError:
        for session in sessions:
            if session.server:
                session.server.raise_if_crashed()
        raise
    finally:
        closed.set()


def _all_waiting(arrivals: "queue.SimpleQueue[Growth | Exception]") -> list[Growth]:
    step: list[Growth] = []
    try:
        while True:
            arrival = arrivals.get(block=not step, timeout=_PATIENCE_S)
            if isinstance(arrival, Exception):
                raise arrival
            step.append(arrival)
    except queue.Empty:
        return step


def _one(
    session: VllmSession, index: int, prompt: list[int], max_tokens: int, seed: int | None
) -> Generator[Growth, None, None]:
    """It asks for no logprobs, so that its timings are those of an ordinary request."""
    client = session.client
    body = Decoding(session.needs.temperature, seed).fields | {
        "model": client.served["id"],
        "prompt": prompt,
        "max_tokens": max_tokens,
        "stream": True,
        "return_token_ids": True,
    }
    started = time.perf_counter()
    for data in client.events("/v1/completions", body):
        elapsed_s = time.perf_counter() - started
        try:
            choices = json.loads(data)["choices"]
            if not choices:
                continue
            token_ids, reason = choices[0].get("token_ids"), choices[0].get("finish_reason")
            if token_ids is None and choices[0].get("text"):
                raise KeyError("token_ids")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise WorkbenchError(
                f"{client.url} streamed no token ids, but {quoted(data)}"
            ) from None
        if reason not in (None, "stop", "length"):
            raise WorkbenchError(f"{client.url} gave up on the reply: {quoted(str(reason))}.")
        yield Growth(index, token_ids or [], reason, elapsed_s)
        if reason:
            return
    raise WorkbenchError(f"The reply of {client.url} was cut short, or it does not stream.")
