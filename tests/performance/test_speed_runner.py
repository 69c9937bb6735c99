"""Against a server on loopback that replays a recorded stream at a known pace."""

import json
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support import ROOT, SMALL_MODEL, cpu_vllm_environment
from workbench import store
from workbench.api.measurements import measure_speed, measurements, speed_spec
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.load import Load
from workbench.core.progress import Cancelled, Progress
from workbench.engines.vllm.client import Client
from workbench.engines.warm.pool import EnginePool
from workbench.performance.measure import load_generator, load_monitor, vllm_bench
from workbench.performance.measure.runner import run_speed
from workbench.performance.measure.spec import SpeedLoad

FIXTURES = ROOT / "tests/fixtures/speed"
EVENTS = [event + b"\n\n" for event in (FIXTURES / "stream.txt").read_bytes().split(b"\n\n")[:-1]]
SWEEPS = {"concurrencies": [2], "contexts": [], "requests_per_client": 2, "repeats": 2}


class Replay(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(
            {
                "/v1/models": json.dumps({"data": [self.server.model]}),
                "/version": '{"version": "0.32.0"}',
                "/metrics": (FIXTURES / "metrics.txt").read_text(),
            }[self.path].encode()
        )

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.reply(json.dumps({"tokens": [1] * 128}).encode())
        server.bodies.append(body)
        server.active.append(body)
        server.most_active = max(server.most_active, len(server.active))
        self.reply(b"", server.status)
        for index, event in enumerate(server.events):
            time.sleep(server.gap_s * (index < 4))
            self.wfile.write(event)
        return server.active.pop()

    def reply(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    def start(gap_s=0.002, events=EVENTS, status=200):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Replay))
        vars(server).update(gap_s=gap_s, events=events, status=status)
        vars(server).update(bodies=[], active=[], most_active=0)
        server.model = {"id": "served", "max_model_len": 2048}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


def send(server, concurrency=1, requests=1):
    load = SpeedLoad("concurrency", Load(3, 4, concurrency), requests)
    bodies = load_generator.request_bodies("served", load, seed=0)
    return load_generator.send(Client(server.url), bodies, concurrency, lambda: None)


def run(servers, progress=None, **options):
    options = (
        {"variants": ["bf16/bf16", "bf16/fp8"][: len(servers)], "load_generator": "built-in"}
        | SWEEPS
        | options
    )
    spec = speed_spec(model=SMALL_MODEL, urls=[server.url for server in servers], **options)
    run_speed("sweep", spec, EnginePool(), progress or Progress())
    return measurements("sweep")


def test_a_load_keeps_its_concurrency_and_times_every_chunk(serve):
    server = serve(gap_s=0.03)
    point = send(server, concurrency=3, requests=6)
    assert server.most_active == 3
    assert (point["completed_requests"], point["input_tokens"], point["output_tokens"]) == (6, 3, 4)
    assert point["ttft_p50_ms"] >= 30
    # Two rounds of requests, each a first token and three gaps, fill the whole run.
    request_ms = point["ttft_mean_ms"] + 3 * point["itl_mean_ms"]
    assert 120 <= request_ms <= 1000 * point["duration_s"] / 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"status": 500, "events": [b"out of memory"]}, "HTTP 500: out of memory"),
        ({"events": EVENTS[:2]}, "without their count"),
        ({"events": [EVENTS[0], b'data: {"error": "engine dead"}\n\n']}, "engine dead"),
        ({"events": [b"data: {broken\n\n"]}, "JSONDecodeError"),
    ],
)
def test_a_broken_reply_is_a_failed_request(serve, fault, words):
    point = send(serve(**fault))
    assert (point["completed_requests"], point["failed_requests"]) == (0, 1)
    assert words in point["first_error"]


