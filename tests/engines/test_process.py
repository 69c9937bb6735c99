"""No process of a server's group outlives it, whichever of them dies first."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.support import group_members, wait_for
from workbench.core.environment import WORKER_TUNING
from workbench.core.errors import WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.progress import Progress
from workbench.core.releases import NEWEST
from workbench.engines.vllm.process import GuardedProcess
from workbench.engines.vllm.server import Launch, Server

# A parent, and a child that ignores SIGTERM as a stuck engine core would.
FAMILY = ["sh", "-c", "(trap '' TERM; echo ready; sleep 600) & wait"]


def started():
    process = GuardedProcess(FAMILY, {})
    wait_for(lambda: "ready" in process.read_log())
    assert len(group_members(process.group_id)) >= 3
    return process


def test_stop_ends_the_whole_group():
    process = started()
    process.stop()
    wait_for(lambda: not group_members(process.group_id), 10)


def test_the_group_ends_when_the_server_dies():
    process = started()
    psutil.Process(process.group_id).children()[0].kill()
    wait_for(lambda: not group_members(process.group_id), 10)
    assert "status -9" in process.read_log()
    process.stop()


def test_the_group_ends_when_its_owner_is_killed():
    script = (
        "from tests.engines.test_process import *; print(started().group_id, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as owner:
        group_id = int(owner.stdout.readline())
        owner.kill()
    wait_for(lambda: not group_members(group_id), 20)


@pytest.mark.parametrize(
    ("program", "words"),
    [(FAMILY, "not ready after 0.5 s"), (["no-such-program"], "cannot run no-such-program")],
)
def test_a_start_that_fails_or_takes_too_long_leaves_nothing(monkeypatch, program, words):
    monkeypatch.setenv("KV_WORKBENCH_START_TIMEOUT_S", "0.5" if program is FAMILY else "60")
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(WorkbenchError, match=words):
        Server(Launch(tuple(program), NEWEST, "m", VllmFlags(), VllmFlags(), (), 1), Progress())
    assert set(psutil.Process().children(recursive=True)) <= before


# Answers one health check, then dies in the words of vLLM's source.
CRASHING = """
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
print("Application startup complete.")
HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Healthy).handle_request()
print("EngineCore encountered a fatal error.\\ntorch.OutOfMemoryError: CUDA out of memory.")
print("Shutting down\\n" * 9)
"""


def test_a_crash_after_the_start_gives_its_cause():
    program = (sys.executable, "-c", CRASHING)
    server = Server(Launch(program, NEWEST, "m", VllmFlags(), VllmFlags(), (), 1), Progress())
    wait_for(lambda: not server.process.running)
    with pytest.raises(WorkbenchError, match="ran out of memory while serving"):
        server.raise_if_crashed()
    server.stop()


def test_a_log_cut_off_by_a_full_disk_blames_the_disk(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=0))
    program = ("sh", "-c", "echo 'RuntimeError: Engine core initialization failed.'")
    with pytest.raises(WorkbenchError, match="is full") as failure:
        Server(Launch(program, NEWEST, "m", VllmFlags(), VllmFlags(), (), 1), Progress())
    assert "memory" not in str(failure.value)


def test_a_server_runs_without_the_workers_own_tuning(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", WORKER_TUNING["GLIBC_TUNABLES"])
    monkeypatch.setenv("GOMP_SPINCOUNT", "77")
    process = GuardedProcess(["sh", "-c", 'echo "[$GLIBC_TUNABLES] [$GOMP_SPINCOUNT]"'], {})
    wait_for(lambda: not process.running)
    assert process.read_log().startswith("[] [77]")
    process.stop()
