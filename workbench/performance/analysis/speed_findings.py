"""What a set of speed points shows.

A point is a row of `speed_points` with its run's `variant`, `origin` and `enforce_eager`. The first
variant is the baseline. A missing figure is None.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from workbench.performance.analysis.latency import Point
from workbench.performance.analysis.latency_fit import Line, break_even, fit_line
from workbench.performance.break_even import CAPACITY_ADVICE, EAGER_ADVICE, BreakEven, Tradeoff

FIGURES = ("output_tokens_per_s", "ttft_p50_ms", "tpot_p50_ms", "itl_p50_ms")
_LOAD = ("sweep", "input_tokens", "output_tokens", "concurrency", "request_rate_per_s")
# vLLM stops admitting requests just short of a full pool.
_FULL_CACHE = 0.95
_BUSY_CLIENT = 0.8
_STRAY_HITS = 0.02


def variants_of(points: Iterable[Point]) -> list[str]:
    return list(dict.fromkeys(point["variant"] for point in points))


def decode_ms(point: Point) -> float:
    """The median gap between tokens. guidellm keeps only each request's mean gap; 0 is unknown."""
    return point.get("itl_p50_ms") or point.get("tpot_p50_ms") or 0.0


def context_tokens(point: Point) -> float:
    """The context at the middle of the output, where the median gap falls."""
    return float(point["input_tokens"] + point["output_tokens"] / 2)


def single_requests(points: Iterable[Point]) -> list[Point]:
    """The points that belong on a line of latency against context."""
    return [
        point
        for point in points
        if point["concurrency"] == 1
        and decode_ms(point)
        and not point["sweep"].startswith("prefix")
    ]


def merge_repeats(points: Iterable[Point]) -> list[Point]:
    """One row for each variant and load: medians, with the lowest and highest repeat."""
    groups = defaultdict(list)
    for point in points:
        if point["completed_requests"]:
            load = [round(point[key]) if "tokens" in key else point[key] for key in _LOAD]
            groups[point["variant"], point["origin"], *load].append(point)
    rows = []
    for key, repeats in groups.items():
        row: Point = dict(zip(("variant", "origin", *_LOAD), key, strict=True))
        row["repeats"] = len(repeats)
        for name in FIGURES:
            values = [point[name] for point in repeats if point.get(name)]
            row[name] = median(values) if values else None
            row[f"{name}_range"] = (min(values), max(values)) if len(values) > 1 else None
        rows.append(row)
    return rows


def same_load(first: Point, second: Point, tolerance: float = 0.05) -> bool:
    return all(
        first.get(key) == second.get(key) for key in ("concurrency", "request_rate_per_s")
    ) and all(
        math.isclose(first[key], second[key], rel_tol=tolerance)
        for key in ("input_tokens", "output_tokens")
    )


def fit_lines(points: list[Point]) -> dict[str, Line]:
    lines = {}
    for variant in variants_of(points):
        own = single_requests(point for point in points if point["variant"] == variant)
        starts = [hash((point["run_id"], point["start_index"])) for point in own]
        line = fit_line([*map(context_tokens, own)], [*map(decode_ms, own)], starts)
        if line:
            lines[variant] = line
    return lines


def break_evens(points: list[Point]) -> dict[str, BreakEven]:
    lines = fit_lines(points)
    baseline = lines.pop(points[0]["variant"], None) if points else None
    found = {name: break_even(baseline, line) for name, line in lines.items() if baseline}
    return {name: each for name, each in found.items() if each}


def findings(points: list[Point]) -> list[str]:
    """The answers, in sentences."""
    if not points:
        return []
    rows, baseline = merge_repeats(points), points[0]["variant"]
    sentences = [each.describe(name, baseline) for name, each in break_evens(points).items()]
    for variant in variants_of(rows):
        if variant != baseline:
            sentences += _against_baseline(rows, variant, baseline)
            sentences += _what_the_cache_buys(points, variant, baseline)
    for variant in variants_of(rows):
        sentences += _best_load(rows, variant) + _prefix_cache(points, variant)
    sentences += [
        f"{name} decodes in {line.intercept_ms:.2f} ms, and {1000 * line.slope_ms_per_token:+.3g} "
        "ms for every 1,000 tokens of context."
        for name, line in fit_lines(points).items()
    ]
    return sentences + [_capacity(points, variant) for variant in variants_of(points)]


def cautions(points: list[Point]) -> list[str]:
    """Reasons to doubt the figures."""
    sentences = [EAGER_ADVICE] if any(point.get("enforce_eager") for point in points) else []
    for variant in variants_of(points):
        own = [point for point in points if point["variant"] == variant]
        if failed := sum(point["failed_requests"] or 0 for point in own):
            error = next((f" The first: {p['first_error']}" for p in own if p["first_error"]), "")
            sentences.append(
                f"{variant}: {failed:,} failed requests are not in the timings.{error}"
            )
    unshared = [point for point in points if point["sweep"] != "prefix_hit"]
    if (hits := _peak(unshared, "prefix_hit_share") or 0) > _STRAY_HITS:
        sentences.append(
            f"Up to {hits:.0%} of prompt tokens hit the prefix cache in loads that should have "
            "none. Other clients may have been using the server."
        )
    if (_peak(points, "client_cpu_share") or 0) > _BUSY_CLIENT:
        sentences.append(
            "The built-in load generator was nearly out of CPU, so it may have limited the load. "
            "Install vLLM on the client to use `vllm bench serve`."
        )
    starts = {(point["run_id"], point["start_index"]) for point in points}
    if break_evens(points) and len(starts) < 2 * len(variants_of(points)):
        sentences.append(
            "The interval (95%) leaves out how one start of a server differs from the next, "
            "and a machine that drifts meanwhile. Measure across several starts to include both."
        )
    return sentences


