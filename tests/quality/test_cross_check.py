"""Format or kernel, on logprobs measured on vLLM 0.32's CPU build, and on kernels that we plant."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.engines.test_arms import TEXTS, checkpoint
from tests.support import ROOT, SMALL_MODEL, open_page
from workbench import cli, store
from workbench.api.cross_check import cross_check_spec, stored_cross_check
from workbench.api.files import export_experiment, import_file
from workbench.api.quality import quality_spec
from workbench.api.results import delete_experiment
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.scores import Scores
from workbench.core.variants import parse_variant
from workbench.engines.base import Needs
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.torch.support import ARITHMETIC_VARIABLE
from workbench.engines.warm.pool import EnginePool
from workbench.jobs.cross_check import run_cross_check
from workbench.quality.analysis.format_or_kernel import Shifts, behaviours, explain, shift
from workbench.quality.measure.runner import run_quality

MEASURED = ROOT / "tests/fixtures/cross_check/vllm-cpu-fp8.jsonl"


class Planted(TorchEngine):
    """Stands in for vLLM, with a kernel that does more than its variant says."""

    name, origin = "vllm", "measured"
    really = "bf16/fp8"

    def open(self, variant, needs, progress, position=0):
        session = super().open(parse_variant(self.really) if position else variant, needs, progress)
        session.resolved = replace(session.resolved, resolved_kv_dtype=None, scale_source=None)
        return session


def measured(folder, really, before=()):
    # Truncation tells where values share a direction, as they do in trained models.
    checkpoint(folder, offset=0.5 * ("truncate" in really))
    engine = Planted(str(folder))
    engine.really = really
    variants = ["bf16/bf16", *before, "bf16/fp8,label=Our *cache*"]
    spec = quality_spec(folder, TEXTS, variants, engine="vllm", max_tokens=32)
    run_quality("planted", spec, engine, Progress())


def checked():
    run_cross_check(cross_check_spec("latest"), EnginePool(), Progress())
    return stored_cross_check("planted")


@pytest.mark.parametrize(
    ("really", "outcome", "behaviour"),
    [
        ("bf16/fp8", "agrees", None),
        ("bf16/fp8,rounding=truncate", "kernel", "truncation"),
        pytest.param("bf16/fp8,query=fp8", "kernel", "fp8_query", marks=pytest.mark.slow),
        pytest.param("bf16/fp8_e5m2", "kernel", None, marks=pytest.mark.slow),
        pytest.param("bf16/bf16", "smaller", None, marks=pytest.mark.slow),
    ],
)
def test_a_planted_kernel_is_named(tmp_path, monkeypatch, really, outcome, behaviour):
    if behaviour == "fp8_query":
        # It adds so little error that BF16 arithmetic, where a CPU has it, can hide it.
        monkeypatch.setenv(ARITHMETIC_VARIABLE, "float32")
    measured(tmp_path / "model", really)
    found = checked()
    [variant] = found.variants
    assert (variant["outcome"], variant["behaviour"]) == (outcome, behaviour), found.variants
    assert bool(found.findings) == (outcome != "agrees")
    assert ("kernel" in repr(found)) == (outcome == "kernel")


@pytest.mark.slow
def test_it_is_shown_exported_and_deleted_with_its_experiment(tmp_path):
    measured(tmp_path / "model", "bf16/fp8,rounding=truncate")
    checked()
    assert len(checked().variants) == 1
    page = open_page("compare", experiment="planted", section="Verdicts")
    assert page.warning[0].value.startswith(r"Our \*cache\*")
    assert "Cross-check again" in [button.label for button in page.button]
    before, file = stored_cross_check("planted"), export_experiment("planted", tmp_path / "a.kvwb")
    delete_experiment("planted")
    assert store.read("cross_checks").empty
    import_file(file)
    assert stored_cross_check("planted").to_dict() == before.to_dict()


@pytest.mark.slow
def test_a_variant_that_cannot_be_emulated_does_not_stop_the_others(tmp_path):
    measured(tmp_path / "model", "bf16/fp8,rounding=truncate", ["bf16/fp8,scales=dataset"])
    found = checked()
    outcomes = [(each["outcome"], each["behaviour"]) for each in found.variants]
    assert outcomes == [("not_emulated", None), ("kernel", "truncation")]
    assert "only the server has" in found.sentences[0]


def test_prompts_that_come_out_differently_are_not_replayed(tmp_path):
    measured(tmp_path / "model", "bf16/fp8")
    checkpoint(tmp_path / "model", words=range(96, -1, -1))
    with pytest.raises(InputError, match="do not become the tokens that were measured"):
        checked()


@pytest.mark.slow
def test_other_weights_are_not_blamed_on_the_kernel(tmp_path):
    measured(tmp_path / "model", "bf16/fp8,rounding=truncate")
    checkpoint(tmp_path / "model", noise=0.2)
    assert checked().variants[0]["outcome"] == "other_model"


def test_an_emulated_experiment_is_refused(capsys):
    assert cli.main(["cross-check", "demo"]) == 2
    assert "measured on vLLM" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_runs_it_as_a_job(tmp_path, capsys):
    measured(tmp_path / "model", "bf16/fp8,rounding=truncate")
    capsys.readouterr()
    assert cli.main(["cross-check", "planted", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["variants"][0]["behaviour"] == "truncation"


@pytest.mark.slow
def test_the_cpu_kernel_of_vllm_is_found_to_truncate():
    rows = [json.loads(line) for line in MEASURED.read_text().splitlines()]
    engine = TorchEngine(SMALL_MODEL)

    def emulated(variant):
        session = engine.open(variant, Needs(512, top_k=2), Progress())
        texts = [Scores.unscored(row["token_ids"], 2) for row in rows]
        scores = session.replay([row["prompt_ids"] for row in rows], texts, lambda _: None)
        return np.concatenate([each.logprobs for each in scores])

    def on_vllm(name):
        return np.concatenate([row["logprobs"][name] for row in rows])

    clusters = np.repeat(range(len(rows)), [len(row["token_ids"]) for row in rows])
    before = emulated(parse_variant("bf16/bf16"))
    for variant in map(parse_variant, ["bf16/fp8", "bf16/fp8_e5m2"]):
        shifts = Shifts(
            clusters,
            shift(on_vllm("bf16/bf16"), on_vllm(variant.name)),
            shift(before, emulated(variant)),
            shift(on_vllm("bf16/bf16"), before),
        )
        tried = {name: shift(before, emulated(each)) for name, each in behaviours(variant).items()}
        found = explain(shifts, tried)
        assert (found["outcome"], found["behaviour"]) == ("kernel", "truncation")
        # Declared as what it does, the same measurement raises nothing.
        assert explain(replace(shifts, emulated=tried["truncation"]), {})["outcome"] == "agrees"
