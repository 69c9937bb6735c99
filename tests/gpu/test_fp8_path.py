"""The FP8 path on a real card: `uv run --extra vllm pytest -m gpu`.

Each experiment is exported to `gpu-results/`, with its report, before anything is asserted.
"""

import os

import pytest

import workbench
from tests.support import ROOT
from workbench import catalog, jobs
from workbench.core.variants import FOUR_PAIRS
from workbench.engines.vllm.launcher import launch_command
from workbench.memory.logs.startup_log import read_log

pytestmark = pytest.mark.gpu
MODEL = os.environ.get("KV_TEST_MODEL", "Qwen/Qwen3-0.6B")
RESULTS = ROOT / "gpu-results"


@pytest.fixture(autouse=True)
def gpu(home):
    if not (found := catalog.detect_gpus()):
        pytest.skip("no NVIDIA GPU")
    yield found[0]
    jobs.release()


@pytest.fixture
def vllm():
    if not launch_command():
        pytest.skip("vLLM is not installed: add --extra vllm")


@pytest.fixture
def export(request):
    def export(experiment_id):
        RESULTS.mkdir(exist_ok=True)
        stem = RESULTS / request.node.name.removeprefix("test_")
        workbench.export_experiment(experiment_id, stem.with_suffix(".kvwb"))
        stem.with_suffix(".html").write_text(workbench.report(experiment_id).html(), "utf-8")

    return export


def test_detection_agrees_with_cuda(gpu):
    import torch

    assert gpu.memory_gib == pytest.approx(torch.cuda.mem_get_info()[1] / 2**30, rel=0.02)


def test_torch_engine_on_cuda(export):
    variants = [*FOUR_PAIRS, "bf16/fp8,scales=dataset,granularity=head", "bf16/fp8,scales=0.005"]
    result = workbench.run(MODEL, "quick", variants, engine="torch")
    export(result.experiment_id)
    control, *rounded, saturated = result.run_rows
    assert not result.info["device"].startswith("CPU")
    assert all(control["mean_kl_nats"] < run["mean_kl_nats"] < 1 for run in rounded)
    assert saturated["verdict"] == "degraded"


def test_four_pairs_on_vllm(vllm, export):
    result = workbench.run(MODEL, "quick", FOUR_PAIRS, engine="vllm")
    export(result.experiment_id)
    control, *others = result.run_rows
    assert result.runs["resolved_kv_dtype"].tolist() == ["bf16", "fp8", "bf16", "fp8"]
    assert result.runs["backend"].nunique() == 1
    assert all(control["mean_kl_nats"] < run["mean_kl_nats"] < 1 for run in others)


def test_speed_and_the_plan_on_vllm(vllm, gpu, export):
    workbench.measure_speed(MODEL, variants=FOUR_PAIRS[:2], max_model_len=8192)
    experiment_id = jobs.list_jobs()[0].job_id
    export(experiment_id)
    runs = workbench.sql("SELECT kv_dtype, log FROM runs ORDER BY position")
    assert len(runs) == 2
    for kv_dtype, log in runs.itertuples(index=False):
        plan = workbench.plan(MODEL, gpu, max_model_len=8192, kv_cache_dtype=kv_dtype)
        assert read_log(log).max_concurrency == pytest.approx(plan.max_concurrency, rel=0.1)
