"""Figures for a comparison of outputs, and for a diagnosis."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.quality.analysis import curves
from workbench.quality.analysis.accumulation import accumulation_errors
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.results import Assessment, Results
from workbench.views.quality.kl_scale import add_published
from workbench.views.quality.quality_words import title
from workbench.views.theme import NEUTRAL, figure, literal, variant_colour

_KL_AXIS = "Mean KL (nats a token)"
_LOG = {"type": "log", "exponentformat": "power", "dtick": 1}
_PART_COLOURS = {"keys": "#D55E00", "values": "#56B4E9"}
_E4M3_MAX = 448
# Arms can share a size, and labelled ones a colour.
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "star")


def all_charts(
    results: Results, assessments: list[Assessment], margins: Margins
) -> dict[str, go.Figure]:
    return (
        statistics_charts(results, assessments, margins)
        | needle_charts(results)
        | diagnosis_charts(results, margins)
    )


def statistics_charts(
    results: Results, assessments: list[Assessment], margins: Margins
) -> dict[str, go.Figure]:
    method = assessments[-1].run["kl_method"]
    # Only the mean is estimated. What is drawn from single tokens stays a bound.
    bound = "" if method == "exact" else ", a lower bound"
    mean = ", estimated" if method == "estimate" else bound
    charts = {
        f"Mean KL against the margin{mean}": _mean_kl(assessments, margins),
        f"The tail of KL{bound}": _kl_tail(results, assessments),
        "How long outputs stay identical": _survival(results, assessments),
        f"KL by context depth{bound}": _by_depth(results, assessments, margins),
    }
    sized = [(each, size) for each in assessments if (size := results.arms.cache_bytes(each.run))]
    if sized:
        charts[f"Quality against cache size{mean}"] = _by_cache_size(sized, margins)
    return charts


def needle_charts(results: Results) -> dict[str, go.Figure]:
    if results.prompts["needle_depth"].isna().all():
        return {}
    edits = (results.prompts.dropna(subset="needle_depth")["task"] == "tool_call").all()
    heading, sought = ("Edits right", "line to quote") if edits else ("Needles found", "needle")
    return {
        f"{heading}, {run['position'] + 1}. {results.name_of(run)}": _needle_map(
            curves.needle_grid(results.outputs_of(run), results.prompts), sought
        )
        for run in results.run_rows
    }


def diagnosis_charts(results: Results, margins: Margins) -> dict[str, go.Figure]:
    trials, ranges = results.cache_trials, results.cache_ranges
    if trials is None or ranges is None:
        return {}
    return {
        "Largest magnitude of each head": _ranges(ranges),
        "Values outside FP8's range": _out_of_range(ranges),
        "Error from each layer alone": _sensitivity(trials),
        "Error against memory, as layers stay in 16 bits": _skip_curve(trials, margins),
        "Keys, values, scales and formats": _settings(trials),
    }


def accumulation_chart() -> go.Figure:
    errors = accumulation_errors()
    names = {"one_level_error": "One short accumulator", "two_level_error": "Two levels"}
    traces = [
        go.Scatter(
            x=errors["context_tokens"],
            y=errors[column] * 100,
            name=f"{name} (modelled)",
            line={"color": colour, "dash": "dash"},
        )
        for (column, name), colour in zip(names.items(), _PART_COLOURS.values(), strict=True)
    ]
    return figure(traces, "Context (tokens)", "Error of one attention output (%)")


def _style(assessment: Assessment) -> dict[str, Any]:
    colour = variant_colour(assessment.name)
    return {"name": literal(title(assessment)), "marker_color": colour, "line_color": colour}


def _error_bars(value: Any, low: Any, high: Any) -> dict[str, Any]:
    # A bound of zero has no place on a log axis.
    return {"array": high - value, "arrayminus": value - np.maximum(low, value / 100)}


def _add_margin(chart: go.Figure, margins: Margins, x_range: list[float]) -> go.Figure:
    line = {"color": NEUTRAL, "dash": "dash"}
    return chart.add_scatter(
        x=x_range, y=[margins.kl_nats] * 2, mode="lines", line=line, name="margin"
    )


def _mean_kl(assessments: list[Assessment], margins: Margins) -> go.Figure:
    traces = []
    for each in assessments:
        value, low, high = np.array(each.figures.kl_nats)[:, None]
        bars = _error_bars(value, low, high)
        label = [literal(title(each))]
        traces.append(go.Scatter(x=value, y=label, error_x=bars, marker_size=11, **_style(each)))
    chart = figure(traces, _KL_AXIS, "", showlegend=False)
    chart.update_yaxes(type="category", autorange="reversed")
    chart.add_vline(margins.kl_nats, line={"color": NEUTRAL, "dash": "dash"})
    chart.add_annotation(
        x=np.log10(margins.kl_nats),
        y=1,
        yref="paper",
        yanchor="bottom",
        text="margin",
        showarrow=False,
    )
    return add_published(chart).update_xaxes(_LOG)


def _by_cache_size(sized: list[tuple[Assessment, int]], margins: Margins) -> go.Figure:
    """Lower and further left is better. A KL of zero has no place on a log axis."""
    traces = []
    for (each, size_bytes), symbol in zip(sized, itertools.cycle(_SYMBOLS)):
        value, low, high = np.array(each.figures.kl_nats)[:, None]
        traces.append(
            go.Scatter(
                x=[size_bytes / 1024],
                y=value,
                error_y=_error_bars(value, low, high),
                mode="markers",
                marker_size=11,
                marker_symbol=symbol,
                **_style(each),
            )
        )
    widest_kib = 1.1 * max(size_bytes for _, size_bytes in sized) / 1024
    chart = figure(traces, "Cache (KiB a token)", _KL_AXIS, xaxis_range=[0, widest_kib])
    if not any(each.figures.kl_nats.value == 0 for each, _ in sized):
        chart.update_yaxes(_LOG)
    return _add_margin(chart, margins, [0, widest_kib])


def _kl_tail(results: Results, assessments: list[Assessment]) -> go.Figure:
    traces = []
    for each in assessments:
        kl_nats = results.scores_of(each.run)["kl_nats"]
        shares = np.geomspace(0.5, 1 / max(len(kl_nats), 2), 40)
        traces.append(go.Scatter(x=kl_nats.quantile(1 - shares), y=shares * 100, **_style(each)))
    chart = figure(traces, "KL of one token (nats)", "Tokens above this KL (%)")
    return chart.update_xaxes(_LOG).update_yaxes(type="log", dtick=1)


def _survival(results: Results, assessments: list[Assessment]) -> go.Figure:
    traces = []
    for each in assessments:
        curve = curves.survival(results.outputs_of(each.run))
        share = curve["identical_share"] * 100
        traces.append(
            go.Scatter(x=curve["tokens"], y=share, mode="lines", line_shape="hv", **_style(each))
        )
    return figure(traces, "Output (tokens)", "Prompts still identical (%)", yaxis_range=[0, 104])


def _by_depth(results: Results, assessments: list[Assessment], margins: Margins) -> go.Figure:
    traces = []
    for each in assessments:
        bins = curves.kl_by_depth(results.scores_of(each.run), results.prompts, margins.confidence)
        bars = _error_bars(bins["kl_nats"], bins["low"], bins["high"])
        traces.append(
            go.Scatter(x=bins["context_tokens"], y=bins["kl_nats"], error_y=bars, **_style(each))
        )
    return figure(traces, "Context (tokens)", _KL_AXIS).update_yaxes(_LOG)


def _needle_map(grid: pd.DataFrame, sought: str) -> go.Figure:
    cells = go.Heatmap(
        z=grid.to_numpy() * 100,
        x=[f"{length:,.0f}" for length in grid.columns],
        y=[f"{depth * 100:g}" for depth in grid.index],
        zmin=0,
        zmax=100,
        colorscale=[[0, "#D55E00"], [1, "#0072B2"]],
        texttemplate="%{z:.0f}%",
        showscale=False,
        xgap=2,
        ygap=2,
    )
    chart = figure([cells], "Context (tokens)", f"Depth of the {sought} (%)")
    return chart.update_xaxes(type="category").update_yaxes(type="category", autorange="reversed")


def _ranges(ranges: pd.DataFrame) -> go.Figure:
    traces = []
    for part, colour in _PART_COLOURS.items():
        rows = ranges[ranges["part"] == part]
        traces.append(
            go.Scatter(
                x=rows["layer"],
                y=rows["largest_magnitude"],
                hovertext=[f"head {head}" for head in rows["head"]],
                mode="markers",
                marker_color=colour,
                name=part,
            )
        )
    limits = ranges.groupby("layer")["scale"].min() * _E4M3_MAX
    line = {"color": NEUTRAL, "dash": "dash"}
    traces.append(go.Scatter(x=limits.index, y=limits, mode="lines", line=line, name="saturation"))
    return figure(traces, "Layer", "Largest magnitude").update_yaxes(type="log", dtick=1)


def _out_of_range(ranges: pd.DataFrame) -> go.Figure:
    traces = []
    for part, colour in _PART_COLOURS.items():
        rows = ranges[ranges["part"] == part]
        for fate, dash in (("saturated", "solid"), ("underflow", "dot")):
            shares = rows.groupby("layer")[f"{fate}_share"].max() * 100
            line = {"color": colour, "dash": dash}
            traces.append(go.Scatter(x=shares.index, y=shares, line=line, name=f"{part}, {fate}"))
    return figure(traces, "Layer", "Share of the worst head (%)")


def _sensitivity(trials: pd.DataFrame) -> go.Figure:
    rows = trials[trials["study"] == "layer"]
    bars = go.Bar(x=rows["layer"], y=rows["mean_kl_nats"], marker_color=variant_colour("bf16/fp8"))
    return figure(
        [bars], "The only layer with an FP8 cache", _KL_AXIS, yaxis_exponentformat="power"
    )


def _skip_curve(trials: pd.DataFrame, margins: Margins) -> go.Figure:
    rows = trials[trials["study"] == "skip"].sort_values("cache_share")
    sizes = rows["cache_share"] * 100
    curve = go.Scatter(
        x=sizes,
        y=rows["mean_kl_nats"],
        hovertext=rows["label"].map(literal),
        marker_size=np.where(rows["chosen"], 16, 7),
        line_color=variant_colour("bf16/fp8"),
        name="most sensitive first; the large point is the recipe",
    )
    chart = figure([curve], "Cache size (% of 16-bit)", _KL_AXIS, yaxis_rangemode="tozero")
    return _add_margin(chart, margins, [sizes.min(), sizes.max()])


def _settings(trials: pd.DataFrame) -> go.Figure:
    rows = trials[trials["study"].isin(["part", "format", "scales"])]
    bars = go.Bar(
        x=rows["mean_kl_nats"], y=rows["label"].map(literal), orientation="h", marker_color=NEUTRAL
    )
    return figure([bars], _KL_AXIS, "").update_yaxes(type="category", autorange="reversed")
