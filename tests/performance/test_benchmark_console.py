"""The texts here are made up, in the layouts that vLLM prints."""

import json

import pytest

from workbench import InputError, import_file
from workbench.api import measurements
from workbench.api.files import import_bytes
from workbench.cli import main
from workbench.performance.benchmark_file import read_benchmark

SERVE = """\
============ Serving Benchmark Result ============
Successful requests:                     40
Benchmark duration (s):                  20.00
Total input tokens:                      8000
Total generated tokens:                  4000
Output token throughput (tok/s):         200.00
Peak output token throughput (tok/s):    290.00
Total Token throughput (tok/s):          600.00
---------------Time to First Token----------------
Median TTFT (ms):                        81.50
-----Time per Output Token (excl. 1st token)------
P99 TPOT (ms):                           31.25
==================================================
"""
ARGUMENTS = (
    "Namespace(backend='vllm', num_prompts=42, max_concurrency=8, model='org/small', "
    "request_rate=inf, metadata=['gpu=L4', 'variant=bf16/fp8'], served_model_name=None)\n"
    "Traffic request rate: inf\nMaximum request concurrency: 8\n"
)
THROUGHPUT = """\
Throughput: 2.50 requests/s, 750.00 total tokens/s, 250.00 output tokens/s
Total num prompt tokens:  10000
Total num output tokens:  5000
"""
SAVED = {"elapsed_time": 20, "num_requests": 50, "requests_per_second": 2.5}
SAVED_THROUGHPUT = json.dumps(SAVED | {"total_num_tokens": 15000, "tokens_per_second": 750})


@pytest.mark.parametrize(
    "form",
    ["{}", "[pod/b-1] 2025-03-01T10:00:00Z {}", "\x1b[1;36m(pid=7)\x1b[0m {}\x1b[0m", "> {}"],
)
def test_settings_belong_to_the_next_result_only(form):
    text = "\n".join(map(form.format, (ARGUMENTS + SERVE + SERVE).splitlines()))
    first, second = read_benchmark(text, "a.txt")
    assert (first.model, first.labels) == ("org/small", {"gpu": "L4", "variant": "bf16/fp8"})
    assert (first.point["concurrency"], first.point["failed_requests"]) == (8, 2)
    assert second.model is None
    assert {key: value for key, value in second.point.items() if value is not None} == {
        "load_generator": "vllm bench serve",
        "completed_requests": 40,
        "duration_s": 20,
        "input_tokens": 200,
        "output_tokens": 100,
        "output_tokens_per_s": 200,
        "ttft_p50_ms": 81.5,
        "tpot_p99_ms": 31.25,
    }


def test_a_newer_layout_without_its_heading():
    more = "40\nFailed requests: 3\nRequest rate configured (RPS): 2.50\n"
    [result] = read_benchmark(SERVE.partition("\n")[2].replace("40\n", more), "a.txt")
    assert (result.point["failed_requests"], result.point["request_rate_per_s"]) == (3, 2.5)


def test_a_cut_result_is_refused():
    with pytest.raises(InputError, match="result 2 is cut short"):
        read_benchmark(SERVE + SERVE[:150], "a.txt")


def test_throughput():
    [printed] = read_benchmark(THROUGHPUT, "a.txt")
    keys = ("completed_requests", "duration_s", "input_tokens", "output_tokens_per_s")
    assert [printed.point.get(key) for key in keys] == [50, 20, 200, 250]
    [saved] = read_benchmark(SAVED_THROUGHPUT, "a.json")
    assert [saved.point.get(key) for key in keys] == [50, 20, None, None]
    assert saved.total_tokens_per_s == 750


@pytest.mark.parametrize("text", [SERVE, THROUGHPUT, SAVED_THROUGHPUT], ids=len)
def test_what_is_imported_can_be_shown(text):
    imported = import_bytes(text.encode(), "a", gpu="L4", variant="bf16/fp8", model="org/small")
    assert imported["stored"]
    result = measurements.pooled(measurements.stored_points())
    assert result.findings
    result.figures()


def test_labels_are_asked_for_as_their_user_would_give_them(tmp_path, capsys):
    (path := tmp_path / "a.txt").write_text(SERVE)
    with pytest.raises(InputError, match=r"200\.00 output tokens/s.*with `gpu=`"):
        import_file(path)
    assert main(["import", str(path)]) == 2
    assert "the GPU with --gpu" in capsys.readouterr().err


def test_a_start_up_above_an_unlabelled_result_is_still_kept():
    log = "INFO 03-01 10:00:00 [kv_cache_utils.py:1] GPU KV cache size: 1,024 tokens\n"
    imported = import_bytes((log + THROUGHPUT).encode(), "a.log", gpu="L4")
    assert (imported["kind"], imported["kv_tokens"]) == ("log", 1024)
    assert "250.00 output tokens/s" in imported.lines[-1]


@pytest.mark.parametrize(
    "joined",
    [
        lambda line: f"{line:<60}{line.replace('200.00', '150.00')}",
        lambda line: f"| {line} | {line.split()[-1] * (':' in line)} |",
        lambda line: f"{line}\t{line.split()[-1] * (':' in line)}",
    ],
    ids=["two texts", "a table", "two columns"],
)
def test_results_side_by_side_are_refused(joined):
    with pytest.raises(InputError, match=r"line \d has the figures of several results"):
        read_benchmark("\n".join(map(joined, SERVE.splitlines())), "both.txt")


def test_figures_that_are_not_known_are_named():
    text = SERVE.replace("Total input", "Acceptance rate (%):   61.20\nTotal input")
    said = import_bytes((ARGUMENTS + text).encode(), "a.txt").lines[0]
    assert said.endswith("not known, and were left out: Acceptance rate (%).")
