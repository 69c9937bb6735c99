"""Reading a large store, beside the same query on a bare DuckDB connection."""

import random
import time
from datetime import UTC, datetime
from statistics import median

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from workbench import store
from workbench.api import results
from workbench.store import database

pytestmark = pytest.mark.benchmark
RUNS_EACH, TOKENS_EACH, TOP_K = 4, 5000, 5


def fill(run_count):
    """Made-up experiments, saved one by one as a worker would. Returns their ids."""
    names, numbers = random.Random(0), np.random.default_rng(0)
    ids = [f"{n:08x}{names.randbytes(3).hex()}" for n in range(run_count // RUNS_EACH)]
    count = RUNS_EACH * TOKENS_EACH
    place = np.arange(count) % TOKENS_EACH
    for experiment_id in ids:
        row = {
            "experiment_id": experiment_id,
            "created_at": datetime.now(UTC),
            "origin": "emulated",
        }
        runs = [
            row
            | {
                "run_id": f"{experiment_id}-{n}",
                "position": n,
                "variant": "bf16/fp8",
                "verdict": "degraded",
            }
            for n in range(RUNS_EACH)
        ]
        top_ids = numbers.integers(50_000, size=count * TOP_K)
        tokens = {
            "experiment_id": pa.repeat(experiment_id, count),
            "run_id": np.repeat([run["run_id"] for run in runs], TOKENS_EACH),
            "prompt_index": place // 100,
            "position": place % 100,
            "context_tokens": place % 100 + 50,
            "token_id": top_ids[::TOP_K],
            "text": pa.array(top_ids[::TOP_K]).cast(pa.string()),
            "kl_nats": numbers.exponential(0.01, count),
            "top_ids": pa.FixedSizeListArray.from_arrays(top_ids, TOP_K),
            "top_logprobs_nats": pa.FixedSizeListArray.from_arrays(
                -numbers.random(count * TOP_K, np.float32), TOP_K
            ),
        }
        experiment = row | {"kind": "quality", "model": "m"}
        store.save(
            experiment_id, {"experiments": [experiment], "runs": runs, "tokens": pa.table(tokens)}
        )
    return ids


def bare(query):
    with duckdb.connect(database.path(), read_only=True) as connection:
        return connection.execute(query).df()


def cases(experiment_id):
    """For each read, the product's way and the bare query."""
    run_id = f"{experiment_id}-1"
    return {
        "list runs": (lambda: store.read("runs"), "FROM runs"),
        "list experiments": (results.list_experiments, results._LISTING),
        "open a run": (
            lambda: store.read("tokens", experiment_id=experiment_id, run_id=run_id),
            f"FROM tokens WHERE experiment_id = '{experiment_id}' AND run_id = '{run_id}'",
        ),
    }


def test_reads_cost_little_more_than_duckdb_and_barely_grow(tmp_path, monkeypatch, capsys):
    def use(run_count):
        monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / str(run_count)))

    ids, samples = {}, {}
    for run_count in (100, 1000):
        use(run_count)
        ids[run_count] = fill(run_count)
    assert bare("SELECT count(*) FROM tokens").iloc[0, 0] == 5_000_000
    # In turns, so that a busy moment slows every case alike.
    for turn in range(21):
        for run_count, own in ids.items():
            use(run_count)
            for name, (ours, query) in cases(own[turn * len(own) // 21]).items():
                started = time.perf_counter()
                rows = len(ours())
                between = time.perf_counter()
                assert len(bare(query)) == rows > 0
                times_s = between - started, time.perf_counter() - between
                samples.setdefault((name, run_count), []).append(times_s)
    ratios = []
    for name in cases(""):
        ours_s, bare_s = map(median, zip(*samples[name, 1000], strict=True))
        tenth_s = median(ours for ours, _ in samples[name, 100])
        ratios += [ours_s / bare_s, ours_s / tenth_s]
        with capsys.disabled():
            print(
                f"\n{name}: {ours_s * 1000:.0f} ms, {ours_s / bare_s:.2f}× bare DuckDB, "
                f"{ours_s / tenth_s:.2f}× a store a tenth the size"
            )
    assert max(ratios) < 2
