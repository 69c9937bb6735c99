"""VLLM_API_KEY goes only to a server, and a path, that asks for one."""

import pytest

from tests.engines.toy_server import Toy, serving
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.transport import Transport
from workbench.performance.measure import load_generator
from workbench.performance.measure.spec import SpeedLoad

KEY = "Bearer made-up-key"


def keys_seen(guarded, status=401):
    """A server that wants the key under this path, and the list of what it was sent."""
    seen = []

    def fault(path, body, handler):
        seen.append((path, key := handler.headers["Authorization"]))
        if path.startswith(guarded) and key != KEY:
            return handler.reply(status, "{}")
        return handler.reply(200, "{}")

    return Toy(fault=fault), seen


@pytest.mark.parametrize("status", [401, 403])
def test_the_key_follows_a_refusal_and_is_then_remembered(status, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "made-up-key")
    toy, seen = keys_seen("/v1", status)
    with serving(toy) as [url]:
        server = Transport(url)
        for path in ("/v1/models", "/metrics", "/v1/models"):
            server.send(path)
        monkeypatch.setenv("VLLM_API_KEY", "another")
        with pytest.raises(InputError, match="refused the API key"):
            Transport(url).send("/v1/models")
    assert [key for _, key in seen] == [None, KEY, None, KEY, None, "Bearer another"]


@pytest.mark.parametrize(("guarded", "keys"), [("/v1", [None, *[KEY] * 3]), ("/no", [None] * 3)])
def test_timed_requests_carry_the_key_from_the_start_or_never(guarded, keys, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "made-up-key")
    toy, seen = keys_seen(guarded)
    bodies = load_generator.request_bodies("m", SpeedLoad("context", Load(4, 2, 1), 2), seed=0)
    with serving(toy) as [url]:
        load_generator.send(Client(url), bodies, 1, lambda: None)
    assert [key for _, key in seen] == keys
