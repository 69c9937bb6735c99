"""What a set of timed points shows. The first variant is the baseline.

Points are grouped, and notes name them, by their label: the column `variant`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import cast

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.words import listed
from workbench.performance.analysis.latency_fit import Line, break_even, fit_line
from workbench.performance.break_even import CAPACITY_NOTE, EAGER_NOTE, BreakEven, Tradeoff
from workbench.performance.points import (
    LoadColumns,
    LoadSummary,
    MainFigures,
    Predicted,
    TimedPoint,
    figure_of,
    timed_variant,
)
from workbench.performance.traffic_shape import shape_words

FIGURES = ("output_tokens_per_s", "ttft_p50_ms", "tpot_p50_ms", "itl_p50_ms")
_LOAD = ("sweep", "input_tokens", "output_tokens", "concurrency", "request_rate_per_s")
_ONLY_MEDIANS = ("prefix_hit_share", *Predicted.__annotations__)
# vLLM stops admitting requests just short of a full pool.
_FULL_CACHE = 0.95
_BUSY_CLIENT = 0.8
_STRAY_HITS = 0.02


def variants_of(points: Iterable[TimedPoint | LoadSummary]) -> list[str]:
    return list(dict.fromkeys(point["variant"] for point in points))


def decode_ms(point: MainFigures) -> float:
    """The median gap between tokens. guidellm keeps only each request's mean gap; 0 is unknown."""
    return point.get("itl_p50_ms") or point.get("tpot_p50_ms") or 0.0


def context_tokens(point: LoadColumns) -> float:
    """The context at the middle of the output, where the median gap falls."""
    input_tokens, output_tokens = _lengths(point)
    return input_tokens + output_tokens / 2


def single_requests(points: Iterable[TimedPoint]) -> list[TimedPoint]:
    """The points that belong on a line of latency against context."""
    return [
        point
        for point in points
        if point["concurrency"] == 1
        and decode_ms(point)
        and not point["sweep"].startswith(("prefix", "traffic"))
    ]


def merge_repeats(points: Iterable[TimedPoint]) -> list[LoadSummary]:
    """One row for each variant and load: medians, with the lowest and highest repeat."""
    groups = defaultdict(list)
    for point in points:
        if point["completed_requests"]:
            pace = point["concurrency"], point["request_rate_per_s"]
            load = point["sweep"], *(round(n) if n else None for n in _lengths(point)), *pace
            groups[point["variant"], point["origin"], point.get("traffic_json"), *load].append(
                point
            )
    rows = []
    for key, repeats in groups.items():
        row: dict[str, object] = dict(
            zip(("variant", "origin", "traffic_json", *_LOAD), key, strict=True)
        )
        for name in _ONLY_MEDIANS:
            known = [value for point in repeats if (value := figure_of(point, name)) is not None]
            row[name] = median(known) if known else None
        row["repeats"] = len(repeats)
        for name in FIGURES:
            values = [value for point in repeats if (value := figure_of(point, name))]
            row[name] = median(values) if values else None
            row[f"{name}_range"] = (min(values), max(values)) if len(values) > 1 else None
        rows.append(cast(LoadSummary, row))
    return rows


def same_load(first: LoadColumns, second: LoadColumns, tolerance: float = 0.05) -> bool:
    one, other = (each.get("request_rate_per_s") or 0 for each in (first, second))
    shape = first.get("traffic_json")
    return (
        (shape == second.get("traffic_json") if shape else same_lengths(first, second, tolerance))
        and first.get("concurrency") == second.get("concurrency")
        and math.isclose(one, other, rel_tol=tolerance)
    )


def same_lengths(first: LoadColumns, second: LoadColumns, tolerance: float = 0.05) -> bool:
    """Lengths that are unknown are not known to be the same, and nor are the means of traffic."""
    if first.get("traffic_json") or second.get("traffic_json"):
        return False
    pairs = zip(_lengths(first), _lengths(second), strict=True)
    return all(one and math.isclose(one, other, rel_tol=tolerance) for one, other in pairs)


