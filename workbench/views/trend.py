"""One figure over time, with a line for each variant and a mark where the release changed."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import plotly.graph_objects as go

from workbench.views.theme import NEUTRAL, figure, literal, variant_colour

SPEED_FIGURES = {
    "output_tokens_per_s": "Output (tokens/s)",
    "ttft_p50_ms": "First token (ms)",
    "tpot_p50_ms": "Each token after (ms)",
}


@dataclass(frozen=True)
class Reading:
    at: datetime
    variant: str
    run_id: str
    release: str | None
    value: float
    span: tuple[float, float] | None = None  # the lowest and the highest repeat
    remark: str = ""
    is_bad: bool = False  # a failed verdict, or failed requests


def trend_figure(readings: list[Reading], y_title: str) -> go.Figure:
    """`readings` come oldest first."""
    lines = defaultdict(list)
    for each in readings:
        lines[each.variant].append(each)
    drawn = figure(
        [_line(variant, own) for variant, own in lines.items()],
        "When (UTC)",
        y_title,
        yaxis_rangemode="tozero",
        showlegend=True,
        height=300,
    )
    if len({each.at for each in readings}) == 1:
        # Left to itself, the axis would span a millisecond.
        drawn.update_xaxes(range=[readings[0].at + timedelta(days=days) for days in (-1, 1)])
    for at, release in release_changes(readings):
        drawn.add_vline(at, line={"color": NEUTRAL, "dash": "dot", "width": 1})
        drawn.add_annotation(
            x=at,
            y=0,
            yref="paper",
            text=literal(release),
            showarrow=False,
            xanchor="left",
            yanchor="bottom",
        )
    return drawn


def release_changes(readings: list[Reading]) -> list[tuple[datetime, str]]:
    """The first release, and each moment when it differs from the one before."""
    releases: dict[datetime, set[str]] = defaultdict(set)
    for each in readings:
        releases[each.at].add(_release(each))
    changes: list[tuple[datetime, str]] = []
    for at, names in releases.items():
        if not changes or changes[-1][1] != ", ".join(sorted(names)):
            changes.append((at, ", ".join(sorted(names))))
    return changes


def _release(reading: Reading) -> str:
    """An emulated run's names its libraries, and vLLM's is a bare number."""
    release = reading.release or "unknown release"
    return f"vLLM {release}" if release[0].isdigit() else release


def _line(variant: str, readings: list[Reading]) -> go.Scatter:
    spans = [(each.value, *(each.span or (each.value, each.value))) for each in readings]
    facts = ([each.remark, _release(each), each.run_id] for each in readings)
    return go.Scatter(
        x=[each.at for each in readings],
        y=[each.value for each in readings],
        name=literal(variant),
        mode="lines+markers",
        line_color=variant_colour(variant),
        marker={
            "symbol": ["x" if each.is_bad else "circle" for each in readings],
            "size": [13 if each.is_bad else 7 for each in readings],
        },
        error_y={
            "array": [high - value for value, _, high in spans],
            "arrayminus": [value - low for value, low, _ in spans],
            "visible": any(each.span for each in readings),
        },
        hovertext=[literal(" · ".join(filter(None, each))) for each in facts],
    )
