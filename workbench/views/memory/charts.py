"""Figures of a memory plan. Every size is in GiB on one GPU, and every figure is predicted."""

from collections.abc import Mapping

import plotly.graph_objects as go

from workbench.core.variants import Variant
from workbench.core.words import in_words
from workbench.memory.layers import cache_layers
from workbench.memory.plan import Plan
from workbench.memory.what_if import Allocation
from workbench.views.memory.breakdown import LEGEND, PART_COLOURS
from workbench.views.memory.plan_text import dtype_words
from workbench.views.theme import ORIGIN_DASH, figure, literal, variant_colour

_KINDS = {
    "full": ("Full attention", "#44AA99"),
    "latent": ("Latent attention", "#7A6FC4"),
    "sliding": ("Sliding window", "#DDCC77"),
    "chunked": ("Chunked attention", "#CC6677"),
    "state": ("Recurrent state", "#88CCEE"),
}
_CURVE_POINTS = 48


def pair_label(pair: Variant) -> str:
    return f"{in_words(pair)}, {pair.name.partition(',')[0]}"


def cache_by_context(plans: Mapping[Variant, Plan], users: int) -> go.Figure:
    """The cache that this many users need by KV dtype, and each pair's own limit.

    The cache's dtype can change the attention backend, and with it the limit.
    """
    first = next(iter(plans.values()))
    longest = max(plan.held_tokens(plan.num_blocks) // users for plan in plans.values())
    reach = min(first.settings.limit.accepted_tokens, 2 * max(first.max_model_len, longest))
    lengths = [max(1, reach * step // _CURVE_POINTS) for step in range(_CURVE_POINTS + 1)]
    needs, limits = {}, []
    for pair, plan in plans.items():
        if pair.kv not in needs:
            needed = [users * plan.request_gib_at(tokens) for tokens in lengths]
            label = f"Needed with {dtype_words(pair.kv)} cache"
            needs[pair.kv] = _line(label, pair, lengths, needed, "%{y:.2f} GiB", width=4)
        if plan.longest_context():
            pool = [plan.kv_pool_gib] * 2
            label = f"Limit of {pair_label(pair)}"
            limits.append(_line(label, pair, [0, reach], pool, "%{y:.2f} GiB"))
    y_title = "Cache on each GPU (GiB, predicted)"
    return figure([*needs.values(), *limits], "Context (tokens)", y_title, height=420)


def users_by_context(plans: Mapping[Variant, Plan]) -> go.Figure:
    lines = []
    for pair, plan in plans.items():
        if not (limit := plan.longest_context()):
            continue
        shortest = min(512, limit)
        steps = range(_CURVE_POINTS + 1)
        lengths = [round(shortest * (limit / shortest) ** (step / _CURVE_POINTS)) for step in steps]
        users = [plan.concurrency_at(tokens) for tokens in lengths]
        lines.append(_line(pair_label(pair), pair, lengths, users, "%{y:,.1f} users"))
    log = {"type": "log", "dtick": "D2", "tickformat": "~s"}
    return figure(
        lines,
        "Context of each user (tokens, log scale)",
        "Concurrent users (predicted, log scale)",
        height=420,
        xaxis=log,
        yaxis=log | {"tickformat": ",~g"},
        hovermode="x unified",
    )


def _line(
    label: str, variant: Variant, x: list[int], y: list[float], hover: str, width: int = 2
) -> dict[str, object]:
    style = {"color": variant_colour(variant), "dash": ORIGIN_DASH["predicted"], "width": width}
    line = {"type": "scatter", "mode": "lines", "name": label, "x": x, "y": y, "line": style}
    return line | {"hovertemplate": hover + " at %{x:,} tokens"}


def cache_by_layer(plan: Plan) -> go.Figure:
    caches = cache_layers(plan.setup)
    bars = [
        {
            "type": "bar",
            "name": label,
            "x": [cache.index for cache in members],
            "y": [cache.bytes_at(plan.max_model_len) / 2**20 for cache in members],
            "customdata": [cache.kv_dtype + ", draft" * cache.draft for cache in members],
            "marker": {"color": colour},
            "hovertemplate": "Layer %{x}: %{y:,.2f} MiB (%{customdata})",
        }
        for kind, (label, colour) in _KINDS.items()
        if (members := [cache for cache in caches if cache.kind == kind])
    ]
    y_title = "Cache of one request (MiB, predicted)"
    return figure(bars, "Layer", y_title, barmode="stack", showlegend=True, legend=LEGEND)


def attention_kinds(plans: Mapping[str, Plan]) -> go.Figure:
    texts = [f"{p.request_gib:,.2f} GiB, {p.max_concurrency:,.1f} users" for p in plans.values()]
    sizes = [plan.request_gib for plan in plans.values()]
    return _bars(list(plans), sizes, texts, "Cache of one request (GiB, predicted)", "Attention")


def allocations(schemes: Mapping[str, Allocation]) -> go.Figure:
    texts = [f"{a.requests:,.1f} requests, {a.used_share:.0%} used" for a in schemes.values()]
    counts = [allocation.requests for allocation in schemes.values()]
    return _bars(list(schemes), counts, texts, "Concurrent requests (predicted)", "Allocation")


def _bars(
    names: list[str], x: list[float], texts: list[str], x_title: str, y_title: str
) -> go.Figure:
    bar = {"type": "bar", "orientation": "h", "x": x, "y": list(map(literal, names)), "text": texts}
    style = {"marker": {"color": PART_COLOURS["attention_cache"]}, "hoverinfo": "y+text"}
    return figure([bar | style], x_title, y_title, height=280, yaxis={"autorange": "reversed"})