def _lengths(point: LoadColumns) -> tuple[float, float]:
    """0 is unknown: every request failed, or the file does not say."""
    return point["input_tokens"] or 0, point["output_tokens"] or 0


def load_note(point: LoadColumns) -> Note:
    return notes.info(
        "timed_load",
        _say_load,
        input_tokens=point["input_tokens"],
        concurrency=point["concurrency"],
        rate_per_s=point.get("request_rate_per_s"),
        shape=point.get("traffic_json"),
    )


def fit_lines(points: list[TimedPoint]) -> dict[str, Line]:
    lines = {}
    for label in variants_of(points):
        own = single_requests(_own(points, label))
        starts = [hash((point["run_id"], point["start_index"])) for point in own]
        line = fit_line([*map(context_tokens, own)], [*map(decode_ms, own)], starts)
        if line:
            lines[label] = line
    return lines


def break_evens(points: list[TimedPoint]) -> dict[str, BreakEven]:
    lines = fit_lines(points)
    baseline = lines.pop(points[0]["variant"], None) if points else None
    found = {name: break_even(baseline, line) for name, line in lines.items() if baseline}
    return {name: each for name, each in found.items() if each}


def findings(points: list[TimedPoint]) -> list[Note]:
    """The answers, the most useful first."""
    if not points:
        return []
    rows, baseline = merge_repeats(points), points[0]["variant"]
    found = [each.note(name, baseline) for name, each in break_evens(points).items()]
    for label in variants_of(rows):
        if label != baseline:
            found += _against_baseline(rows, label, baseline)
            found += _what_the_cache_buys(_own(points, label), _own(points, baseline))
    found += _hit_shares(rows)
    for label in variants_of(rows):
        found += _best_load(rows, label) + _prefix_cache(_own(points, label))
    found += [
        notes.info(
            "timed_line",
            "{variant} decodes in {intercept_ms:.2f} ms, and {ms_per_1000_tokens:+.3g} ms for "
            "every 1,000 tokens of context.",
            variant=name,
            intercept_ms=line.intercept_ms,
            ms_per_1000_tokens=1000 * line.slope_ms_per_token,
        )
        for name, line in fit_lines(points).items()
    ]
    return found + [_capacity(_own(points, label)) for label in variants_of(points)]


def cautions(points: list[TimedPoint]) -> list[Note]:
    """Reasons to doubt the figures."""
    found = [EAGER_NOTE] * any(point.get("enforce_eager") for point in points)
    for label in variants_of(points):
        own = _own(points, label)
        if failed := sum(point["failed_requests"] or 0 for point in own):
            error = next((point["first_error"] for point in own if point["first_error"]), None)
            found.append(
                notes.warning(
                    "timed_failures", _say_failures, variant=label, count=failed, error=error
                )
            )
    unshared = [
        point
        for point in points
        if point["sweep"] != "prefix_hit" and not point.get("traffic_json")
    ]
    if (hits := _peak(unshared, "prefix_hit_share") or 0) > _STRAY_HITS:
        found.append(
            notes.warning(
                "timed_stray_hits",
                "Up to {share:.0%} of prompt tokens hit the prefix cache in loads that should have "
                "none. Other clients may have been using the server.",
                share=hits,
            )
        )
    if (_peak(points, "client_cpu_share") or 0) > _BUSY_CLIENT:
        found.append(
            notes.warning(
                "timed_busy_client",
                "The built-in load generator was nearly out of CPU, so it may have limited the "
                "load. Install vLLM on the client to use `vllm bench serve`.",
            )
        )
    starts = {(point["run_id"], point["start_index"]) for point in points}
    if break_evens(points) and len(starts) < 2 * len(variants_of(points)):
        found.append(
            notes.warning(
                "timed_one_start",
                "The interval (95%) leaves out how one start of a server differs from the next, "
                "and a machine that drifts meanwhile. Measure across several starts to include "
                "both.",
            )
        )
    return found


