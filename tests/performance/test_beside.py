"""Imported loads at a rate: beside a prediction, against each other, and on charts."""

import json

import pytest

import workbench
from workbench.api.benchmarks import import_benchmark
from workbench.api.measurements import measurements, stored_points
from workbench.core.load import Load
from workbench.performance.analysis.matching import timed_at
from workbench.performance.predict.comparison import compare_pairs
from workbench.performance.predict.speed import predict_speed
from workbench.views.performance import answers
from workbench.views.performance.answers import left_out, paced_rows, without_bandwidth
from workbench.views.performance.charts import load_figure

PLAIN, EXPORT = "Qwen/Qwen3-8B", "someone/Qwen3-8B-FP8-dynamic"
LOAD = Load(800, 101, request_rate=2)


def save(model, variant, gap_ms, gpu="H100", **changes):
    record = {"model_id": model, "request_rate": 2.0, "num_prompts": 200, "completed": 200}
    record |= {"total_input_tokens": 160_000, "total_output_tokens": 20_200, "duration": 100}
    record |= {"output_throughput": 202, "median_ttft_ms": 50}
    record |= {"median_tpot_ms": gap_ms, "median_itl_ms": gap_ms}
    text = json.dumps(record | changes)
    return import_benchmark(text, "a", gpu=gpu, variant=variant, gpu_count=1).experiment_id


@pytest.fixture
def setup():
    return workbench.plan("Qwen3-8B", "H100").setup


def test_a_load_at_a_rate_and_an_export_stand_beside_a_prediction(setup):
    save(PLAIN, "bf16/bf16", 10), save(EXPORT, "fp8/bf16", 6)
    stored, comparison = stored_points(), compare_pairs(setup, LOAD)
    timed = timed_at(comparison, stored)
    assert {name: each.tpot_ms for name, each in timed.items()} == {"bf16/bf16": 10, "fp8/bf16": 6}
    assert EXPORT in " ".join(timed["fp8/bf16"].caveats)
    assert not timed_at(compare_pairs(setup, LOAD.at_rate(4)), stored)

    predicted = predict_speed(comparison.rooflines["fp8/bf16"], LOAD).tpot_ms
    rows = {row["Variant"]: row["Each token after (ms)"] for row in paced_rows(stored, setup)}
    assert rows["fp8/bf16"] == f"6.0 (predicted: {predicted:.1f})"

    points = answers.timings_for(setup, stored).points
    chart = load_figure(answers.by_concurrency(comparison), "tpot_ms", points, [])
    marks = {each.name: (*each.x, *each.y) for each in chart.data if "at a rate" in each.name}
    # Two requests a second, of 1.05 s each.
    assert marks["BF16, imported at a rate"] == pytest.approx((2.1, 10))
    assert len(marks) == 2 and not left_out(stored, setup, LOAD)


def test_an_export_is_no_repeat_of_online_fp8(setup):
    save(PLAIN, "fp8/bf16", 7), save(EXPORT, "fp8/bf16", 6)
    assert timed_at(compare_pairs(setup, LOAD), stored_points())["fp8/bf16"].tpot_ms == 7
    assert EXPORT in left_out(stored_points(), setup, LOAD)[0]


def test_what_a_chart_leaves_out_says_why(setup):
    save(PLAIN, "bf16/bf16", 10), save(PLAIN, "bf16/bf16", 30, gpu="L4")
    save(f"{PLAIN}-AWQ", "auto/bf16", 5), save("Qwen/Qwen3-32B", "bf16/bf16", 40)
    lengths, *others = left_out(stored_points(), setup, Load(4096, 256, 8))
    assert "1 stored timing with 800 tokens in and 101 out" in lengths
    assert len(others) == 2 and "another format" in others[0] and "on L4" in others[1]
    assert "not of one request at a time" in left_out(stored_points(), setup)[0]


def test_a_variant_without_a_prediction_has_no_bandwidth(setup):
    save(PLAIN, "bf16/fp8,skip=0", 10, request_rate="inf", max_concurrency=1)
    [why] = without_bandwidth(stored_points(), compare_pairs(setup, LOAD))
    assert "bf16/fp8,skip=0" in why


def test_at_a_fixed_rate_two_runs_are_compared_by_their_latency():
    first = save(PLAIN, "bf16/bf16", 10)
    second = save(EXPORT, "fp8/bf16", 6, median_ttft_ms=55, output_throughput=203)
    summary = workbench.compare_runs(f"{first}-0", f"{second}-0").summary
    assert "the gap between tokens is 40% shorter" in summary
    assert "first token is 10% longer" in summary and "1.00×" not in summary
    behind = save(PLAIN, "bf16/fp8", 30, output_throughput=101)
    assert "fell behind" in workbench.compare_runs(f"{first}-0", f"{behind}-0").summary


def test_a_sweep_does_not_hide_a_load_at_a_rate():
    paced = save(PLAIN, "bf16/bf16", 10)
    closed = save(PLAIN, "bf16/bf16", 12, request_rate="inf", max_concurrency=8)
    bars = [f.data[0] for f in measurements([paced, closed]).figures() if f.data[0].type == "bar"]
    assert [each.y for each in bars] == [(50,), (10,)]


def test_a_renamed_benchmark_has_its_new_name():
    experiment_id = save(PLAIN, "bf16/bf16", 10)
    for name in ("first", "second"):
        workbench.label_experiment(experiment_id, name)
    assert [point["experiment_name"] for point in stored_points()] == ["second"]


def test_unknown_lengths_are_not_zero():
    record = {"elapsed_time": 10, "num_requests": 50, "total_num_tokens": 9000}
    record |= {"requests_per_second": 5, "tokens_per_second": 900}
    imported = import_benchmark(
        json.dumps(record), "a", gpu="H100", variant="bf16/bf16", model=PLAIN
    )
    result = measurements(imported.experiment_id)
    assert result.summary[0]["input_tokens"] is None
    assert result.table["output_tokens"].tolist() == ["unknown"]
    assert not result.figures()
    assert (
        "prompts of unknown length" in workbench.report(imported.experiment_id).statement.to_csv()
    )
