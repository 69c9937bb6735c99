"""A streamed answer is read as server-sent events, whatever the model writes in them."""

import json
from contextlib import closing

import pytest

from tests.engines.toy_server import Toy, serving
from workbench.engines.vllm.client import Client

# Python ends a line at each of these, and vLLM's JSON leaves them unescaped.
CHUNK = json.dumps({"text": "a\u2028b\u2029c\x85d 한 [DONE]"}, ensure_ascii=False)


def events_of(stream, content_type="text/event-stream"):
    def byte_by_byte(path, body, handler):
        handler.send_response(200)
        handler.send_header("Content-Type", content_type)
        handler.send_header("Connection", "close")
        handler.end_headers()
        for byte in stream.encode():
            handler.wfile.write(bytes([byte]))
        return True

    with serving(Toy(fault=byte_by_byte)) as [url], closing(Client(url)) as client:
        return list(client.events("/v1/completions", {"stream": True}))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_only_the_protocols_line_ends_part_events(end):
    stream = f": ping\n\ndata: {CHUNK}\n\nevent: ping\n\ndata:{CHUNK}\n\ndata: [DONE]\n\n"
    assert events_of(stream.replace("\n", end)) == [CHUNK, CHUNK]


def test_an_event_may_span_lines():
    assert events_of('data: {"a":\ndata: 1}\n\n') == ['{"a":\n1}']


def test_a_stream_that_a_gateway_relabelled_is_still_utf8():
    assert events_of(f"data: {CHUNK}\n\n", "text/plain; charset=latin-1") == [CHUNK]
