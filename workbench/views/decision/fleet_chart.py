"""What more GPUs buy: cost against latency, for the best options."""

import math
from dataclasses import replace
from typing import Literal

import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.core.words import in_words
from workbench.decision.choose import Decision
from workbench.views import theme

Latency = Literal["ttft", "tpot"]

_MOST_OPTIONS = 8
_GROWTH = (1.25, 1.5, 2)
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "pentagon")
_AXES = {"ttft": "p95 time to first token (ms)", "tpot": "p95 time per output token (ms)"}


def fleets_figure(decision: Decision, latency: Latency = "ttft") -> go.Figure:
    """Each line starts at an option, and adds replicas. With prices, it draws priced options."""
    if latency not in _AXES:
        raise InputError(f"The latency must be ttft or tpot, not {latency!r}.")
    if not decision.question.goal.is_fleet:
        raise InputError("Only the answer for a fleet has this chart.")
    priced = [each for each in decision.options if each.gpu_per_hour]
    shown = (priced or decision.options)[:_MOST_OPTIONS]
    gpus = list(dict.fromkeys(each.gpu for each in shown))
    traces = []
    for each in shown:
        more = sorted({math.ceil(each.replicas * factor) for factor in _GROWTH})
        speeds = [each.served.speed, *(replace(each.served, replicas=n).speed for n in more)]
        counts = [each.gpus // each.replicas * replicas for replicas in (each.replicas, *more)]
        name = in_words(each.variant) + (f", {each.gpu}" if len(gpus) > 1 else "")
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": theme.literal(name),
                "x": [count * (each.gpu_per_hour or 1) for count in counts],
                "y": [getattr(speed, f"p95_{latency}_ms") for speed in speeds],
                "text": [theme.literal(f"{count:,} × {each.gpu}") for count in counts],
                "hovertemplate": "%{text}: %{y:,.1f} ms",
                "line": {
                    "color": theme.variant_colour(each.variant),
                    "dash": theme.ORIGIN_DASH["predicted"],
                },
                "marker": {
                    "symbol": _SYMBOLS[gpus.index(each.gpu)],
                    "size": [13] + [6] * len(more),
                },
            }
        )
    figure = theme.figure(
        traces,
        "Cost (dollars an hour)" if priced else "GPUs in all",
        f"Predicted {_AXES[latency]}",
        xaxis={"rangemode": "tozero"},
        yaxis={"rangemode": "tozero"},
        showlegend=True,
    )
    target_ms = getattr(decision.question.goal, f"{latency}_ms")
    # A target far above every line would flatten them.
    if any(target_ms < 4 * getattr(each.served.speed, f"p95_{latency}_ms") for each in shown):
        figure.add_hline(target_ms, line_color=theme.NEUTRAL, annotation_text="Target")
    return figure
