"""Passing faults, threads, and what a server's words may not do."""

import email.utils
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.engines.toy_server import Toy, compare, serving
from tests.made_up import ByteTokenizer
from workbench.core.errors import WorkbenchError
from workbench.core.load import Load
from workbench.engines.vllm import transport
from workbench.engines.vllm.attached import ServerTokenizer
from workbench.engines.vllm.client import Client
from workbench.performance.measure import load_generator
from workbench.performance.measure.spec import SpeedLoad


@pytest.fixture
def waits_s(monkeypatch):
    asked = []
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": asked.append}))
    return asked


def drop(handler):
    handler.close_connection = True
    return True


FAULTS = {
    **{str(n): lambda handler, n=n: handler.reply(n, "later") for n in (429, 502, 503, 504)},
    "dropped": drop,
    "cut": lambda handler: handler.reply(200, '{"cho', {"Content-Length": 99}) and drop(handler),
    "cut by a proxy": lambda handler: handler.reply(200, '{"choices": [{"te'),
}


def test_passing_faults_cost_nothing(waits_s):
    faults, seen, lock = itertools.cycle(FAULTS.values()), set(), threading.Lock()

    def first_try_fails(path, body, handler):
        with lock:
            key = json.dumps([path, body])
            fault = None if key in seen or path == "/metrics" else next(faults)
            seen.add(key)
        return fault and fault(handler)

    result = compare(Toy(), Toy(fault=first_try_fails))
    assert result.summary()["verdict"].tolist() == ["within_margin"] * 2
    assert result.run_rows[1]["engine_version"] == "0.35.0"
    assert len(waits_s) > 2 * len(FAULTS)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured_and_tries_end(waits_s, as_date):
    after = email.utils.formatdate(time.time() + 200, usegmt=True) if as_date else "200"
    toy = Toy(fault=lambda path, body, handler: handler.reply(429, "slow", {"Retry-After": after}))
    with serving(toy) as [url], pytest.raises(WorkbenchError, match=r"429: slow\. It was tried 6"):
        Client(url).ask("/v1/models")
    assert len(toy.requests) == transport.ATTEMPTS
    assert waits_s == pytest.approx([200] * 5, abs=90 * as_date)


def test_a_timing_run_counts_a_failure_and_does_not_retry():
    toy = Toy(fault=lambda path, body, handler: handler.reply(503, "busy"))
    bodies = load_generator.request_bodies("m", SpeedLoad("context", Load(4, 2, 1), 3), seed=0)
    with serving(toy) as [url]:
        point = load_generator.send(Client(url), bodies, 1, lambda: None)
    assert (point["failed_requests"], len(toy.requests)) == (3, 3)


def test_threads_never_share_a_connection_pool(monkeypatch):
    send, together, pools = httpx.Client.send, threading.Barrier(8, timeout=60), set()

    def watched(http, *words, **options):
        pools.add(id(http))
        together.wait()
        return send(http, *words, **options)

    monkeypatch.setattr(httpx.Client, "send", watched)
    with serving(Toy()) as [url], ThreadPoolExecutor(8) as threads:
        client = Client(url)
        assert set(threads.map(lambda _: client.version(), range(24))) == {"0.35.0"}
    assert len(pools) == 8


def test_a_servers_error_carries_no_key_and_no_escape_code(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "sk-very-secret")

    def echo(path, body, handler):
        if not handler.headers["Authorization"]:
            return handler.reply(401, "")
        said = f"\x1b[2J{'x' * 265} {handler.headers['Authorization']} key=sk-very-secret"
        return handler.reply(500, said)

    bodies = load_generator.request_bodies("m", SpeedLoad("context", Load(4, 2, 1), 1), seed=0)
    with serving(Toy(fault=echo)) as [url]:
        with pytest.raises(WorkbenchError) as caught:
            Client(url).ask("/v1/models")
        timed = load_generator.send(Client(url), bodies, 1, lambda: None)
    for message in (str(caught.value), timed["first_error"]):
        assert "\\x1b[2J" in message
        assert "Bearer [hidden] key=[hidden]" in message


def test_tokens_are_decoded_many_to_a_request():
    text = "한국어 naïve 🙂 <kv7q> " + "".join(map(chr, range(0xAC00, 0xAC80)))
    token_ids, toy = list(text.encode()), Toy()
    with serving(toy) as [url]:
        tokenizer = ServerTokenizer(Client(url))
        assert tokenizer.token_texts(range(256)) == ByteTokenizer().token_texts(range(256))
        tokenizer.learn([token_ids])
        assert tokenizer.pieces(token_ids) == ByteTokenizer().pieces(token_ids)
    assert "".join(tokenizer.pieces(token_ids)) == text
    assert toy.count("/detokenize") < 6
