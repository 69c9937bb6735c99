"""Results of `vllm bench serve` and `throughput`, saved or printed, and of guidellm and aiperf."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from workbench.core.errors import InputError
from workbench.core.outside_text import quoted
from workbench.core.text import parse_json_at
from workbench.performance import benchmark_formats as formats
from workbench.performance.analysis.latency import METRICS, Timing, latency_figures, summarize
from workbench.performance.benchmark_console import console_records, is_console_text
from workbench.performance.points import LoadFigures

VLLM_BENCH = "vllm bench serve"
VLLM_THROUGHPUT = "vllm bench throughput"
MAX_RESULTS = 10_000

_MOST_NAMED = 12
_NOT_SPACE = re.compile(r"\S")
_STARTS_AS_JSON = re.compile(r'\s*(?:\[\s*)*\{\s*["}]')
_MARK = re.compile(
    r'"(?:(?:mean|median)_(?:ttft|tpot)_ms|output_(?:token_)?throughput|benchmarks'
    r'|requests_per_second|aiperf_version)"\s*:'
)
_STATISTICS = {"mean": "mean", "median": "p50", "p50": "p50", "p95": "p95", "p99": "p99"}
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
    point: LoadFigures
    labels: dict[str, str] = field(default_factory=dict)
    # Input and output together, which is all that the JSON of `vllm bench throughput` has.
    total_tokens_per_s: float | None = None
    left_out: tuple[str, ...] = ()  # the names of its fields that are not known

    @property
    def sha256(self) -> str:
        """The same for the same figures, however the file was saved."""
        return hashlib.sha256(json.dumps(self.point, sort_keys=True).encode()).hexdigest()


def looks_like_benchmark(text: str) -> bool:
    is_json = text.lstrip().startswith(("{", "[")) and bool(_MARK.search(text))
    return is_json or _is_printed(text)


def _is_printed(text: str) -> bool:
    return not _STARTS_AS_JSON.match(text) and is_console_text(text)


def read_benchmark(text: str, name: str) -> list[BenchmarkResult]:
    results: list[BenchmarkResult] = []
    for record in _records(text, name):
        place = f"{name}, result {len(results) + 1}"
        try:
            if not isinstance(record, dict):
                raise ValueError("it is not a JSON object")
            if "benchmarks" in record:
                results += _guidellm(record)
            elif record.keys() & {"aiperf_version", "request_count"}:
                results.append(_aiperf(record))
            else:
                results.append((_throughput if "requests_per_second" in record else _vllm)(record))
        except ValidationError as problem:
            raise InputError(f"{place} {_fault(problem, _is_printed(text), record)}") from None
        except ValueError as problem:
            raise InputError(f"{place} cannot be read: {problem}.") from None
    if not results:
        raise InputError(f"{name} holds no benchmark result.")
    return results


def _fault(problem: ValidationError, printed: bool, record: object) -> str:
    first = problem.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    if first["type"] == "missing" and printed:
        return f"is cut short, or is not of generated text: no line gives its {key!r}."
    if first["type"] == "missing":
        has = _some_of(map(str, record)) if isinstance(record, dict) else "none"
        return (
            f"has no {key!r}. Import the JSON that `vllm bench serve --save-result`, guidellm or "
            f"aiperf writes. Its fields are {has}."
        )
    expected = first["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(",")[0]
    if first["type"] in ("model_type", "dict_type"):
        expected = "should be a JSON object"
    return f"cannot be read: {key} {expected}, not {str(first['input'])[:40]!r}."


def _some_of(names: Iterable[str]) -> str:
    listed = [quoted(name, 40) for name in dict.fromkeys(names)]
    more = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def left_out_of(results: Iterable[BenchmarkResult]) -> str:
    """A sentence on the fields that were not read. Empty if there are none."""
    names = _some_of(name for result in results for name in result.left_out)
    return f"These fields are not known, and were left out: {names}." if names else ""


def _unknown(
    record: dict[str, object], unused: re.Pattern[str], *read: type[BaseModel]
) -> tuple[str, ...]:
    known = {
        *(name for each in read for name in each.model_fields),
        *itertools.chain(*_LABELS.values()),
    }
    return tuple(
        key
        for key, value in record.items()
        if value is not None and key.lower().replace("-", "_") not in known
        if not unused.fullmatch(key) and (key, value) != ("burstiness", 1)
    )


def _records(text: str, name: str) -> list[object]:
    """`--append-result` writes objects one after another; `jq -s` makes a list of them."""
    records: list[object] = []
    if _is_printed(text):
        records += itertools.islice(console_records(text, name), MAX_RESULTS + 1)
    else:
        end = 0
        while len(records) <= MAX_RESULTS and (start := _NOT_SPACE.search(text, end)):
            value, end = parse_json_at(text, start.start(), name)
            records += value if isinstance(value, list) else [value]
    if len(records) > MAX_RESULTS:
        raise InputError(f"{name} holds more than the limit of {MAX_RESULTS:,} results.")
    return records


def _vllm(record: dict[str, object]) -> BenchmarkResult:
    unpaced = record.get("request_rate") in ("inf", math.inf)
    run = formats.VllmRun.model_validate(record | {"request_rate": None} if unpaced else record)
    failed = run.failed
    if failed is None and run.num_prompts is not None:
        failed = run.num_prompts - run.completed
        if failed < 0:
            raise ValueError("completed is more than num_prompts")
    # With no limit and no pacing, every request is sent at once.
    at_once = run.completed + (failed or 0) if unpaced else None
    # Percentiles that were not asked for can still be had from the single requests.
    point = summarize(_timings(run), run.duration or 1) | {
        "load_generator": VLLM_BENCH,
        "completed_requests": run.completed,
        "failed_requests": failed,
        "duration_s": run.duration,
        "concurrency": run.max_concurrency or at_once,
        "request_rate_per_s": run.request_rate,
    }
    if run.completed:
        totals = formats.VllmTotals.model_validate(record)
        point["output_tokens_per_s"] = totals.output_throughput
        point["input_tokens"] = totals.total_input_tokens / run.completed
        point["output_tokens"] = totals.total_output_tokens / run.completed
        for metric in METRICS:
            names = {f"{theirs}_{metric}_ms": ours for theirs, ours in _STATISTICS.items()}
            # vLLM writes 0 for a latency of which it has no sample.
            found = formats.NUMBERS.validate_python({k: record[k] for k in names if record.get(k)})
            point |= latency_figures(metric, {names[key]: ms for key, ms in found.items()})
    left_out = _unknown(record, formats.VLLM_UNUSED, formats.VllmRun, formats.VllmTotals)
    return BenchmarkResult(_text(record.get("model_id")), point, _labels(record), left_out=left_out)


def _throughput(record: dict[str, object]) -> BenchmarkResult:
    """Every request is given to the engine at once, and none is timed by itself."""
    run = formats.VllmThroughput.model_validate(record)
    duration_s = run.elapsed_time
    inputs, outputs = run.total_input_tokens, run.total_output_tokens
    if duration_s is None and inputs and outputs and run.tokens_per_second:
        duration_s = (inputs + outputs) / run.tokens_per_second
    # Where no line states the count, the rate gives it, as nearly as its two decimals allow.
    count = (
        run.num_requests or run.num_prompts or round(run.requests_per_second * (duration_s or 0))
    )
    if not 0 < count < 2**31:
        raise ValueError(
            "it does not say how many requests ran. Include the lines above and below the result"
        )
    point: LoadFigures = {
        "load_generator": VLLM_THROUGHPUT,
        "completed_requests": count,
        "concurrency": count,
        "duration_s": duration_s,
        "output_tokens_per_s": run.output_throughput,
    }
    if inputs and outputs:
        point |= {"input_tokens": inputs / count, "output_tokens": outputs / count}
    elif duration_s is None and run.requests_per_second:
        point["duration_s"] = count / run.requests_per_second
    model = _text(record.get("model_id"))
    left_out = _unknown(record, formats.VLLM_UNUSED, formats.VllmThroughput, formats.VllmRun)
    return BenchmarkResult(model, point, _labels(record), run.tokens_per_second, left_out)


def _timings(run: formats.VllmRun) -> list[Timing]:
    if not (run.input_lens and run.output_lens and run.ttfts and run.itls):
        return []
    errors = run.errors or [None] * len(run.ttfts)
    if (
        len({len(run.input_lens), len(run.output_lens), len(run.ttfts), len(run.itls), len(errors)})
        > 1
    ):
        raise ValueError("its lists of single requests differ in length")
    requests = zip(run.input_lens, run.output_lens, run.ttfts, run.itls, errors, strict=True)
    return [
        Timing(inputs, outputs, ttft_s, gaps_s, None if outputs else _text(error) or "no output")
        for inputs, outputs, ttft_s, gaps_s, error in requests
    ]


def _guidellm(record: dict[str, object]) -> list[BenchmarkResult]:
    report = formats.GuidellmReport.model_validate(record)
    return [_guidellm_run(run, _labels(report.labels or {})) for run in report.benchmarks]


def _guidellm_run(record: dict[str, object], labels: dict[str, str]) -> BenchmarkResult:
    run = formats.GuidellmRun.model_validate(record)
    point: LoadFigures = {
        "load_generator": "guidellm",
        "completed_requests": run.successful,
        "failed_requests": run.errored,
        "duration_s": run.duration,
        "concurrency": 1 if run.strategy.type_ == "synchronous" else run.strategy.streams or None,
        "request_rate_per_s": run.strategy.rate or None,
    }
    if run.successful:
        totals = formats.GuidellmTotals.model_validate(record)
        point["input_tokens"] = totals.input_tokens
        point["output_tokens"] = totals.output_tokens
        point["output_tokens_per_s"] = totals.output_tokens_per_s
        for metric, latency in (("ttft", totals.ttft), ("tpot", totals.tpot)):
            point |= latency_figures(metric, {name: ms for name, ms in latency if ms})
    return BenchmarkResult(_text(run.model), point, labels)


def _aiperf(record: dict[str, object]) -> BenchmarkResult:
    run = formats.AiperfRun.model_validate(record)
    if run.was_cancelled or run.is_complete is False:
        raise ValueError("aiperf marks the run as cancelled or incomplete")
    failed = run.error_request_count.avg if run.error_request_count else 0
    if not 1 <= run.request_count.avg + failed < 2**31:
        raise ValueError("its request_count is no number of requests")
    loads = [each for each in [*run.phases, run.loadgen] if each and not each.exclude_from_results]
    load = loads[0] if len(loads) == 1 else formats.AiperfLoad()
    point: LoadFigures = {
        "load_generator": "aiperf",
        "completed_requests": round(run.request_count.avg),
        "failed_requests": round(failed),
        "duration_s": run.benchmark_duration.avg if run.benchmark_duration else None,
        "concurrency": load.concurrency or None,
        "request_rate_per_s": load.rate or None,
        "input_tokens": run.input_sequence_length.avg,
        "output_tokens": run.output_sequence_length.avg,
        "output_tokens_per_s": run.output_token_throughput.avg,
    }
    latencies = (run.time_to_first_token, run.inter_token_latency, run.inter_chunk_latency)
    for metric, latency in zip(("ttft", "tpot", "itl"), latencies, strict=True):
        figures = latency.model_dump(exclude={"unit"}) if latency else {}
        point |= latency_figures(metric, {name: ms for name, ms in figures.items() if ms})
    names = [each.get("name") if isinstance(each, dict) else each for each in run.models]
    model = _text(names[0]) if len(names) == 1 else None
    left_out = _unknown(record, formats.AIPERF_UNUSED, formats.AiperfRun)
    return BenchmarkResult(model, point, _labels(record), left_out=left_out)


def _labels(record: dict[str, object]) -> dict[str, str]:
    given = {key.lower().replace("-", "_"): _text(value) for key, value in record.items()}
    return {
        ours: text for ours, keys in _LABELS.items() for key in keys if (text := given.get(key))
    }


def _text(value: object) -> str | None:
    return str(value).strip() or None if isinstance(value, str | int) else None