def test_a_sweep_warms_up_repeats_and_keeps_hits_and_logprobs_out(serve):
    servers = [serve(), serve()]
    result = run(servers, gpu="H100", tensor_parallel_size=2, pipeline_parallel_size=2)
    assert set(result.points.gpu_count) == {4}
    assert result.points.groupby("variant").repeat_index.apply(list).to_dict() == {
        "bf16/bf16": [0, 1],
        "bf16/fp8": [0, 1],
    }
    assert set(result.points.preemptions) == {0}
    assert result.points.peak_gpu_memory_gib.isna().all()
    assert "spread of" in result.findings[0]
    assert store.read("experiments").device.tolist() == ["H100"]
    first, second = (server.bodies for server in servers)
    assert [body["max_tokens"] for body in first] == [8] * 2 + [128] * 8
    assert sorted(body["prompt"] for body in first) == sorted(body["prompt"] for body in second)
    assert len({body["cache_salt"] for body in first + second}) == 20
    assert not any("logprobs" in key for body in first for key in body)


def test_a_prefix_hit_repeats_one_prompt_after_priming_it(serve):
    server = serve()
    run([server], concurrencies=[], prefix_tokens=64, repeats=1)
    primer, *timed = server.bodies[-3:]
    assert timed == [primer | {"max_tokens": 128}] * 2


def test_timings_count_for_the_model_that_is_served(serve):
    servers = [serve(), serve()]
    for server, name in zip(servers, ("Qwen/Qwen3-8B", "Qwen/Qwen3-32B"), strict=True):
        server.model["root"] = name
    result = run(servers, repeats=1)
    assert store.read("experiments")["model"].tolist() == ["Qwen/Qwen3-8B"]
    assert result.points["model"].tolist() == ["Qwen/Qwen3-8B", "Qwen/Qwen3-32B"]
    assert f"serves Qwen/Qwen3-32B, and you asked for {SMALL_MODEL}" in " ".join(result.cautions)
    assert "different models" in result.cautions[-1]


def test_cancelling_keeps_the_finished_points(serve):
    class CancelAfterThree(Progress):
        done = 0

        def advance(self, units=0):
            self.done += units
            if self.done == 3:
                raise Cancelled

    with pytest.raises(Cancelled):
        run([serve(), serve()], CancelAfterThree())
    assert measurements("sweep").points.variant.tolist() == ["bf16/bf16"] * 2 + ["bf16/fp8"]


def test_launched_variants_take_turns_across_fresh_starts(serve):
    events, server = [], serve()

    class Pool:
        """Stands in for the launcher, and notes what it is asked."""

        servers = SimpleNamespace(release=lambda: events.append("release"))

        def vllm(self, spec):
            engine = EnginePool().vllm(spec.model_copy(update={"urls": [server.url, serve().url]}))
            attach = engine.open
            engine.open = lambda variant, *rest: events.append(variant.kv) or attach(variant, *rest)
            return engine

    spec = speed_spec(model=SMALL_MODEL, load_generator="built-in", starts=2, **SWEEPS)
    run_speed("sweep", spec, Pool(), Progress())
    assert events == ["release", "bf16", "release", "fp8"] * 2
    assert measurements("sweep").points.start_index.tolist() == [0, 0, 1, 1] * 2
    assert len(store.read("runs")) == 2


def test_refusals(serve, monkeypatch):
    with pytest.raises(InputError, match="4,224 tokens with its output"):
        run([serve()], contexts=[4096])
    with pytest.raises(InputError, match="cannot be started afresh"):
        run([serve()], starts=2)
    with pytest.raises(WorkbenchError, match="failed every request: HTTP 503"):
        run([serve(status=503)])
    monkeypatch.setattr(vllm_bench, "launch_command", lambda: None)
    with pytest.raises(InputError, match="not installed"):
        run([serve()], load_generator="vllm")
    assert store.read("experiments").empty


def test_an_attached_server_is_timed_although_vllms_benchmark_fails(serve, monkeypatch):
    monkeypatch.setattr(vllm_bench, "bench_command", lambda: ["false"])
    assert set(run([serve()], load_generator="auto").points.load_generator) == {"built-in"}


