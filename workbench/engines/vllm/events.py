"""A server's answer as server-sent events. A model's text may hold any line separator."""

from collections.abc import Iterator
from typing import Any

import httpx
from httpx_sse import EventSource

from workbench.engines.vllm.transport import Transport


def event_source(reply: httpx.Response) -> EventSource:
    # A gateway may relabel the stream, which the library would then refuse.
    reply.headers["Content-Type"] = "text/event-stream"
    return EventSource(reply)


def is_chunk(data: str) -> bool:
    """False for an event that only keeps the connection open, and for the closing one."""
    return data.strip() not in ("", "[DONE]")


class EventTransport(Transport):
    def events(self, path: str, body: dict[str, Any]) -> Iterator[str]:
        """One attempt. Each event's data is passed on as it arrives."""
        with (
            self._explained(),
            self._connection() as http,
            http.stream("POST", path, json=body) as reply,
        ):
            if not reply.is_success:
                reply.read()
            events = event_source(self._accepted(path, reply)).iter_sse()
            yield from filter(is_chunk, (event.data for event in events))
