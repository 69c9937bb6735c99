"""Speed charts. Each takes what there is of predicted, stored and published figures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import plotly.graph_objects as go

from workbench.core.load import MAX_CONCURRENCY
from workbench.core.words import name_in_words
from workbench.performance.analysis import speed_findings
from workbench.performance.analysis.matching import columns_of, in_flight
from workbench.performance.analysis.speed_findings import (
    context_tokens,
    decode_ms,
    merge_repeats,
    same_lengths,
)
from workbench.performance.points import LoadSummary, TimedPoint, figure_of, range_of
from workbench.performance.predict.comparison import SpeedComparison
from workbench.performance.published import PublishedLine, PublishedPoint
from workbench.views import theme
from workbench.views.performance.overlay import Series, break_even_marks, overlay

# The name in a prediction or a published point: the stored column, and the axis title.
LOAD_FIGURES = {
    "output_tokens_per_s": ("output_tokens_per_s", "Throughput (output tokens/s)"),
    "ttft_ms": ("ttft_p50_ms", "Time to first token (ms)"),
    "tpot_ms": ("tpot_p50_ms", "Time per output token (ms)"),
}
_CONTEXT = "Context of one request (tokens)"
_GAP = "Gap between tokens (ms)"
_CONCURRENCY = "Concurrency (requests)"
_CURVE_POINTS = 12

Lines = Sequence[PublishedLine]


def context_figure(
    comparison: SpeedComparison, points: list[TimedPoint], lines: Lines
) -> go.Figure:
    """`lines` are published fits of latency against context."""
    break_even = comparison.break_even(comparison.cache_only[0])
    contexts = _contexts(comparison, points, 2 * (break_even.tokens or 0))
    series = [
        Series(name, "predicted", contexts, [1000 * each.step(1, x).seconds for x in contexts])
        for name, each in comparison.rooflines.items()
        if name in _served(comparison)
    ]
    series += _as_served(comparison, _decode_series(points, lines, contexts))
    axis = {"range": [0, contexts[-1] * 1.01]}
    return overlay(
        series, _CONTEXT, _GAP, shapes=break_even_marks(break_even, "predicted"), xaxis=axis
    )


def bandwidth_figure(
    comparison: SpeedComparison, points: list[TimedPoint], lines: Lines
) -> go.Figure:
    """The bytes of a step are always computed; only its time is measured or published."""
    contexts, stages = _contexts(comparison, points), comparison.setup.flags.pipeline_parallel_size
    timed = [
        Series(name, "predicted", contexts, [1000 * each.step(1, x).seconds for x in contexts])
        for name, each in comparison.rooflines.items()
        if name in _served(comparison)
    ] + _as_served(comparison, _decode_series(points, lines, contexts))
    series = []
    for each in timed:
        if roofline := comparison.rooflines.get(each.variant):
            moved_mb = (roofline.step(1, x).moved_bytes / 1e6 / (stages or 1) for x in each.x)
            rates = [mb / ms for mb, ms in zip(moved_mb, each.y, strict=True)]
            series.append(Series(each.variant, each.origin, each.x, rates, fitted=each.fitted))
    peak = comparison.setup.gpu.bandwidth_gb_s or 0
    roof = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": peak, "y1": peak}
    roof |= {"line": {"color": theme.NEUTRAL}, "label": {"text": f"Peak: {peak:,.0f} GB/s"}}
    axis = {"range": [0, 1.1 * max(peak, *(rate for each in series for rate in each.y))]}
    return overlay(series, _CONTEXT, "Achieved bandwidth (GB/s)", shapes=[roof], yaxis=axis)


def load_figure(
    comparison: SpeedComparison,
    figure: str,
    points: list[TimedPoint],
    published: Sequence[PublishedPoint],
) -> go.Figure:
    """One of `LOAD_FIGURES` against concurrency. `beside.off_load_chart` says what is left out."""
    load, (column, title) = comparison.load, LOAD_FIGURES[figure]
    rows = [row for row in _load_rows(points) if same_lengths(row, columns_of(load))]
    marked = {load.concurrency, *map(_concurrency, rows), *(p["concurrency"] for p in published)}
    levels = sorted({2**power for power in range(max(8, (2 * max(marked)).bit_length()))} | marked)
    if load.recorded:
        # Each point plays the whole trace, and more clients than conversations would stand idle.
        levels = [each for each in levels[::2] if each <= len(load.recorded.conversations)]
    speeds = {level: comparison.at(level) for level in levels if level <= MAX_CONCURRENCY}
    series = [
        Series(name, "predicted", [*speeds], [getattr(at[name], figure) for at in speeds.values()])
        for name in _served(comparison)
    ]
    timed = _series(rows, _concurrency, column) + _published_series(published, figure)
    paced = [
        row
        for row in merge_repeats(points)
        if row["request_rate_per_s"] and in_flight(row) and same_lengths(row, columns_of(load))
    ]
    at_rates = _series(paced, lambda row: in_flight(row) or 0, column)
    series += _as_served(comparison, timed + [replace(each, paced=True) for each in at_rates])
    # Both span decades, and a linear axis would hide what happens at low concurrency.
    y_axis = (
        {"rangemode": "tozero"}
        if figure == "tpot_ms"
        else {"type": "log", "dtick": "D2", "tickformat": ",d", "minorloglabels": "complete"}
    )
    return overlay(series, _CONCURRENCY, title, xaxis=_log_axis(levels), yaxis=y_axis)


def measured_figures(points: list[TimedPoint]) -> list[go.Figure]:
    """The charts that stored points allow, without any prediction. Every load is in one."""
    figures, drawn = [], []
    if lines := speed_findings.fit_lines(points):
        origin = points[0]["origin"]
        fits = [
            Series(name, origin, line.span_tokens, [*map(line.at, line.span_tokens)], fitted=True)
            for name, line in lines.items()
        ]
        first = next(iter(speed_findings.break_evens(points).values()), None)
        series = _decode_series(points, (), ())
        figure = overlay(series + fits, _CONTEXT, _GAP, shapes=break_even_marks(first, origin))
        figures.append(figure.update_traces(mode="markers", selector={"mode": "lines+markers"}))
        rows = merge_repeats(speed_findings.single_requests(points))
        drawn += rows
        prefill = _series(rows, lambda row: row["input_tokens"] or 0, "ttft_p50_ms")
        figures.append(overlay(prefill, "Prompt (tokens)", LOAD_FIGURES["ttft_ms"][1]))
    rows = [
        row for row in _load_rows(points) if row["sweep"] != "context" and same_lengths(row, row)
    ]
    if busiest := max(rows, key=_concurrency, default=None):
        rows = [row for row in rows if same_lengths(row, busiest)]
        drawn += rows
        axis = _log_axis(sorted({*map(_concurrency, rows)}))
        for column, title in LOAD_FIGURES.values():
            series = _series(rows, _concurrency, column)
            figures.append(
                overlay(series, _CONCURRENCY, title, xaxis=axis, yaxis_rangemode="tozero")
            )
    talks = [row for row in _load_rows(points) if row["traffic_json"]]
    # One chart has one shape of traffic. Any other is left to the bars.
    if talks := [row for row in talks if row["traffic_json"] == talks[0]["traffic_json"]]:
        drawn += talks
        figures += _traffic_figures(talks)
    return figures + _bars([row for row in merge_repeats(points) if row not in drawn])


def _traffic_figures(rows: list[LoadSummary]) -> list[go.Figure]:
    """Against concurrency, each figure over the one that was predicted for the same requests."""
    figures, axis = [], _log_axis(sorted({*map(_concurrency, rows)}))
    columns = {
        "prefix_hit_share": "Prompt tokens found in the cache",
        **dict(LOAD_FIGURES.values()),
    }
    for column, title in columns.items():
        is_share = column == "prefix_hit_share"
        predicted = _series(rows, _concurrency, f"predicted_{column.removeprefix('prefix_')}")
        series = _series(rows, _concurrency, column)
        series += [replace(each, origin="predicted") for each in predicted]
        scale = {"range": [0, 1.02], "tickformat": ".0%"} if is_share else {"rangemode": "tozero"}
        layout = {f"yaxis_{name}": value for name, value in scale.items()}
        figure = overlay(series, "Conversations or requests at once", title, xaxis=axis, **layout)
        # A line through one load would not show.
        ring = {"symbol": "circle-open", "size": 14}
        figure.update_traces(mode="lines+markers", marker=ring, selector={"mode": "lines"})
        figures += [figure] * bool(series)
    return figures


def _bars(rows: list[LoadSummary]) -> list[go.Figure]:
    """For loads that lie on no sweep, such as one request rate."""
    figures = []
    # A rate sets the throughput, so that is drawn only where a file has nothing else.
    untimed = any(not (row["ttft_p50_ms"] or row["tpot_p50_ms"]) for row in rows)
    for name in ("ttft_ms", "tpot_ms", *["output_tokens_per_s"] * untimed):
        column, title = LOAD_FIGURES[name]
        if not any(figure_of(row, column) for row in rows):
            continue
        traces = [
            {
                "type": "bar",
                "name": theme.literal(f"{name_in_words(variant)}, {own[0]['origin']}"),
                "x": [
                    speed_findings.load_note(row).text
                    + (f", {row['output_tokens']:,} out" if row["output_tokens"] else "")
                    + " (prefix hit)" * (row["sweep"] == "prefix_hit")
                    for row in own
                ],
                "y": [figure_of(row, column) for row in own],
                "marker": {"color": theme.variant_colour(variant)},
            }
            for variant in speed_findings.variants_of(rows)
            for own in [[row for row in rows if row["variant"] == variant]]
        ]
        figures += [theme.figure(traces, "", title, showlegend=True, bargap=0.5)]
    return figures


def _served(comparison: SpeedComparison) -> list[str]:
    """A variant that will not start is not drawn, unless none starts and the page says so."""
    names = list(comparison.rooflines)
    return [name for name in names if name not in comparison.refusals] or names


def _as_served(comparison: SpeedComparison, series: list[Series]) -> list[Series]:
    """Under the names, and so in the colours, of the predictions that they lie beside."""
    return [replace(each, variant=comparison.label_of(each.variant)) for each in series]


def _contexts(
    comparison: SpeedComparison, points: list[TimedPoint], reach: float = 0
) -> list[float]:
    stored = map(context_tokens, speed_findings.single_requests(points))
    wanted = max(32_768, 2 * comparison.load.total_len, reach)
    last = max(min(wanted, comparison.limit_tokens), 0, *stored)
    return [max(1, last * step / _CURVE_POINTS) for step in range(_CURVE_POINTS + 1)]


def _decode_series(
    points: list[TimedPoint], lines: Lines, contexts: Sequence[float]
) -> list[Series]:
    rows = [
        row
        if row["itl_p50_ms"]
        else row | {"itl_p50_ms": decode_ms(row), "itl_p50_ms_range": row["tpot_p50_ms_range"]}
        for row in merge_repeats(speed_findings.single_requests(points))
    ]
    published = [
        Series(
            line["variant"],
            "published",
            contexts,
            [line["intercept_ms"] + line["slope_ms_per_token"] * x for x in contexts],
            fitted=True,
        )
        for line in lines
    ]
    return _series(rows, context_tokens, "itl_p50_ms") + published


def _load_rows(points: list[TimedPoint]) -> list[LoadSummary]:
    """Loads that kept a set number of requests in flight."""
    return merge_repeats(
        point
        for point in points
        if point["concurrency"]
        and not (point["request_rate_per_s"] or point["sweep"].startswith("prefix"))
    )


def _series(
    rows: Iterable[LoadSummary], x_of: Callable[[LoadSummary], float], column: str
) -> list[Series]:
    groups = defaultdict(list)
    for row in sorted(rows, key=x_of):
        if figure_of(row, column) is not None:
            groups[row["variant"], row["origin"]].append(row)
    return [
        Series(
            *key,
            [*map(x_of, own)],
            [figure_of(row, column) or 0 for row in own],
            [range_of(row, column) for row in own],
        )
        for key, own in groups.items()
    ]


def _published_series(points: Sequence[PublishedPoint], figure: str) -> list[Series]:
    groups = defaultdict(list)
    for point in sorted(points, key=lambda point: point["concurrency"]):
        if value := figure_of(point, figure):
            groups[point["variant"]].append((point["concurrency"], value))
    return [
        Series(name, "published", [x for x, _ in own], [y for _, y in own])
        for name, own in groups.items()
    ]


def _concurrency(row: LoadSummary) -> int:
    return row["concurrency"] or 0


def _log_axis(levels: list[int]) -> dict[str, Any]:
    return {"type": "log", "tickvals": levels, "tickformat": ",d"}
