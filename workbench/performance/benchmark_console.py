"""What `vllm bench serve` and `vllm bench throughput` print, under the keys of their JSON.

The labels are those of vllm/benchmarks/serve.py and throughput.py in 0.35.
"""

import re
from collections.abc import Iterator

from workbench.core.errors import InputError

Record = dict[str, object]

_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B)")
_HEADING = "Serving Benchmark Result"
_KEYS = {
    "successful requests": "completed",
    "failed requests": "failed",
    "maximum request concurrency": "max_concurrency",
    "request rate configured (rps)": "request_rate",
    "traffic request rate": "request_rate",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "output token throughput (tok/s)": "output_throughput",
    "total num prompt tokens": "total_input_tokens",
    "total num output tokens": "total_output_tokens",
} | {
    f"{statistic} {metric} (ms)": f"{statistic}_{metric}_ms"
    for statistic in ("mean", "median", "p50", "p95", "p99")
    for metric in ("ttft", "tpot", "itl")
}
# A label may follow any prefix of a log. "Peak output token throughput" is another figure.
_FIGURE = re.compile(rf"(?<!peak )({'|'.join(map(re.escape, _KEYS))}) ?:\s*([^\s|]*)")
_OTHER_FIGURE = re.compile(r"^(?:.{0,200}[|\]] )?([A-Z][\w ()/%-]{2,60}): -?([\d.,]+)$")
_THROUGHPUT = re.compile(
    r"Throughput: ([\d.]+) requests/s, ([\d.]+) (?:total )?tokens/s(?:, ([\d.]+) output tokens/s)?"
)
_PROGRESS = re.compile(r"Processed prompts: 100%[^/]{0,200}?\b(\d{1,9})/\1\b")
_ARGUMENT = re.compile(r"[( ](\w{1,40})=('[^']*'|[\w.+-]+)")
_METADATA = re.compile(r"\bmetadata=\[([^\]]{0,2000})\]")
_CLIENT_ARGUMENTS = ("model", "num_prompts", "max_concurrency", "request_rate")
# `throughput` starts the engine itself, so its arguments say how the model ran.
_ENGINE_ARGUMENTS = ("quantization", "kv_cache_dtype", "enforce_eager")


def is_console_text(text: str) -> bool:
    counted = "Successful requests:" in text and "Benchmark duration" in text
    return counted or _HEADING in text or bool(_THROUGHPUT.search(text))


def console_records(text: str, name: str) -> Iterator[Record]:
    """Settings that are printed before a result belong to it, and to no later one."""
    before: Record = {}
    result: Record | None = None
    for number, raw in enumerate(text.split("\n"), 1):
        line = " ".join(_COLOUR.sub("", raw).split())
        figure = _FIGURE.search(line.lower())
        label = figure[1] if figure else ""
        throughput = _THROUGHPUT.search(line)
        if _is_side_by_side(line, figure):
            raise InputError(
                f"{name} line {number} has the figures of several results side by side. Import "
                "each by itself, so that it gets its own GPU and dtypes."
            )
        announces = "Namespace(" in line or label == "traffic request rate"
        again = label == "successful requests" and (result is None or "completed" in result)
        begins = _HEADING in line or again or throughput
        if result is not None and (announces or begins or "=" * 40 in line):
            yield result
            result = None
        if begins:
            result, before = before, {}
        if throughput and result is not None:
            rates = ("requests_per_second", "tokens_per_second", "output_throughput")
            result |= dict(zip(rates, throughput.groups(), strict=True))
        elif "Namespace(" in line and "num_prompts=" in line:
            before = _arguments(line)
        elif progress := _PROGRESS.search(line):
            before["num_requests"] = progress[1]
        elif figure:
            target = before if result is None else result
            target[_KEYS[label]] = _number(figure[2])
        elif result is not None and "completed" in result and (other := _OTHER_FIGURE.search(line)):
            result[other[1].strip()] = other[2]
    if result is not None:
        yield result


def _is_side_by_side(line: str, figure: re.Match[str] | None) -> bool:
    if line.count(_HEADING) > 1 or len(_THROUGHPUT.findall(line)) > 1:
        return True
    if not figure:
        return False
    # Two whole results, or one label with a column for each.
    before, rest = line[: figure.start()], line[figure.end() :].lower()
    has_column = re.match(r"[\s|/]*(?:->|→|vs\.?)?\s*[\d.,]*\d(?:\s|\||$)", rest)
    return bool(has_column or _FIGURE.search(rest) or re.search(r"\): [\d.]+ |---- $", before))


def _number(text: str) -> str | None:
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+|\d{1,3}(,\d{3})+", text):
        return text.replace(",", "")
    return None if text in ("none", "nan") else text


def _arguments(line: str) -> Record:
    # Reversed, so that an argument wins over a nested one of its name further on.
    given = {key: value.strip("'") for key, value in reversed(_ARGUMENT.findall(line))}
    found: Record = {
        "model_id" if key == "model" else key: given[key]
        for key in (*_CLIENT_ARGUMENTS, *_ENGINE_ARGUMENTS)
        if given.get(key, "None") != "None"
    }
    if given.get("ramp_up_strategy", "None") != "None" or given.get("self_timed") == "True":
        found.pop("request_rate", None)
    if "kv_cache_dtype" in found:
        sizes = [given.get(f"{kind}_parallel_size", "1") for kind in ("tensor", "pipeline")]
        if "tensor_parallel_size" in given and all(re.fullmatch(r"\d{1,4}", n) for n in sizes):
            found["gpu_count"] = int(sizes[0]) * int(sizes[1])
    if metadata := _METADATA.search(line):
        found = dict(re.findall(r"'([\w-]+)=([^']*)'", metadata[1])) | found
    return found
