import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT, SMALL_MODEL
from workbench import store
from workbench.api.benchmarks import import_benchmark
from workbench.api.measurements import measurements
from workbench.core.errors import InputError
from workbench.performance.benchmark_file import looks_like_benchmark, read_benchmark


def recorded(name):
    return (ROOT / "tests/fixtures/speed" / f"{name}.json").read_text("utf-8")


def point_of(record):
    return read_benchmark(json.dumps(record), "result.json")[0].point


def test_our_statistics_equal_vllms_on_the_same_requests():
    record = json.loads(recorded("detailed"))
    ours = point_of({key: value for key, value in record.items() if not key.endswith("_ms")})
    for metric in ("ttft", "tpot", "itl"):
        for name in ("mean", "p50", "p95", "p99"):
            assert ours[f"{metric}_{name}_ms"] == pytest.approx(record[f"{name}_{metric}_ms"])


def test_an_old_result_has_no_failure_count_or_concurrency_limit():
    record = json.loads(recorded("detailed")) | {"num_prompts": 8, "request_rate": float("inf")}
    del record["failed"], record["max_concurrency"]
    point = point_of(record)
    assert (point["failed_requests"], point["concurrency"]) == (2, 8)


def test_appended_results_in_any_layout():
    lines = recorded("appended").splitlines()
    closed, paced = (result.point for result in read_benchmark("\n".join(lines), "a"))
    assert (closed["concurrency"], closed["request_rate_per_s"]) == (1, None)
    assert (paced["concurrency"], paced["request_rate_per_s"], paced["input_tokens"]) == (
        None,
        2,
        64,
    )
    assert "ttft_p95_ms" not in closed
    for text in ("".join(lines), json.dumps([*map(json.loads, lines)], indent=2)):
        assert looks_like_benchmark(text)
        assert [result.point for result in read_benchmark(text, "a")] == [closed, paced]


@pytest.mark.parametrize(("name", "streams"), [("guidellm-0.8", [1, 2]), ("guidellm-0.3", [1])])
def test_guidellms_inter_token_latency_is_vllms_tpot(name, streams):
    results = read_benchmark(recorded(name), name)
    assert [result.point["concurrency"] for result in results] == streams
    metrics = json.loads(recorded(name))["benchmarks"][0]["metrics"]
    point = results[0].point
    assert point["tpot_p50_ms"] == metrics["inter_token_latency_ms"]["successful"]["median"]
    assert (point["output_tokens"], results[0].model) == (8, SMALL_MODEL)
    assert "itl_p50_ms" not in point


def test_what_the_file_does_not_record_is_asked_for():
    with pytest.raises(InputError, match="not record the GPU or the weights and KV dtypes"):
        import_benchmark(recorded("detailed"), "detailed.json")
    labels = {"GPU": "NVIDIA H100 80GB HBM3", "quantization": "fp8", "kv-cache-dtype": "bfloat16"}
    found = import_benchmark(json.dumps(json.loads(recorded("detailed")) | labels), "a.json")
    assert (found.gpu, found.variant) == ("H100 SXM", "fp8/bf16")


def test_importing_twice_stores_once_even_when_the_file_has_grown():
    first_line = recorded("appended").splitlines()[0]
    first = import_benchmark(first_line, "a.json")
    again = import_benchmark(json.dumps(json.loads(first_line), indent=1), "b.json", gpu="L4")
    assert (again.stored, again.experiment_id) == (False, first.experiment_id)
    assert import_benchmark(recorded("appended"), "a.json").new_points == 1
    assert len(store.read("speed_points")) == 2


@pytest.mark.parametrize(
    ("name", "released"), [("detailed", "a1b85f3a664a"), ("guidellm-0.3", "cc4c119a0c0a")]
)
def test_a_file_that_an_earlier_release_stored_is_still_known(name, released):
    assert read_benchmark(recorded(name), name)[0].sha256.startswith(released)


def test_two_files_are_compared():
    record = json.loads(recorded("detailed"))
    doubled = record | {"output_throughput": 2 * record["output_throughput"]}
    ids = [
        import_benchmark(json.dumps(each), "a.json", gpu="L4", variant=variant).experiment_id
        for each, variant in ((record, "bf16/bf16"), (doubled, "fp8/bf16"))
    ]
    result = measurements(ids)
    assert set(result.points.origin) == {"imported"}
    assert "Throughput +100.0% (one run each" in result.findings[0]


def test_a_run_in_which_everything_failed_can_be_read_back():
    record = json.loads(recorded("appended").splitlines()[0]) | {"completed": 0, "failed": 4}
    result = measurements(import_benchmark(json.dumps(record), "a.json").experiment_id)
    assert "4 failed requests" in repr(result)
    assert result.figures() == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"completed": "many"}, "completed should be a valid integer, not 'many'."),
        ({"completed": True}, "completed should be a number, not 'True'."),
        ({"median_ttft_ms": -1}, "median_ttft_ms should be greater than or equal to 0, not '-1'."),
        ({"ttfts": [1]}, "lists of single requests differ in length."),
        ({"benchmarks": [{"config": {"strategy": 1}}]}, "config.strategy should be a JSON object"),
        ({"benchmarks": [{}]}, "has no 'config.strategy'. Import the JSON that"),
    ],
)
def test_a_refusal_names_the_field_and_the_value(change, words):
    with pytest.raises(InputError) as refusal:
        point_of(json.loads(recorded("detailed")) | change)
    assert words in str(refusal.value)


@given(
    st.sampled_from(sorted(json.loads(recorded("detailed")))),
    st.sampled_from([None, "", "many", -1, 0, 1.5, 1e300, float("nan"), [], [None], {}, True]),
)
def test_a_damaged_field_is_refused_by_name_or_read_as_a_sound_figure(key, value):
    try:
        point = point_of(json.loads(recorded("detailed")) | {key: value})
    except InputError as problem:
        assert "result.json, result 1" in str(problem)
    else:
        assert all(0 <= v < 1e18 for v in point.values() if isinstance(v, int | float))
