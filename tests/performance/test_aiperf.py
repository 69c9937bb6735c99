"""The results here are made up, in the layout of aiperf's export."""

import json

import pytest

from workbench import InputError
from workbench.api import measurements
from workbench.api.files import import_bytes
from workbench.performance.benchmark_file import read_benchmark

RESULT = {
    "aiperf_version": "0.13.0",
    "request_count": {"unit": "requests", "avg": 38.0},
    "error_request_count": {"unit": "requests", "avg": 2.0},
    "benchmark_duration": {"unit": "sec", "avg": 19.0},
    "output_token_throughput": {"unit": "tokens/sec", "avg": 120.0},
    "input_sequence_length": {"unit": "tokens", "avg": 500.0},
    "output_sequence_length": {"unit": "tokens", "avg": 60.0},
    "time_to_first_token": {"unit": "ms", "avg": 90.0, "p50": 80.0, "p95": 140.0},
    "inter_token_latency": {"unit": "ms", "avg": 31.0, "p50": 30.0},
    "inter_chunk_latency": {"unit": "ms", "avg": 31.0, "p50": 28.0},
}
PHASES = {
    "models": {"items": [{"name": "org/small"}]},
    "endpoint": {"api_key": "made-up-key"},
    "phases": [{"concurrency": 1, "exclude_from_results": True}, {"concurrency": 4}],
}
EARLY = {"endpoint": {"model_names": ["org/small"]}, "loadgen": {"concurrency": 4}}


@pytest.mark.parametrize("config", [PHASES, EARLY])
def test_its_figures_get_vllms_names(config):
    [result] = read_benchmark(json.dumps(RESULT | {"input_config": config}), "a.json")
    assert (result.model, result.left_out) == ("org/small", ())
    expected = {"completed_requests": 38, "failed_requests": 2, "concurrency": 4}
    expected |= {"output_tokens_per_s": 120, "input_tokens": 500, "output_tokens": 60}
    expected |= {"ttft_p50_ms": 80, "ttft_p95_ms": 140, "tpot_p50_ms": 30, "itl_p50_ms": 28}
    assert {key: result.point[key] for key in expected} == expected


def test_it_is_stored_and_says_what_was_left_out():
    data = json.dumps(RESULT | {"energy": {"unit": "J", "avg": 5}}).encode()
    found = import_bytes(data, "a.json", gpu="L4", variant="bf16/fp8", model="Qwen/Qwen3-8B")
    assert found["tool"] == "aiperf" and found.lines[0].endswith("left out: energy.")
    stored = measurements.measurements(found["experiment_id"])
    assert "bf16/fp8" in repr(stored)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time_to_first_token": {"unit": "sec", "avg": 1}}, "unit should be 'ms'"),
        ({"was_cancelled": True}, "cancelled"),
        ({"output_token_throughput": None}, "output_token_throughput"),
    ],
)
def test_what_would_be_misread_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        read_benchmark(json.dumps(RESULT | change), "a.json")


def test_another_tools_result_is_refused_with_its_fields():
    with pytest.raises(InputError, match="Its fields are mean_ttft_ms, goodness"):
        read_benchmark('{"mean_ttft_ms": 5, "goodness": 1}', "a.json")
