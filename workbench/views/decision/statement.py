"""What a benchmark must state, for each run. Whatever is not known is marked as a gap."""

from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import pandas as pd

from workbench.core.rows import ListedExperiment, RunRow
from workbench.core.variants import parse_variant
from workbench.performance.analysis.speed_findings import load_note
from workbench.performance.points import TimedPoint, figure_of
from workbench.quality.analysis.results import Results

GAP = "GAP: "
_NOT_RECORDED, _NOT_MEASURED = f"{GAP}not recorded", f"{GAP}not measured"
_TASKS = {"code": "code", "tool_call": "tool calls", "needle": "long-context retrieval"}
_GAP_WORDS = {
    "vLLM version": "the release of vLLM",
    "GPU": "the kind of GPU",
    "Peak GPU memory (GiB)": "GPU memory",
    "KV dtype, as resolved": "the cache dtype that vLLM chose",
}
# Where it is known to have run elsewhere.
_ELSEWHERE_WORDS = {"vLLM version": "a run on vLLM", "GPU": "a run on a GPU"}
_TIMINGS = {
    "ttft_p50_ms": "TTFT p50 (ms)",
    "itl_p50_ms": "Inter-token latency p50 (ms)",
    "itl_p95_ms": "Inter-token latency p95 (ms)",
    "output_tokens_per_s": "Output (tokens/s)",
}


def statement_table(
    info: ListedExperiment, runs: list[RunRow], results: Results | None, points: list[TimedPoint]
) -> pd.DataFrame:
    """A row for each item and a column for each run. A quality experiment has no `points`."""
    loads = list(dict.fromkeys(map(_load, points)))
    columns = {}
    for run in runs:
        own = [point for point in points if point["run_id"] == run["run_id"]]
        repeated = sum(other["variant"] == run["variant"] for other in runs) > 1
        heading = run["variant"] + f" (run {run['position'] + 1})" * repeated
        columns[heading] = (
            _settings(info, run)
            | _lengths(run, results, own)
            | _timings(own, loads)
            | _accuracy(run, results)
        )
    return pd.DataFrame(columns).rename_axis("Item").reset_index()


def stated_rows(statement: pd.DataFrame) -> pd.DataFrame:
    """For reading: a row that is unknown for every run is left to `unmeasured`."""
    kept = statement[~_is_gap(statement)]
    return kept.map(lambda cell: str(cell).removeprefix(GAP))


def unmeasured(statement: pd.DataFrame) -> list[str]:
    """What no run has, in a few words each."""
    gaps = _is_gap(statement)
    stated = statement.loc[~gaps, "Item"]
    timings = tuple(_TIMINGS.values())
    untimed = not any(item.startswith(timings) for item in stated)
    found, tasks = [], []
    for item, cell, *_ in statement[gaps].itertuples(index=False):
        if item.startswith("Accuracy: "):
            tasks.append(item.removeprefix("Accuracy: "))
        elif untimed and item.startswith(timings):
            found.append("speed")
        elif item in _ELSEWHERE_WORDS and cell != _NOT_RECORDED:
            found.append(_ELSEWHERE_WORDS[item])
        else:
            # Without its unit or its load.
            name = item.partition(" (")[0]
            found.append(_GAP_WORDS.get(item) or (name if name[1].isupper() else name.lower()))
    accuracy = [f"accuracy ({', '.join(tasks)})"] if tasks else []
    return [*dict.fromkeys(found), *accuracy]


def _is_gap(statement: pd.DataFrame) -> "pd.Series[bool]":
    return statement.drop(columns="Item").map(lambda cell: str(cell).startswith(GAP)).all(axis=1)


def _settings(info: ListedExperiment, run: RunRow) -> dict[str, str]:
    def stated(value: Any, words: Callable[[Any], str] = str) -> str:
        return _NOT_RECORDED if value is None else words(value)

    def on_vllm(value: Any, words: Callable[[Any], str] = str) -> str:
        return stated(value, words) if info["engine"] == "vllm" else "none: not run on vLLM"

    version, device = stated(run["engine_version"]), stated(info["device"])
    if info["engine"] != "vllm":
        version = f"{GAP}not run on vLLM, but on {run['engine_version'] or info['engine']}"
    if "CPU" in device.upper():
        device = f"{GAP}none; it ran on {device}"
    quantized = parse_variant(run["variant"]).kv_quantized
    return {
        "Origin": run["origin"] + ("" if run["settings_verified"] else ", settings as declared"),
        "vLLM version": version,
        "GPU": device,
        "Attention backend": stated(run["backend"]),
        "Weights dtype": stated(run["weights_dtype"]),
        "KV dtype, as asked for": stated(run["kv_dtype"]),
        "KV dtype, as resolved": stated(run["resolved_kv_dtype"]),
        "Scale source": stated(run["scale_source"]) if quantized else "not used",
        "Prefix caching": on_vllm(run["prefix_caching"], lambda on: "on" if on else "off"),
        "Speculation": on_vllm(run["speculation"]),
        "Maximum length (tokens)": stated(run["max_model_len_tokens"], "{:,.0f}".format),
    }


def _lengths(run: RunRow, results: Results | None, points: list[TimedPoint]) -> dict[str, str]:
    if results:
        prompts = results.prompts["prompt_tokens"].tolist()
        outputs = results.outputs_of(run)["token_ids"].map(len).tolist()
    else:
        prompts, outputs = (_known(points, key) for key in ("input_tokens", "output_tokens"))
    return {"Actual prompt (tokens)": _span(prompts), "Actual output (tokens)": _span(outputs)}


def _timings(points: list[TimedPoint], loads: list[str]) -> dict[str, str]:
    """The median of the repeats of each load."""
    by_load = defaultdict(list)
    for point in points:
        by_load[_load(point)].append(point)
    cells = {}
    for key, label in _TIMINGS.items():
        for load in loads or [""]:
            values = _known(by_load[load], key)
            item = f"{label}, {load}" if load else label
            cells[item] = f"{median(values):,.1f}" if values else _NOT_MEASURED
    peaks = _known(points, "peak_gpu_memory_gib")
    return cells | {"Peak GPU memory (GiB)": f"{max(peaks):.1f}" if peaks else _NOT_MEASURED}


def _accuracy(run: RunRow, results: Results | None) -> dict[str, str]:
    cells = {f"Accuracy: {words}": _NOT_MEASURED for words in _TASKS.values()}
    if results:
        tasks = results.prompts[["prompt_index", "task"]].fillna("expected answers")
        checked = results.outputs_of(run).dropna(subset="correct").merge(tasks, on="prompt_index")
        for task, rows in checked.groupby("task"):
            score = f"{rows['correct'].sum()} of {len(rows)} right"
            cells[f"Accuracy: {_TASKS.get(str(task), str(task))}"] = score
    return cells


def _load(point: TimedPoint) -> str:
    if not point["completed_requests"]:
        return f"a load that failed at concurrency {point['concurrency']}"
    prefix = {"prefix_hit": ", prefix hit", "prefix_miss": ", prefix miss"}.get(point["sweep"], "")
    out = f", {point['output_tokens']:,.0f} out" if point["output_tokens"] else ""
    return f"{load_note(point)}{out}{prefix}"


def _known(points: list[TimedPoint], key: str) -> list[float]:
    return [value for point in points if (value := figure_of(point, key)) is not None]


def _span(values: list[float]) -> str:
    if not values:
        return _NOT_RECORDED
    low, high = round(min(values)), round(max(values))
    return f"{low:,}" if low == high else f"{low:,} to {high:,}, median {median(values):,.0f}"
