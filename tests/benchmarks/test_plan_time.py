"""How long a plan takes, in the process and as a command, beside what Python itself takes.

Times vary too much to assert, so the work behind them is counted: calls made, and modules loaded.
"""

import cProfile
import itertools
import statistics
import subprocess
import sys
import time

import pytest

import workbench
from workbench.catalog import load_model, model_names
from workbench.memory import weights

COMMAND = ("-m", "workbench", "plan", "Qwen3-8B", "--gpu", "H100")
# It stands in for the target of 5 ms, which a test cannot time.
MOST_CALLS = 10_000


def median_ms(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def fresh_plan(name, length_tokens):
    """With a new length and an empty cache of weights, nothing is remembered."""
    weights._estimate.cache_clear()
    found = workbench.plan(load_model(name), "B300", max_model_len=length_tokens)
    return found.headline, found.warnings


def test_a_plan_of_any_model_and_length_takes_few_calls():
    for name in model_names():
        fresh_plan(name, 1000)
        for length_tokens in (1001, load_model(name).max_model_len - 1):
            with cProfile.Profile() as profile:
                fresh_plan(name, length_tokens)
            calls = sum(entry.callcount for entry in profile.getstats())
            assert calls < MOST_CALLS, (name, length_tokens)


def test_the_command_loads_no_heavy_library():
    traced = [sys.executable, "-X", "importtime", *COMMAND]
    lines = subprocess.run(traced, check=True, capture_output=True, text=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "workbench" in loaded
    heavy = {"duckdb", "pandas", "plotly", "pyarrow", "scipy", "streamlit", "torch", "transformers"}
    assert not loaded & heavy


@pytest.mark.benchmark
def test_one_plan():
    lengths = itertools.count(1000)
    times = {
        name: median_ms(lambda n=name: fresh_plan(n, next(lengths)), 15) for name in model_names()
    }
    slowest = max(times, key=times.get)
    print(f"\none plan: median {statistics.median(times.values()):.2f} ms (target 5 ms)")
    print(f"slowest: {times[slowest]:.2f} ms, {slowest}")
    failing = median_ms(
        lambda: workbench.plan("Qwen3-32B", "L4", max_model_len=next(lengths)).suggestions, 5
    )
    print(f"a plan that fails, with its search for changes: {failing:.0f} ms")


@pytest.mark.benchmark
def test_the_command():
    def run(*words):
        subprocess.run([sys.executable, *words], check=True, capture_output=True)

    bare = median_ms(lambda: run("-c", "pass"), 7)
    plan = median_ms(lambda: run(*COMMAND), 7)
    print(f"\nkv-workbench plan: {plan:.0f} ms (target 1,000), {plan / bare:.1f}× a bare Python")
