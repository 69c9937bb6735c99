"""Models by id, from a mock of the Hub on this machine."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import hf_hub_url

from tests.catalog.test_models import CONFIG
from workbench import InputError
from workbench.catalog import checkpoint, hub


@pytest.fixture
def mock(monkeypatch, tmp_path):
    """Answers config.json with `status` and all else with `others`. None never answers."""
    state = SimpleNamespace(status=200, others=404, code="EntryNotFound", requests=0)
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            wants_config = self.path.endswith("/config.json")
            state.requests += wants_config
            status = state.status if wants_config else state.others
            if status is None:
                ended.wait()
            self.send_response(status or 404)
            if (status or 404) in (403, 404):
                self.send_header("X-Error-Code", state.code)
            self.end_headers()
            self.wfile.write(json.dumps(CONFIG).encode() * (self.command == "GET"))

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 86_400,
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setattr(hub, "_outages", {})
    assert hf_hub_url("some/model", "config.json").startswith(url)
    yield state
    ended.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "GatedRepo", r"is gated.*HF_TOKEN"),
        (404, "RepoNotFound", "was not found"),
        (404, "EntryNotFound", "has no config.json"),
        (500, "", r"fault of its own \(HTTP 500\)"),
        (429, "", "limiting requests"),
    ],
)
def test_the_cause_is_named_after_one_request(mock, status, code, cause):
    mock.status, mock.code = status, code
    with pytest.raises(InputError, match=cause):
        checkpoint.read_hub("some/model")
    assert mock.requests == 1


def test_a_hub_that_hangs_is_waited_for_once_and_tried_again_later(mock, monkeypatch):
    mock.status = None
    with monkeypatch.context() as patch:
        patch.setattr(hub, "FILE_WAIT_S", 0.5)
        with pytest.raises(InputError, match="did not answer"):
            checkpoint.read_hub("some/model")
    mock.status = 200
    with pytest.raises(InputError, match=r"some/other.*did not answer"):
        checkpoint.read_hub("some/other")
    monkeypatch.setattr(hub, "RETRY_AFTER_S", 0)
    assert checkpoint.read_hub("some/model").config == CONFIG


def test_headers_that_hang_leave_the_config_and_are_not_kept(mock, monkeypatch, home):
    mock.others = None
    monkeypatch.setattr(hub, "HEADERS_WAIT_S", 0.2)
    assert checkpoint.read_hub("some/model") == (CONFIG, [])
    assert not (home / "models").exists()


def test_an_old_copy_serves_while_the_hub_is_down(mock, home):
    checkpoint.read_hub("some/model")
    os.utime(home / "models/some--model.json", (0, 0))
    mock.status = 503
    assert checkpoint.read_hub("some/model").config == CONFIG


def test_so_does_a_download_by_vllm(mock, tmp_path):
    mock.status = 503
    repo = tmp_path / "hub/models--some--model"
    for name, text in {"refs/main": "abc", "snapshots/abc/config.json": json.dumps(CONFIG)}.items():
        (repo / name).parent.mkdir(parents=True)
        (repo / name).write_text(text)
    assert checkpoint.read_hub("some/model").config == CONFIG
