import dataclasses

import numpy as np
import pandas as pd
import pytest
import transformers

import workbench
from tests.engines.test_torch_fp8_weights import write_fp8
from tests.engines.test_torch_models import TINY, tiny_model
from tests.stand_ins import save_tiny_model
from tests.support import SMALL_MODEL, skip_outside_ci
from workbench.api.quality import quality_spec
from workbench.core.progress import Progress
from workbench.core.variants import parse_variant
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.torch.scales import checkpoint_scales
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.recipe import best_scales, best_skip
from workbench.quality.measure.diagnosis import run_diagnosis
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.runner import prepare
from workbench.quality.prompts.prompt_sets import prompt_set
from workbench.views.quality import diagnosis_words
from workbench.views.quality.quality_tables import diagnosis_lines, recipe_commands


def trials(study, kls):
    rows = {"variant": list("abc"), "mean_kl_nats": kls, "kl_high_nats": np.multiply(kls, 1.2)}
    return pd.DataFrame(rows).assign(study=study, skipped_layers=range(3), clear_flip_share=0)


def test_the_simplest_scales_win_unless_others_are_clearly_better():
    assert best_scales(trials("scales", [0.0042, 0.0040, 0.0039])) == "a"
    assert best_scales(trials("scales", [0.5, 0.0040, 0.0039])) == "b"


def test_the_recipe_is_the_smallest_cache_inside_the_margin():
    assert best_skip(trials("skip", [0.02, 0.008, 0.001]), Margins()) == "b"
    assert best_skip(trials("skip", [0.02, 0.009, 0.001]), Margins()) == "c"
    assert best_skip(trials("skip", [0.9, 0.5, 0.6]), Margins()) == "b"


@pytest.mark.parametrize(
    ("kl_margin", "lead"),
    [(0.01, "Use bf16/fp8."), (0.004, "The best setting so far is bf16/fp8, but")],
)
def test_a_recipe_that_loses_on_other_prompts_is_not_called_the_best(kl_margin, lead):
    """The demo's third run, which is worse than its second, stands in for the recipe."""
    demo, recipe = workbench.experiment("demo"), "bf16/fp8,skip=0"
    labels = ["keys only", "values only", "int8", "e5m2", "a", "b", "c", "d"]
    studies = ["part", "part", "format", "format", "scales", "scales", "layer", "skip"]
    rows = pd.DataFrame({"study": studies, "label": labels, "variant": [*labels[:-1], recipe]})
    result = dataclasses.replace(
        demo,
        runs=demo.runs.head(3).assign(variant=["bf16/bf16", "bf16/fp8", recipe]),
        cache_trials=rows.assign(
            mean_kl_nats=0.1, skipped_layers=0, cache_share=0.5, chosen=rows["study"] == "skip"
        ),
        cache_ranges=pd.DataFrame(
            {"largest_magnitude": [1], "saturated_share": 0, "underflow_share": 0}
        ),
    )
    assessments = result.assess(Margins(kl_nats=kl_margin))
    advice = diagnosis_lines(result, assessments)[-1]
    assert advice.startswith(lead)
    assert f"{recipe}, did no better on other prompts" in advice
    plain, cause = diagnosis_words.advice(result, assessments)
    assert plain.split()[0] == lead.split()[0] and "the FP8 cache" in plain
    assert cause.startswith("Rounding the keys and rounding the values do similar harm.")
    [command] = recipe_commands(result, assessments)
    assert "--kv-cache-dtype fp8" in command
    assert "skip" not in command