def _against_baseline(rows: list[Point], variant: str, baseline: str) -> list[str]:
    """At each concurrency, and at the longest context."""
    pairs = {
        (row["concurrency"], row["request_rate_per_s"]): (base, row)
        for row in sorted(rows, key=context_tokens)
        for base in rows
        if (base["variant"], row["variant"]) == (baseline, variant)
        and same_load(base, row)
        and not any(each["sweep"].startswith("prefix") for each in (base, row))
    }
    sentences = []
    for base, row in pairs.values():
        values = [base["ttft_p50_ms"], row["ttft_p50_ms"], decode_ms(base), decode_ms(row)]
        if all(values) and base["output_tokens_per_s"] and row["output_tokens_per_s"]:
            change = row["output_tokens_per_s"] / base["output_tokens_per_s"] - 1
            sentences.append(
                f"At {load_words(row)}, {Tradeoff(*values).describe(variant)} Throughput "
                f"{change:+.1%}{_spread_words(base, row, change)}."
            )
    return sentences


def _best_load(rows: list[Point], variant: str) -> list[str]:
    own = [row for row in rows if row["variant"] == variant and row["output_tokens_per_s"]]
    if not own:
        return []
    row = max(own, key=lambda row: row["output_tokens_per_s"])
    rate = row["output_tokens_per_s"]
    return [f"{variant} reaches {rate:,.1f} output tokens a second, at {load_words(row)}."]


def _what_the_cache_buys(points: list[Point], variant: str, baseline: str) -> list[str]:
    if "/fp8" not in variant or "/fp8" in baseline:
        return []
    before, after = (
        _peak([point for point in points if point["variant"] == name], "kv_pool_tokens")
        for name in (baseline, variant)
    )
    gain = f" ({after / before:.1f} times the tokens here)" if before and after else ""
    return [f"The FP8 cache of {variant} buys capacity{gain}. {CAPACITY_ADVICE}"]


def load_words(point: Point) -> str:
    pace = f"concurrency {point['concurrency']}" if point["concurrency"] else "no set concurrency"
    if point.get("request_rate_per_s"):
        pace = f"a request rate of {point['request_rate_per_s']:.3g} a second"
    return f"{point['input_tokens']:,.0f} tokens in and {pace}"


def _spread_words(base: Point, row: Point, change: float) -> str:
    if row["request_rate_per_s"]:
        return ", though the request rate sets it unless the server falls behind"
    ranges = [each["output_tokens_per_s_range"] for each in (base, row)]
    if not all(ranges):
        return " (one run each, so the spread is unknown)"
    spread = max(high / low - 1 for low, high in ranges)
    return f" ({'within the' if abs(change) <= spread else 'with a'} spread of {spread:.1%})"


def _prefix_cache(points: list[Point], variant: str) -> list[str]:
    miss, hit = (
        [p for p in points if (p["variant"], p["sweep"]) == (variant, sweep) and p["ttft_p50_ms"]]
        for sweep in ("prefix_miss", "prefix_hit")
    )
    if not (miss and hit):
        return []
    share = _peak(hit, "prefix_hit_share")
    seen = f"{share:.0%} of its tokens hit" if share else "no hit was reported: is caching off?"
    miss_ms, hit_ms = (median(point["ttft_p50_ms"] for point in each) for each in (miss, hit))
    return [
        f"{variant}: a repeated prompt of {hit[0]['input_tokens']:,.0f} tokens gets its first "
        f"token in {hit_ms:,.0f} ms, against {miss_ms:,.0f} ms for a new one ({seen})."
    ]


def _capacity(points: list[Point], variant: str) -> str:
    own = [point for point in points if point["variant"] == variant]
    limited = [
        point
        for point in own
        if point["preemptions"]
        or ((point["peak_cache_use"] or 0) >= _FULL_CACHE and point["peak_waiting_requests"])
    ]
    if limited:
        return (
            f"Cache capacity limited {variant} at {load_words(limited[0])}: requests waited for "
            f"room, and {sum(point['preemptions'] or 0 for point in limited):,} were preempted."
        )
    peak = _peak(own, "peak_cache_use")
    if peak is None:
        return f"Whether cache capacity limited {variant} is unknown: its use was not recorded."
    if any(
        point["peak_waiting_requests"] and (point["peak_cache_use"] or 0) > 0.5 for point in own
    ):
        # With long requests, the next one may not fit although the pool is far from full.
        return (
            f"Cache capacity may have limited {variant}: requests waited while up to {peak:.0%} "
            "of the pool was in use, though none was preempted."
        )
    return f"Cache capacity did not limit {variant}: at most {peak:.1%} of the pool was in use."


def _peak(points: list[Point], name: str) -> float | None:
    return max((point[name] for point in points if point.get(name) is not None), default=None)
