"""How long a plan takes, in the process and as a command, beside what Python itself takes."""

import itertools
import statistics
import subprocess
import sys
import time

import pytest

import workbench
from workbench.catalog import load_model, model_names
from workbench.planning import weights

pytestmark = pytest.mark.benchmark


def median_ms(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def test_one_plan():
    lengths = itertools.count(1000)

    def plan(model):
        # A new length and an empty cache of weights, so that nothing is remembered.
        weights._estimate.cache_clear()
        found = workbench.plan(model, "B300", tensor_parallel_size=1, max_model_len=next(lengths))
        assert found.headline and found.warnings

    times = {name: median_ms(lambda n=name: plan(load_model(n)), 15) for name in model_names()}
    slowest = max(times, key=times.get)
    print(f"\none plan: median {statistics.median(times.values()):.2f} ms (target 5 ms)")
    print(f"slowest: {times[slowest]:.2f} ms, {slowest}")
    failing = median_ms(
        lambda: workbench.plan("Qwen3-32B", "L4", max_model_len=next(lengths)).suggestions, 5
    )
    print(f"a plan that fails, with its search for changes: {failing:.0f} ms")


def test_the_command():
    def run(*words):
        subprocess.run([sys.executable, *words], check=True, capture_output=True)

    bare = median_ms(lambda: run("-c", "pass"), 7)
    plan = median_ms(lambda: run("-m", "workbench", "plan", "Qwen3-8B", "--gpu", "H100"), 7)
    print(f"\nkv-workbench plan: {plan:.0f} ms (target 1,000), {plan / bare:.1f}× a bare Python")
