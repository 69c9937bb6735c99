"""One colour for each variant and one line style for each origin, in every figure."""

import html
import zlib
from typing import Any

import plotly.graph_objects as go

from workbench.core.origin import Origin
from workbench.core.variants import CHECKPOINT_WEIGHTS, Variant

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_PAIR_COLOURS = {
    "bf16/bf16": "#0072B2",
    "bf16/fp8": "#E69F00",
    "fp8/bf16": "#009E73",
    "fp8/fp8": "#CC79A7",
    # Pairs that stand side by side on a card without BF16, or for a quantized checkpoint.
    "fp16/fp16": "#7A6FC4",
    "fp16/fp8": "#999933",
    "fp8/fp16": "#44AA99",
    **{f"{weights}/{kv}": "#56B4E9" for weights in CHECKPOINT_WEIGHTS for kv in ("bf16", "fp16")},
    **{f"{weights}/fp8": "#D55E00" for weights in CHECKPOINT_WEIGHTS},
}
# Further colours from the same palette and from Paul Tol's muted one.
_OTHER_COLOURS = ("#56B4E9", "#D55E00", "#999933", "#AA4499", "#44AA99", "#CC6677", "#7A6FC4")
NEUTRAL = "#8A8F98"
# Room for a row of legend and both axes. Plotly widens a margin that is too small, but draws the
# whole figure again for each, which doubles the time of a redraw.
MARGIN_WITH_AXES = {"l": 76, "r": 10, "t": 48, "b": 68}

ORIGIN_DASH: dict[Origin, str] = {
    "measured": "solid",
    "emulated": "solid",
    "imported": "dashdot",
    "predicted": "dash",
    "published": "dot",
}


def variant_colour(variant: Variant | str) -> str:
    """The same colour for the same name, whatever else is in the figure."""
    name = str(variant)
    return _PAIR_COLOURS.get(name, _OTHER_COLOURS[zlib.crc32(name.encode()) % len(_OTHER_COLOURS)])


def literal(text: str) -> str:
    """Users' text for a Plotly label, which would otherwise read it as HTML or as a template."""
    return html.escape(text, quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def figure(traces: list[Any], x_title: str, y_title: str, **layout: Any) -> go.Figure:
    """A figure in the house style. Axis titles carry the unit."""
    style = {
        "xaxis_title": x_title,
        "yaxis_title": y_title,
        "height": 360,
        "margin": {"l": 10, "r": 10, "t": 40, "b": 10},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0},
    }
    return go.Figure(traces, layout=style | layout)
