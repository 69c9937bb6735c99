"""How long a trace takes to simulate, beside vLLM's own scheduler, and how that grows."""

import json
import os
import random
import subprocess
import sys
import time

import pytest

from tests.support import ROOT
from workbench.api.load import read_trace
from workbench.performance.predict.scheduler import Limits, Request
from workbench.performance.predict.simulation import Server, Simulation

pytestmark = pytest.mark.benchmark
REQUESTS = 12_000


def made_up_trace(requests):
    """In Mooncake's layout: 40 conversations at a time, which outgrow the pool below."""
    draw, talks, lines = random.Random(0), [[0] for _ in range(40)], []
    for index in range(requests):
        keys = draw.choice(talks)
        keys[:] = [*(keys if len(keys) < 8 else [0]), index + 1]
        lengths = {"input_length": 512 * len(keys), "output_length": draw.randint(20, 180)}
        lines.append(json.dumps({"timestamp": 100 * index, "hash_ids": keys} | lengths))
    return "\n".join(lines)


def test_a_trace_takes_under_a_tenth_of_the_time_of_vllms_scheduler(official_vllm):
    calls = read_trace(made_up_trace(REQUESTS).encode(), "made up").calls
    case = {"budget": 2048, "seats": 64, "blocks": 5000, "clients": 16, "caching": True}
    done = subprocess.run(
        [official_vllm, ROOT / "tests/performance/scheduler_oracle.py"],
        input=json.dumps([case | {"asynchronous": True, "conversations": [[e] for e in calls]}]),
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    [real] = json.loads(done.stdout.splitlines()[-1])
    start_s = time.process_time()
    requests = [Request(each.prompt, each.output, each.text) for each in calls]
    Simulation(
        Server(Limits(2048, 64, 5000, 16, 1, 1, True), lambda *_: 1.0, True), requests, 16
    ).run()
    own_s = time.process_time() - start_s
    hits = sum(each.hit_tokens for each in requests) / sum(real["hits"])
    print(f"\n{own_s:.2f} s against {real['cpu_s']:.0f} s, with {hits:.3f} times its hits")
    assert own_s < real["cpu_s"] / 10 and hits == pytest.approx(1, abs=0.02)


def test_time_and_memory_grow_no_faster_than_the_trace(tmp_path):
    def used(requests):
        (path := tmp_path / "trace.jsonl").write_text(made_up_trace(requests))
        command = ["-m", "workbench", "speed", "Qwen3-8B", "--gpu", "H100", "--trace", path]
        process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss

    small, large = used(REQUESTS), used(10 * REQUESTS)
    time_ratio, memory_ratio = (after / before for before, after in zip(small, large, strict=True))
    print(f"\nten times the trace: {time_ratio:.1f} times the time, {memory_ratio:.1f} the memory")
    assert max(time_ratio, memory_ratio) <= 10