def _against_baseline(rows: list[LoadSummary], label: str, baseline: str) -> list[Note]:
    """At each concurrency, and at the longest context."""
    pairs = {
        (row["concurrency"], row["request_rate_per_s"], row["traffic_json"]): (base, row)
        for row in sorted(rows, key=context_tokens)
        for base in rows
        if (base["variant"], row["variant"]) == (baseline, label)
        and same_load(base, row)
        and not any(each["sweep"].startswith("prefix") for each in (base, row))
    }
    found = []
    for base, row in pairs.values():
        values = [base["ttft_p50_ms"] or 0, row["ttft_p50_ms"] or 0, *map(decode_ms, (base, row))]
        if all(values) and base["output_tokens_per_s"] and row["output_tokens_per_s"]:
            change = row["output_tokens_per_s"] / base["output_tokens_per_s"] - 1
            found.append(
                notes.info(
                    "timed_change",
                    "At {load}, {tradeoff:continued} Throughput {change:+.1%}{spread}.",
                    load=load_note(row),
                    tradeoff=Tradeoff(*values).note(label),
                    change=change,
                    spread=_spread(base, row, change),
                )
            )
    return found


def _spread(base: LoadSummary, row: LoadSummary, change: float) -> Note:
    if row["request_rate_per_s"]:
        return notes.info(
            "timed_spread.paced", ", though the request rate sets it unless the server falls behind"
        )
    before, after = base["output_tokens_per_s_range"], row["output_tokens_per_s_range"]
    if not (before and after):
        return notes.info("timed_spread.unknown", " (one run each, so the spread is unknown)")
    spread = max(high / low - 1 for low, high in (before, after))
    if abs(change) <= spread:
        return notes.info(
            "timed_spread.within", " (within the spread of {spread:.1%})", spread=spread
        )
    return notes.info("timed_spread.beyond", " (with a spread of {spread:.1%})", spread=spread)


def _hit_shares(rows: list[LoadSummary]) -> list[Note]:
    """A sentence for each load of traffic, with every variant's share."""
    shares = defaultdict(list)
    for row in rows:
        if row["traffic_json"]:
            own = row["variant"], row["prefix_hit_share"], row["predicted_hit_share"]
            shares[load_note(row)].append(own)
    return [
        notes.info("timed_hit_share", _say_hit_shares, load=load, shares=tuple(each))
        for load, each in shares.items()
    ]


def _best_load(rows: list[LoadSummary], label: str) -> list[Note]:
    own = [row for row in rows if row["variant"] == label and row["output_tokens_per_s"]]
    if not own:
        return []
    row = max(own, key=lambda row: row["output_tokens_per_s"] or 0)
    rate = row["output_tokens_per_s"]
    return [
        notes.info(
            "timed_best",
            "{variant} reaches {tokens_per_s:,.1f} output tokens a second, at {load}.",
            variant=label,
            tokens_per_s=rate,
            load=load_note(row),
        )
    ]


def _what_the_cache_buys(own: list[TimedPoint], baseline: list[TimedPoint]) -> list[Note]:
    is_fp8 = timed_variant(own[0]).kv_dtype.name.startswith("fp8")
    if not is_fp8 or timed_variant(baseline[0]).kv_quantized:
        return []
    before, after = _peak(baseline, "kv_pool_tokens"), _peak(own, "kv_pool_tokens")
    gain = after / before if before and after else None
    return [
        notes.info(
            "timed_cache_gain",
            _say_cache_gain,
            variant=own[0]["variant"],
            gain=gain,
            why=CAPACITY_NOTE,
        )
    ]


def _prefix_cache(own: list[TimedPoint]) -> list[Note]:
    miss, hit = (
        [point for point in own if point["sweep"] == sweep and point["ttft_p50_ms"]]
        for sweep in ("prefix_miss", "prefix_hit")
    )
    if not (miss and hit):
        return []
    miss_ms, hit_ms = (median(point["ttft_p50_ms"] or 0 for point in each) for each in (miss, hit))
    return [
        notes.info(
            "timed_prefix",
            _say_prefix,
            variant=hit[0]["variant"],
            tokens=hit[0]["input_tokens"],
            hit_ms=hit_ms,
            miss_ms=miss_ms,
            share=_peak(hit, "prefix_hit_share"),
        )
    ]