def test_a_failure_of_vllms_benchmark_names_its_cause(serve, monkeypatch):
    script = "import atexit; atexit.register(print, 'leaked'); raise OSError('no tokenizer')"
    monkeypatch.setattr(vllm_bench, "bench_command", lambda: [sys.executable, "-c", script])
    with pytest.raises(WorkbenchError, match=r"failed: OSError: no tokenizer$"):
        run([serve()], load_generator="vllm")


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 1),
        ({"urls": ["http://127.0.0.1:9"]}, None),
        ({"tensor_parallel_size": 2, "extra_args": ["-tp", "4", "--data_parallel_size=2"]}, 8),
    ],
)
def test_the_number_of_gpus(options, count):
    spec = speed_spec(model=SMALL_MODEL, variants="bf16/bf16", **options)
    assert spec.gpu_count(spec.parsed_variants[0]) == count


def test_the_flags_of_bench_are_keywords(monkeypatch):
    def queue(spec, keep_warm):
        assert (spec.extra_args, spec.launch_anyway, keep_warm) == (["--seed", "1"], True, True)
        assert (spec.contexts, spec.repeats, spec.flags.max_model_len) == ([], 2, 4096)
        raise Cancelled

    monkeypatch.setattr("workbench.api.launch.run_job", queue)
    options = {"vllm_args": "--seed 1", "launch_anyway": True, "keep_warm": True}
    with pytest.raises(Cancelled):
        measure_speed(SMALL_MODEL, contexts=(), max_model_len=4096, **options)


@pytest.mark.slow
def test_both_generators_agree_on_a_server_of_steady_pace(serve, cpu_vllm, monkeypatch):
    """A real server's pace moves with the machine's load, so only this check can be a close one."""
    for name, value in cpu_vllm_environment(cpu_vllm).items():
        monkeypatch.setenv(name, value)
    server = serve(gap_s=0.5)
    theirs = run([server], load_generator="vllm", requests_per_client=4, repeats=1).rows[0]
    ours = send(server, concurrency=2, requests=8)
    for name in ("ttft_p50_ms", "tpot_p50_ms", "itl_p50_ms", "output_tokens_per_s"):
        print(f"{name}: built-in / vllm bench serve = {ours[name] / theirs[name]:.3f}")
        assert ours[name] == pytest.approx(theirs[name], rel=0.1)


def test_load_figures_are_peaks_and_growth():
    def sample(use, waiting, preempted, queries, hits):
        names = ("kv_cache_usage_perc", "num_requests_waiting", "num_preemptions_total")
        names += ("prefix_cache_queries_total", "prefix_cache_hits_total")
        return dict(zip(names, (use, waiting, preempted, queries, hits), strict=True))

    before, after = sample(0, 0, 5, 100, 90), sample(0, 0, 7, 300, 140)
    assert load_monitor.load_figures(before, [sample(0.9, 4, 6, 0, 0), {}], after) == {
        "peak_cache_use": 0.9,
        "peak_waiting_requests": 4,
        "preemptions": 2,
        "prefix_hit_share": 0.25,
    }
    assert set(load_monitor.load_figures({}, [], {}).values()) == {None}


def test_peak_memory_is_that_of_the_servers_own_gpu(serve, monkeypatch):
    sampled = threading.Event()

    def memory(gpu):
        sampled.set()
        return SimpleNamespace(used=[70, 20][gpu] * 2**30)

    nvml = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": int,
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=100 + gpu)],
        "nvmlDeviceGetMemoryInfo": memory,
    }
    for name, stand_in in nvml.items():
        monkeypatch.setattr(load_monitor.pynvml, name, stand_in)
    process = SimpleNamespace(children=lambda recursive: [SimpleNamespace(pid=101)])
    monkeypatch.setattr(load_monitor.psutil, "Process", lambda pid: process)
    with load_monitor.watching(Client(serve().url), server_pid=1) as point:
        sampled.wait(10)
    assert point["peak_gpu_memory_gib"] == 20
