"""Where one GPU's memory goes, for each pair, with the cache cut into requests."""

import itertools
import math
from collections.abc import Iterable, Mapping

import plotly.graph_objects as go

from workbench.core.variants import Variant
from workbench.core.words import in_words
from workbench.memory.pairs import variant_of
from workbench.memory.plan import Plan
from workbench.views.memory.plan_text import PART_LABELS
from workbench.views.theme import MARGIN_WITH_AXES, NEUTRAL, figure, literal

# Tol's muted colours, apart from those of the variants.
PART_COLOURS = {
    "weights": "#7A6FC4",
    "activation_peak": "#CC6677",
    "cuda_graphs": "#DDCC77",
    "non_torch": "#999933",
    "attention_cache": "#44AA99",
    "recurrent_state": "#88CCEE",
    "free": "rgba(138, 143, 152, 0.25)",
}
# Dark text reads on the other parts, in either theme.
_LABEL_COLOURS = {"weights": "#fff", "free": NEUTRAL}
_CAUSES = {
    "no_memory": "no room for a cache",
    "over_the_card": "larger than the card",
    "context": "context too long",
    "state_blocks": "lower --max-num-seqs",
    "loading_peak": "loading peak",
    "block_over_batch": "raise --max-num-batched-tokens",
}
LEGEND = {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0, "traceorder": "normal"}
_CACHE_PARTS = ("attention_cache", "recurrent_state")
_MOST_SLICES = 64


def requests_per_slice(plans: Iterable[Plan]) -> int:
    """One, or the smallest round number that keeps every row's slices wide enough to see."""
    most = max(plan.max_concurrency for plan in plans)
    rounds = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return int(next(size for size in rounds if most <= size * _MOST_SLICES))


def breakdown(plans: Mapping[Variant, Plan], planned: Plan | None = None) -> go.Figure:
    """Each cache is cut into requests of the full length, and the row of `planned` is marked."""
    own = variant_of(planned.setup) if planned else None
    marked = [variant_of(plan.setup) == own for plan in plans.values()]
    parts = [plan.breakdown_gib for plan in plans.values()]
    labels = [
        f"<b>{'Your plan ▸ ' * mark}{literal(in_words(pair))}</b><br>"
        f"{literal(pair.name)} {_outcome(plan)}"
        for (pair, plan), mark in zip(plans.items(), marked, strict=True)
    ]
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "name": label,
            "y": labels,
            "x": [each[part] for each in parts],
            "marker": {"color": PART_COLOURS[part]},
            "texttemplate": "%{x:.1f}",
            "textposition": "none" if part in _CACHE_PARTS else "inside",
            "textfont": {"color": _LABEL_COLOURS.get(part, "#111")},
            "textangle": 0,
            "insidetextanchor": "middle",
            "hovertemplate": "%{x:.2f} GiB",
        }
        for part, label in PART_LABELS.items()
        if any(each[part] for each in parts)
    ]
    total = next(iter(plans.values())).setup.gpu.memory_gib
    edge = {"color": NEUTRAL}
    card = {
        "type": "line",
        "x0": total,
        "x1": total,
        "y0": 0,
        "y1": 1,
        "yref": "paper",
        "line": edge,
    }
    frame = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "line": edge | {"width": 2}}
    frames = [frame | {"y0": row - 0.48, "y1": row + 0.48} for row, m in enumerate(marked) if m]
    return figure(
        bars,
        f"Memory on each GPU (GiB, predicted); the line is the card's {total:.1f} GiB",
        "",
        barmode="stack",
        margin=MARGIN_WITH_AXES | {"l": 220},
        yaxis={"autorange": "reversed", "type": "category"},
        legend=LEGEND,
        uniformtext={"mode": "hide", "minsize": 11},
        shapes=[card, *_slices(list(plans.values())), *frames],
        annotations=[
            _cache_size(row, plan) for row, plan in enumerate(plans.values()) if plan.num_blocks
        ],
    )


def _cache_start_gib(plan: Plan) -> float:
    before = itertools.takewhile(lambda part: part not in _CACHE_PARTS, PART_LABELS)
    return sum(map(plan.breakdown_gib.__getitem__, before))


def _slices(plans: list[Plan]) -> list[dict[str, object]]:
    """A line at the end of each slice of requests. One path a row draws faster than many lines."""
    size = requests_per_slice(plans)
    shapes: list[dict[str, object]] = []
    for row, plan in enumerate(plans):
        if not (count := math.floor(plan.max_concurrency / size)):
            continue
        start, width = _cache_start_gib(plan), plan.kv_pool_gib * size / plan.max_concurrency
        cuts = (start + width * step for step in range(1, count + 1))
        path = " ".join(f"M{x:.4f},{row - 0.4:.1f} L{x:.4f},{row + 0.4:.1f}" for x in cuts)
        shapes.append({"type": "path", "path": path, "line": {"color": "#fff", "width": 1.5}})
    return shapes


def _cache_size(row: int, plan: Plan) -> dict[str, object]:
    return {
        "x": _cache_start_gib(plan) + plan.kv_pool_gib / 2,
        "y": row,
        "text": f"{plan.kv_pool_gib:.1f}",
        "showarrow": False,
        "bgcolor": PART_COLOURS["attention_cache"],
        "font": {"color": "#111"},
    }


def _outcome(plan: Plan) -> str:
    if plan.verdict == "fails":
        return f"fails: {_CAUSES.get(plan.problems[0].code, 'settings refused')}"
    if not plan.num_blocks:
        return "has no room for a cache"
    held = plan.max_concurrency
    return f"holds {held:,.{2 if held < 10 else 1}f} requests" + ", tight" * (
        plan.verdict == "tight"
    )
