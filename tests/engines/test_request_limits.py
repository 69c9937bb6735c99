"""No server holds a request for longer than its limit, or fills the memory."""

import gzip
import time
from contextlib import suppress

import pytest

from tests.engines.toy_server import Toy, serving
from workbench.core.errors import WorkbenchError
from workbench.core.load import Load
from workbench.engines.vllm import transport
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.connection import Limits
from workbench.performance.measure import load_generator
from workbench.performance.measure.spec import SpeedLoad

OK = b"HTTP/1.1 200 OK\r\n"
LINES = b"# more\n" * 1000
# What the server sends first, what it then repeats, its pause, and the cause that is named.
ENDLESS = {
    "a flood": (OK + b"\r\n", LINES, 0, "1 MiB"),
    "a dripping body": (OK + b"\r\n", b"#\n", 0.01, "0.2 s"),
    "dripping headers": (OK, b"A: b\r\n", 0.01, "0.2 s"),
    "silence": (b"", b"", 0.01, "0.2 s"),
    "a compressed answer": (
        OK + b"Content-Encoding: gzip\r\n\r\n",
        gzip.compress(LINES),
        0,
        "compressed",
    ),
}


def endless(start, repeated, pause_s):
    """Its first answer is sound, so that the connection is one that was used before."""

    def fault(path, body, handler):
        if path == "/version":
            return False
        with suppress(OSError):
            handler.connection.sendall(start)
            for _ in range(1000):
                handler.connection.sendall(repeated)
                time.sleep(pause_s)
        handler.close_connection = True
        return True

    return Toy(fault=fault)


@pytest.fixture(params=ENDLESS)
def server(request, monkeypatch):
    *sends, cause = ENDLESS[request.param]
    limits = Limits(0.2 if "0.2" in cause else 30, 2**20)
    with serving(endless(*sends)) as [url]:
        client = Client(url)
        assert client.version()
        for module, name in [
            (transport, "LOOK_UP"),
            (transport, "WORK"),
            (load_generator, "LIMITS"),
        ]:
            monkeypatch.setattr(module, name, limits)
        yield client, cause


@pytest.mark.parametrize(
    "ask",
    [
        lambda client: client.ask("/metrics"),
        lambda client: client.ask("/v1/completions", {"prompt": "a"}),
        lambda client: list(client.events("/v1/completions", {"prompt": "a"})),
    ],
    ids=["a look-up", "a completion", "a stream"],
)
def test_a_request_ends_at_its_limit(server, ask):
    client, cause = server
    with pytest.raises(WorkbenchError, match=f"given up on: .*{cause}"):
        ask(client)


def test_a_timed_request_fails_at_its_limit(server):
    client, cause = server
    bodies = load_generator.request_bodies("m", SpeedLoad("context", Load(4, 2, 1), 1), seed=0)
    assert cause in load_generator.send(client, bodies, 1, lambda: None)["first_error"]


def test_a_refusal_that_asks_for_the_key_is_bounded_too(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "made-up-key")
    monkeypatch.setattr(transport, "LOOK_UP", Limits(30, 2**20))
    toy = endless(b"HTTP/1.1 401 No\r\n\r\n", LINES, 0)
    with serving(toy) as [url], pytest.raises(WorkbenchError, match="1 MiB"):
        transport.Transport(url).send("/metrics")