def _capacity(own: list[TimedPoint]) -> Note:
    label = own[0]["variant"]
    limited = [
        point
        for point in own
        if point["preemptions"]
        or ((point["peak_cache_use"] or 0) >= _FULL_CACHE and point["peak_waiting_requests"])
    ]
    if limited:
        return notes.info(
            "timed_capacity.limited",
            "Cache capacity limited {variant} at {load}: requests waited for room, and "
            "{preempted:,} were preempted.",
            variant=label,
            load=load_note(limited[0]),
            preempted=sum(point["preemptions"] or 0 for point in limited),
        )
    peak = _peak(own, "peak_cache_use")
    if peak is None:
        return notes.info(
            "timed_capacity.unknown",
            "Whether cache capacity limited {variant} is unknown: its use was not recorded.",
            variant=label,
        )
    if any(
        point["peak_waiting_requests"] and (point["peak_cache_use"] or 0) > 0.5 for point in own
    ):
        # With long requests, the next one may not fit although the pool is far from full.
        return notes.info(
            "timed_capacity.maybe",
            "Cache capacity may have limited {variant}: requests waited while up to {peak:.0%} of "
            "the pool was in use, though none was preempted.",
            variant=label,
            peak=peak,
        )
    if any(point.get("traffic_json") for point in own):
        return notes.info(
            "timed_capacity.running",
            "Running requests took at most {peak:.1%} of the pool of {variant}. The hit share "
            "shows whether it also kept their text between turns.",
            variant=label,
            peak=peak,
        )
    return notes.info(
        "timed_capacity.ample",
        "Cache capacity did not limit {variant}: at most {peak:.1%} of the pool was in use.",
        variant=label,
        peak=peak,
    )


def _own(points: list[TimedPoint], label: str) -> list[TimedPoint]:
    return [point for point in points if point["variant"] == label]


def _peak(points: list[TimedPoint], name: str) -> float | None:
    values = (figure_of(point, name) for point in points)
    return max((value for value in values if value is not None), default=None)


def _say_load(
    input_tokens: float | None, concurrency: int | None, rate_per_s: float | None, shape: str | None
) -> str:
    pace = f"concurrency {concurrency}" if concurrency else "no set concurrency"
    if rate_per_s:
        pace = f"a request rate of {rate_per_s:.3g} a second"
    length = f"{input_tokens:,.0f} tokens in" if input_tokens else "prompts of unknown length"
    return f"{shape_words(shape) if shape else length} and {pace}"


def _say_hit_shares(load: Note, shares: tuple[tuple[str, float | None, float | None], ...]) -> str:
    each = (
        f"{'an unreported share' if timed is None else f'{timed:.0%}'} with {variant}"
        + ("" if predicted is None else f" (predicted: {predicted:.0%})")
        for variant, timed, predicted in shares
    )
    return f"At {load}, prompt tokens found in the cache: {listed(each)}."


def _say_failures(variant: str, count: int, error: str | None) -> str:
    first = f" The first: {error}" if error else ""
    return f"{variant}: {count:,} failed requests are not in the timings.{first}"


def _say_cache_gain(variant: str, gain: float | None, why: Note) -> str:
    here = f" ({gain:.1f} times the tokens here)" if gain else ""
    return f"The FP8 cache of {variant} buys capacity{here}. {why}"


def _say_prefix(
    variant: str, tokens: float, hit_ms: float, miss_ms: float, share: float | None
) -> str:
    seen = f"{share:.0%} of its tokens hit" if share else "no hit was reported: is caching off?"
    return (
        f"{variant}: a repeated prompt of {tokens:,.0f} tokens gets its first token in "
        f"{hit_ms:,.0f} ms, against {miss_ms:,.0f} ms for a new one ({seen})."
    )
