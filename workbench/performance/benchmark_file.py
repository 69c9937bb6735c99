"""Results of `vllm bench serve`, old and new, single or appended, and guidellm's reports."""

import hashlib
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from workbench.core.errors import InputError
from workbench.core.text import parse_json_at
from workbench.performance.analysis.latency import METRICS, Point, Timing, summarize

VLLM_BENCH = "vllm bench serve"
MAX_RESULTS = 10_000

_NOT_SPACE = re.compile(r"\S")
_MARK = re.compile(r'"(?:(?:mean|median)_(?:ttft|tpot)_ms|output_throughput|benchmarks)"\s*:')
# Neither tool records these by itself. They come from vLLM's --metadata or guidellm's --label.
_LABELS = {
    "gpu": ("gpu", "gpu_name", "gpu_type"),
    "gpu_count": ("gpu_count", "num_gpus"),
    "variant": ("variant",),
    "weights": ("weights_dtype", "quantization"),
    "kv": ("kv_cache_dtype", "kv_dtype"),
    "vllm_version": ("vllm_version",),
    "backend": ("attention_backend",),
    "enforce_eager": ("enforce_eager",),
}


@dataclass(frozen=True)
class BenchmarkResult:
    model: str | None
    point: Point
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def sha256(self) -> str:
        """The same for the same figures, however the file was saved."""
        return hashlib.sha256(json.dumps(self.point, sort_keys=True).encode()).hexdigest()


def looks_like_benchmark(text: str) -> bool:
    return text.lstrip().startswith(("{", "[")) and bool(_MARK.search(text))


def read_benchmark(text: str, name: str) -> list[BenchmarkResult]:
    results: list[BenchmarkResult] = []
    for record in _records(text, name):
        place = f"{name}, result {len(results) + 1}"
        try:
            if not isinstance(record, dict):
                raise ValueError("it is not a JSON object")
            results += _guidellm(record) if "benchmarks" in record else [_vllm(record)]
        except KeyError as missing:
            raise InputError(
                f"{place} has no {missing}. Import the JSON that `vllm bench serve --save-result` "
                "or guidellm writes."
            ) from None
        except (ValueError, TypeError, AttributeError) as problem:
            raise InputError(f"{place} cannot be read: {problem}.") from None
    if not results:
        raise InputError(f"{name} holds no benchmark result.")
    return results


def _records(text: str, name: str) -> list[Any]:
    """`--append-result` writes objects one after another; `jq -s` makes a list of them."""
    records: list[Any] = []
    end = 0
    while start := _NOT_SPACE.search(text, end):
        value, end = parse_json_at(text, start.start(), name)
        records += value if isinstance(value, list) else [value]
        if len(records) > MAX_RESULTS:
            raise InputError(f"{name} holds more than the limit of {MAX_RESULTS:,} results.")
    return records


def _vllm(record: dict[str, Any]) -> BenchmarkResult:
    completed = _count(record["completed"], "completed")
    failed = record.get("failed")
    if failed is None and "num_prompts" in record:
        failed = _count(record["num_prompts"], "num_prompts") - completed
    rate, concurrency = record.get("request_rate"), record.get("max_concurrency")
    point: Point = {
        "load_generator": VLLM_BENCH,
        "completed_requests": completed,
        "failed_requests": None if failed is None else _count(failed, "failed"),
        "duration_s": _number(record["duration"], "duration"),
        "concurrency": _count(concurrency, "max_concurrency") if concurrency else None,
        "request_rate_per_s": None if rate in (None, "inf", math.inf) else _number(rate, "rate"),
    }
    if not point["concurrency"] and rate in ("inf", math.inf):
        # With no limit and no pacing, every request is sent at once.
        point["concurrency"] = completed + (point["failed_requests"] or 0)
    # Percentiles that were not asked for can still be had from the single requests.
    point = summarize(_timings(record), point["duration_s"] or 1) | point
    if completed:
        point["output_tokens_per_s"] = _number(record["output_throughput"], "output_throughput")
        for side in ("input", "output"):
            key = f"total_{side}_tokens"
            point[f"{side}_tokens"] = _number(record[key], key) / completed
        names = {"mean": "mean", "median": "p50", "p50": "p50", "p95": "p95", "p99": "p99"}
        for metric in METRICS:
            for theirs, ours in names.items():
                # vLLM writes 0 for a latency of which it has no sample.
                if record.get(key := f"{theirs}_{metric}_ms"):
                    point[f"{metric}_{ours}_ms"] = _number(record[key], key)
    return BenchmarkResult(_text(record.get("model_id")), point, _labels(record))


