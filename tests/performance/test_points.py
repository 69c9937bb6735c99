"""Stored points: their types, their labels, and which set-ups they count for."""

import json
import typing

import pytest

import workbench
from tests.support import ROOT, assert_row_fits_table
from workbench import store
from workbench.api.benchmarks import import_benchmark
from workbench.api.measurements import measurements, stored_points
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.performance.analysis.matching import timed_at
from workbench.performance.points import LoadSummary, SpeedPointRow, TimedPoint
from workbench.performance.predict.comparison import compare_pairs

RECORD = json.loads((ROOT / "tests/fixtures/speed/appended.json").read_text().splitlines()[0])


def save(variant, rate, model="Qwen/Qwen3-8B", **labels):
    text = json.dumps(RECORD | {"output_throughput": rate})
    return import_benchmark(
        text, "a", gpu="H100", variant=variant, model=model, **labels
    ).experiment_id


def codes(found):
    return [note.code for note in found]


def test_the_types_have_the_columns_that_are_stored_and_read():
    assert_row_fits_table(SpeedPointRow, "speed_points")
    result = measurements(save("bf16/bf16", 10))
    assert result.rows[0].keys() == typing.get_type_hints(TimedPoint).keys()
    assert result.summary[0].keys() == typing.get_type_hints(LoadSummary).keys()


def test_latest_is_the_newest_experiment_with_timings():
    with pytest.raises(InputError, match="no speed results yet"):
        measurements("latest")
    first, second = save("bf16/bf16", 10), save("bf16/fp8", 20)
    assert measurements("latest").experiment_id == second
    assert set(measurements([first, "latest"]).points.experiment_id) == {first, second}


def test_a_timing_counts_for_the_weights_that_the_checkpoint_has():
    save("bf16/fp8", 123, "openai/gpt-oss-20b", vllm_version="0.20.0", gpu_count=1)
    [point] = points = stored_points()
    load = Load(round(point["input_tokens"]), round(point["output_tokens"]))
    comparison = compare_pairs(workbench.plan("gpt-oss-20b", "H100").setup, load)
    timed = timed_at(comparison, points)
    assert {name: each.output_tokens_per_s for name, each in timed.items()} == {"mxfp4/fp8": 123}
    assert codes(timed["mxfp4/fp8"].caveat_notes) == ["timed_other_release"]
    assert point["variant"] == "bf16/fp8"


@pytest.mark.parametrize("other", ["bf16/nvfp4", "bf16/fp8,skip=8", "fp8/bf16"])
def test_the_least_quantized_variant_is_the_baseline(other):
    result = measurements([save(other, 10), save("fp16/fp16", 20)])
    assert result.points.variant.tolist() == ["fp16/fp16", other]


def test_a_label_is_kept_apart_from_its_variant():
    runs = [RECORD | {"attention_backend": name, "duration": len(name)} for name in ("A", "BB")]
    imported = import_benchmark(json.dumps(runs), "a", gpu="H100", variant="bf16/fp8")
    points = measurements(imported.experiment_id).points
    assert points.variant.tolist() == ["bf16/fp8", "bf16/fp8 (run 2)"]
    assert points.variant_name.tolist() == store.read("runs").variant.tolist()


def test_an_fp8_export_has_the_wide_heads_of_its_model():
    export = "RedHatAI/gemma-2-9b-it-FP8-dynamic"
    assert "wide_head_prefill" in codes(measurements(save("fp8/fp8", 10, export)).caution_notes)
    assert "wide_head_prefill" not in codes(
        measurements(save("fp8/bf16", 20, export)).caution_notes
    )
