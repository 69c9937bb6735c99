"""Real sweeps against the CPU build of vLLM, with `vllm bench serve` as the reference."""

import json
import subprocess
from pathlib import Path
from statistics import median

import pytest

from tests.support import SMALL_MODEL, cpu_vllm_environment
from workbench import store
from workbench.api.measurements import measurements, speed_spec
from workbench.core.load import Load
from workbench.core.progress import Progress
from workbench.engines.warm.pool import EnginePool
from workbench.performance.measure import vllm_bench
from workbench.performance.measure.runner import run_speed
from workbench.performance.measure.spec import SpeedLoad

pytestmark = pytest.mark.slow
LOAD = {"model": SMALL_MODEL, "variants": ["fp32/fp32"], "input_len": 64, "output_len": 16}
# Left to itself, the CPU build asks for nearly all of the machine's memory.
SMALL_SERVER = {
    "enforce_eager": True,
    "gpu_memory_utilization": 0.1,
    "kv_cache_memory_bytes": 2**29,
}


@pytest.fixture
def pool(cpu_vllm, monkeypatch):
    for name, value in cpu_vllm_environment(cpu_vllm).items():
        monkeypatch.setenv(name, value)
    pool = EnginePool()
    yield pool
    pool.release()


def measure(name, pool, **options):
    run_speed(name, speed_spec(**LOAD | {"repeats": 1, "contexts": []} | options), pool, Progress())
    return measurements(name)


def test_a_launched_sweep_and_the_built_in_generator_agree_with_vllms_benchmark(pool):
    sweeps = {"concurrencies": [2], "contexts": [256], "prefix_tokens": 400}
    launched = measure("launched", pool, requests_per_client=2, **sweeps, **SMALL_SERVER)
    points = launched.points.set_index("sweep")
    assert points.loc[["concurrency", "context"]].load_generator.eq("vllm bench serve").all()
    assert points.failed_requests.eq(0).all() and points.preemptions.eq(0).all()
    assert points.output_tokens.eq(16).all()
    assert points.peak_cache_use.between(0, 1, inclusive="neither").all()
    # Three whole blocks of 128 tokens hit, and only where they were meant to.
    assert points.prefix_hit_share["prefix_hit"] == pytest.approx(384 / 400)
    assert points.prefix_hit_share.drop("prefix_hit").eq(0).all()
    assert points.ttft_p50_ms["prefix_hit"] < points.ttft_p50_ms["prefix_miss"]
    assert "eager-mode" in launched.cautions[0]
    assert store.read("runs").settings_verified.all()

    # In turns, so that whatever else the machine is doing falls on both.
    attached = {"urls": [pool.servers.servers[0].client.url], "concurrencies": [2]}
    rounds = [
        [
            measure(f"{generator}-{turn}", pool, load_generator=generator, **attached).rows[0]
            for generator in ("built-in", "vllm")
        ]
        for turn in range(3)
    ]
    for name in ("completed_requests", "input_tokens", "output_tokens"):
        assert all(ours[name] == pytest.approx(theirs[name], abs=0.5) for ours, theirs in rounds)
    for name in ("ttft_mean_ms", "tpot_p50_ms", "itl_p50_ms", "output_tokens_per_s"):
        ratio = median(ours[name] / theirs[name] for ours, theirs in rounds)
        print(f"{name}: built-in / vllm bench serve = {ratio:.3f}")
        assert 1 / 1.5 < ratio < 1.5


def test_the_official_benchmark_takes_our_arguments(official_vllm):
    load = SpeedLoad("concurrency", Load(128, 64, 8), 32)
    words = vllm_bench.bench_arguments(
        speed_spec(**LOAD), "http://127.0.0.1:1", "served", load, 3, Path("result.json")
    )
    parse_only = (
        "import json; from vllm.benchmarks.serve import add_cli_args;"
        "from vllm.utils.argparse_utils import FlexibleArgumentParser as Parser;"
        "parser = Parser(); add_cli_args(parser);"
        "print(json.dumps(vars(parser.parse_args()), default=str, skipkeys=True))"
    )
    command = ["env", "VLLM_TARGET_DEVICE=cpu", official_vllm, "-c", parse_only, *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    parsed = json.loads(done.stdout.splitlines()[-1])
    assert (parsed["random_input_len"], parsed["max_concurrency"]) == (128, 8)
    assert len(parsed["extra_body"]["cache_salt"]) == 32


def test_conversations_stay_cached_until_they_outgrow_the_pool_as_predicted(pool, tmp_path):
    # Four usable blocks of 128 tokens, and each conversation takes two. Its first block ends with
    # two tokens of the reply, so a hit shows that the server's own reply was sent back.
    small = SMALL_SERVER | {"max_model_len": 320, "num_gpu_blocks_override": 5}
    talk = {"input_len": 126, "output_len": 4, "turns": 2, "turn_len": 8, "requests_per_client": 1}
    few, many = measure("talk", pool, concurrencies=[2, 6], **talk, **small).rows
    assert (few["completed_requests"], many["completed_requests"]) == (4, 12)
    assert few["prefix_hit_share"] == pytest.approx(128 / (126 + 138))
    assert many["prefix_hit_share"] < 0.1
    for point in (few, many):
        assert point["predicted_hit_share"] == pytest.approx(point["prefix_hit_share"], abs=0.09)
        assert point["predicted_ttft_p50_ms"] is None, "no card of the catalogue ran it"

    # The second prompt has the first one's 128 tokens. It is sent twice, and is cold each time.
    rows = [(0, 130, [*range(8), 20]), (1, 140, [*range(8), 21]), (2, 20, [30, 31])]
    keys = ("timestamp", "input_length", "hash_ids")
    lines = (
        dict(zip(keys, row, strict=True), output_length=2, chat_id=n, parent_chat_id=-1)
        for n, row in enumerate(rows)
    )
    (trace := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    url = pool.servers.servers[0].client.url
    played = {"trace": trace, "input_len": None, "output_len": None, "urls": [url]}
    for generator, repeats in {"vllm": 1, "built-in": 2}.items():
        options = played | {"load_generator": generator, "repeats": repeats}
        for point in measure(generator, pool, **options).rows:
            assert point["load_generator"].startswith(generator) and point["duration_s"] >= 2
            assert point["input_tokens"] == pytest.approx(290 / 3)
            assert point["prefix_hit_share"] == pytest.approx(128 / 290)