def _timings(record: dict[str, Any]) -> list[Timing]:
    columns = [record.get(key) or [] for key in ("input_lens", "output_lens", "ttfts", "itls")]
    if not all(columns):
        return []
    errors = record.get("errors") or [""] * len(record["ttfts"])
    if any(len(column) != len(errors) for column in columns):
        raise ValueError("its lists of single requests differ in length")
    timings = []
    for inputs, outputs, ttft_s, gaps_s, error in zip(*columns, errors, strict=True):
        output_tokens = _count(outputs, "output_lens")
        timings.append(
            Timing(
                _count(inputs, "input_lens"),
                output_tokens,
                _number(ttft_s, "ttfts"),
                [_number(gap, "itls") for gap in gaps_s],
                error=None if output_tokens else _text(error) or "no output",
            )
        )
    return timings


def _guidellm(report: dict[str, Any]) -> list[BenchmarkResult]:
    labels = _labels(report.get("config", {}).get("metadata", {}).get("labels") or {})
    return [_guidellm_run(run, labels) for run in report["benchmarks"]]


def _guidellm_run(run: dict[str, Any], labels: dict[str, str]) -> BenchmarkResult:
    # Early releases keep the settings under `args` and `worker`, and the totals at the top.
    settings, metrics = run.get("config") or run["args"], run["metrics"]
    strategy = settings["strategy"]
    totals = metrics.get("request_totals") or run["request_totals"]
    streams = 1 if strategy["type_"] == "synchronous" else strategy.get("streams")
    point: Point = {
        "load_generator": "guidellm",
        "completed_requests": _count(totals["successful"], "successful"),
        "failed_requests": _count(totals["errored"], "errored"),
        "duration_s": _number(run["duration"], "duration"),
        "concurrency": _count(streams, "streams") if streams else None,
        "request_rate_per_s": _number(strategy["rate"], "rate") if strategy.get("rate") else None,
    }
    means = {
        "input_tokens": "prompt_token_count",
        "output_tokens": "output_token_count",
        "output_tokens_per_s": "output_tokens_per_second",
    }
    # guidellm's inter-token latency is a mean for each request, which vLLM calls TPOT. Its own
    # TPOT includes the first token, and it keeps no single gaps.
    latencies = {"ttft": "time_to_first_token_ms", "tpot": "inter_token_latency_ms"}
    if point["completed_requests"]:
        for ours, theirs in means.items():
            point[ours] = _number(metrics[theirs]["successful"]["mean"], theirs)
        for metric, theirs in latencies.items():
            found = metrics[theirs]["successful"]
            values = {"mean": found["mean"], "p50": found["median"]}
            values |= {rank: found["percentiles"][rank] for rank in ("p95", "p99")}
            point |= {f"{metric}_{k}_ms": _number(v, theirs) for k, v in values.items() if v}
    model = settings.get("backend", {}).get("model") or run.get("worker", {}).get("backend_model")
    return BenchmarkResult(_text(model), point, labels)


def _labels(record: dict[str, Any]) -> dict[str, str]:
    given = {key.lower().replace("-", "_"): _text(value) for key, value in record.items()}
    return {
        ours: text for ours, keys in _LABELS.items() for key in keys if (text := given.get(key))
    }


def _text(value: Any) -> str | None:
    return str(value).strip() or None if isinstance(value, str | int) else None


def _number(value: Any, what: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < 1e15:
        raise ValueError(f"{what} should be a number of zero or more, not {str(value)[:40]!r}")
    return number


def _count(value: Any, what: str) -> int:
    number = _number(value, what)
    if not number.is_integer() or number >= 2**31:
        raise ValueError(f"{what} should be a count, not {number:g}")
    return int(number)