@pytest.mark.slow
def test_a_diagnosis_finds_saturation_and_confirms_a_recipe_on_other_prompts():
    prompts = prompt_set("writing")[:8]
    variants = ["bf16/bf16", "bf16/fp8,scales=0.005"]
    result = workbench.diagnose(SMALL_MODEL, prompts, variants, max_tokens=16)
    assert result.prompts["text"].tolist() == [p.messages[0]["content"] for p in prompts[1::2]]
    ranges = result.cache_ranges
    assert len(ranges) == 30 * 3 * 2
    assert 15 < ranges["largest_magnitude"].max() < 30
    assert ((ranges["saturated_share"] > 0) == (ranges["largest_magnitude"] > 448 * 0.005)).all()
    assert result.cache_trials["layer"].dropna().tolist() == list(range(30))
    _, studied, recipe = result.run_rows
    assert recipe["mean_kl_nats"] < studied["mean_kl_nats"] / 50
    assert "On 4 prompts that did not choose it" in result.diagnosis()[-1]
    assert "--kv-cache-dtype fp8" in recipe_commands(result, result.assess())[-1]
    assert len(result.charts()) == 10


@pytest.mark.slow
@pytest.mark.parametrize("granularity", ["tensor", "head"])
def test_llm_compressor_writes_the_scales_that_we_would_fit(tmp_path, granularity):
    try:
        folder = workbench.calibrate(SMALL_MODEL, tmp_path / "scaled", granularity=granularity)
    except workbench.InputError as problem:
        skip_outside_ci(str(problem))
    ours = f"bf16/fp8,scales=dataset,granularity={granularity}"
    engine = TorchEngine(str(folder))
    load = prepare(quality_spec(folder, "quick", [ours], engine="torch"), engine, Progress()).needs
    fitted = engine.rounding(parse_variant(ours), load, Progress()).scales
    stored = checkpoint_scales(folder, 30)
    assert len(stored[0, "k"]) == {"tensor": 1, "head": 3}[granularity]
    for key in stored:
        np.testing.assert_allclose(stored[key], fitted[key], rtol=0.15)

    variants = ["bf16/bf16", "bf16/fp8", "bf16/fp8,scales=none"]
    runs = workbench.run(
        folder, ["Describe a harbour."], variants, engine="torch", max_tokens=24
    ).runs
    assert runs["scale_source"].tolist()[1:] == ["checkpoint", "none (1.0)"]
    assert runs["mean_kl_nats"][1] != runs["mean_kl_nats"][2]
    assert runs["mean_kl_nats"][1] < 0.02


@pytest.mark.slow
def test_every_fp8_trial_rounds_as_the_studied_cache_does(tmp_path):
    model = str(save_tiny_model(tmp_path / "model"))
    variants = ["bf16/bf16", "bf16/fp8,rounding=truncate"]
    options = {"engine": "torch", "kind": "diagnosis", "max_tokens": 2, "calibration": ["Hello"]}
    spec = quality_spec(model, ["a", "b", "c", "d"], variants, **options)
    run_diagnosis("tiny", spec, TorchEngine(model), Progress(), Kept())
    result = workbench.experiment("tiny")
    tried = [*result.cache_trials["variant"], *result.runs["variant"]]
    assert {name for name in tried if "rounding=truncate" not in name} == {"bf16/bf16", "bf16/int8"}
    assert len(result.diagnosis()) == 6


@pytest.mark.slow
def test_a_hybrid_fp8_checkpoint_is_diagnosed_on_its_attention_layers(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    monkeypatch.setitem(TINY, "vocab_size", len(tokenizer))
    tiny_model(folder, "qwen3_5")
    write_fp8(folder, "block")
    tokenizer.save_pretrained(folder)
    options = {"engine": "torch", "kind": "diagnosis", "max_tokens": 2, "calibration": ["Hello"]}
    spec = quality_spec(str(folder), ["a", "b", "c", "d"], ["fp8/bf16", "fp8/fp8"], **options)
    run_diagnosis("hybrid", spec, TorchEngine(str(folder)), Progress(), Kept())
    result = workbench.experiment("hybrid")
    layers = result.cache_trials.query("study == 'layer'")
    assert layers["layer"].tolist() == [1, 3]
    assert layers["cache_share"].tolist() == [0.75, 0.75]
    assert (layers["mean_kl_nats"] > 0).all()
    assert set(result.cache_ranges["layer"]) == {1, 3}
    assert len(result.diagnosis()) == 6
