"""Several origins in one chart. Colour is the variant; line and marker are the origin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go

from workbench.core.origin import Origin
from workbench.core.words import name_in_words
from workbench.performance.break_even import BreakEven
from workbench.views import theme

_MARKERS = {"measured": "circle", "imported": "square", "published": "diamond-open"}


@dataclass(frozen=True)
class Series:
    variant: str
    origin: Origin
    x: Sequence[float]
    y: Sequence[float]
    # The lowest and highest repeat of each point, where there were several.
    ranges: Sequence[tuple[float, float] | None] = ()
    # A fitted line has no points of its own, so it gets no markers.
    fitted: bool = False
    # Loads at a rate, each placed at the requests that it kept in flight.
    paced: bool = False


def overlay(series: list[Series], x_title: str, y_title: str, **layout: Any) -> go.Figure:
    traces = [_trace(each) for each in series if each.x]
    style = {"height": 420, "showlegend": True, "margin": theme.MARGIN_WITH_AXES}
    return theme.figure(traces, x_title, y_title, **style | layout)


def break_even_marks(break_even: BreakEven | None, origin: Origin) -> list[dict[str, Any]]:
    """Layout shapes: a line at the break-even, in a band as wide as its range."""
    if not (break_even and break_even.tokens):
        return []
    upright = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    line = {"color": theme.NEUTRAL, "width": 1.5, "dash": theme.ORIGIN_DASH[origin]}
    marks = [
        upright | {"type": "line", "x0": break_even.tokens, "x1": break_even.tokens, "line": line}
    ]
    if break_even.interval_tokens:
        (low, high), (first, last) = break_even.interval_tokens, break_even.span_tokens
        label = {"text": f"{origin} break-even", "textposition": "top center", "font": {"size": 12}}
        band = {"fillcolor": "rgba(138, 143, 152, 0.15)", "line": {"width": 0}, "label": label}
        marks.append(upright | band | {"type": "rect", "x0": low or first, "x1": high or last})
    return marks


def _trace(series: Series) -> dict[str, Any]:
    kind = " fit" if series.fitted else " at a rate" * series.paced
    name = theme.literal(f"{name_in_words(series.variant)}, {series.origin}{kind}")
    colour, symbol = theme.variant_colour(series.variant), _MARKERS.get(series.origin)
    trace: dict[str, Any] = {
        "type": "scatter",
        "x": list(series.x),
        "y": list(series.y),
        "name": name,
        "mode": "lines+markers" if symbol and not series.fitted else "lines",
        "line": {"color": colour, "dash": theme.ORIGIN_DASH[series.origin], "width": 2},
        "hovertemplate": f"{name}<br>%{{x:,.0f}}: %{{y:,.4~g}}<extra></extra>",
    }
    if symbol:
        trace["marker"] = {"symbol": symbol, "size": 9}
    if series.paced:
        trace |= {"mode": "markers", "marker": {"symbol": "star", "size": 13, "color": colour}}
    if any(series.ranges):
        ends = [(y, *(each or (y, y))) for y, each in zip(series.y, series.ranges, strict=True)]
        trace["error_y"] = {
            "array": [high - y for y, _, high in ends],
            "arrayminus": [y - low for y, low, _ in ends],
        }
    return trace
