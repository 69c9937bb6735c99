"""Variants on the same weights share a batch in the torch engine, where the prompts leave room."""

import pandas as pd
import pytest

from tests.engines.test_arms import TEXTS, checkpoint
from workbench.api.quality import experiment, quality_spec
from workbench.core.progress import Cancelled, Progress
from workbench.engines.torch import session
from workbench.engines.torch.engine import TorchEngine
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.runner import run_quality

pytestmark = pytest.mark.slow
VARIANTS = ["bf16/bf16", "bf16/fp8", "bf16/fp8_e5m2", "fp8/fp8"]


class Watching(Progress):
    def __init__(self):
        self.generated, self.units_left = [], 0

    def expect(self, units):
        self.units_left += units

    def advance(self, units=0):
        self.units_left -= units

    def phase(self, phase, detail=""):
        self.generated += [detail] * (phase == "generate")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")
    checkpoint(tmp_path / "model")
    engine = TorchEngine(str(tmp_path / "model"))
    spec = quality_spec(tmp_path / "model", TEXTS[:3], VARIANTS, engine="torch", max_tokens=6)

    def run(name):
        progress = Watching()
        run_quality(name, spec, engine, progress, Kept(tmp_path / name))
        assert progress.units_left == pytest.approx(0, abs=1e-6)
        return progress.generated

    return run


def test_each_variant_gets_the_results_that_it_gets_alone(run, monkeypatch):
    assert run("together") == ["bf16/bf16", "bf16/fp8 and bf16/fp8_e5m2", "fp8/fp8"]
    monkeypatch.setattr(session, "_MAX_BATCH", 5)
    assert run("apart") == VARIANTS
    both = [experiment(name).tokens for name in ("together", "apart")]
    columns = ["prompt_index", "token_id", "kl_nats", "logprob_nats"]
    pd.testing.assert_frame_equal(*(each[columns] for each in both), atol=2e-3)


def test_a_job_that_stops_after_a_shared_batch_keeps_all_its_variants(run, monkeypatch):
    def save_only_the_baseline(run_id, tables):
        if not run_id.endswith("-0"):
            raise Cancelled("stop")

    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr("workbench.store.save", save_only_the_baseline)
        run("resumed")
    assert run("resumed") == ["fp8/fp8"]
    assert len(experiment("resumed").runs) == len(VARIANTS)
