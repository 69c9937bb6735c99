"""Cost charts."""

import plotly.graph_objects as go

from workbench.core.words import name_in_words
from workbench.decision.api_caching import CachePrices, caching_bill
from workbench.decision.cost import Reload, ServingCost
from workbench.decision.prefix import PrefixCheck
from workbench.views import theme
from workbench.views.sentences.cost import price

# None of these is a variant, so they keep clear of the variants' colours.
_ACCENT = "#7A6FC4"
_MOST_PROMPTS_DRAWN = 200


def serving_figure(costs: list[ServingCost]) -> go.Figure:
    shown = [cost for cost in costs if cost.per_million_output is not None]
    bars = {
        "type": "bar",
        "x": [f"{theme.literal(name_in_words(cost.variant))}<br>{cost.origin}" for cost in shown],
        "y": [cost.per_million_output for cost in shown],
        "marker": {
            "color": [theme.variant_colour(cost.variant) for cost in shown],
            "pattern": {"shape": ["/" if cost.origin == "predicted" else "" for cost in shown]},
        },
        "text": [f"${price(cost.per_million_output or 0)}" for cost in shown],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    return theme.figure([bars], "", "Cost ($ per million output tokens)", bargap=0.5)


def caching_figure(prices: CachePrices, prefix_tokens: int, fresh_tokens: int) -> go.Figure:
    rates = [10 ** (step / 8) for step in range(-8, 25)]
    bills = [caching_bill(prices, prefix_tokens, fresh_tokens, rate) for rate in rates]
    lines = {
        "Without caching": (theme.NEUTRAL, [bill.uncached_per_hour for bill in bills]),
        "With caching": (_ACCENT, [bill.cached_per_hour for bill in bills]),
    }
    traces = [
        {"type": "scatter", "mode": "lines", "name": name, "line": {"color": colour}, "x": rates}
        | {"y": [1000 * cost / rate for cost, rate in zip(hourly, rates, strict=True)]}
        for name, (colour, hourly) in lines.items()
    ]
    return theme.figure(
        traces,
        "Reuse of the prefix (requests an hour)",
        "Input cost ($ per 1,000 requests)",
        xaxis={"type": "log", "dtick": 1},
        yaxis={"rangemode": "tozero"},
    )


def reload_figure(reloads: dict[str, Reload]) -> go.Figure:
    traces = [
        {
            "type": "bar",
            "name": f"{theme.literal(name)} predicted",
            "x": ["Compute again", "Load from CPU memory", "Load from SSD"],
            "y": [each.recompute_ms, each.from_cpu_ms, each.from_ssd_ms],
            "marker": {"color": theme.variant_colour(name)},
            "texttemplate": "%{y:,.0f}",
        }
        for name, each in reloads.items()
    ]
    return theme.figure(traces, "", "Time (ms)")


def prefix_figure(check: PrefixCheck) -> go.Figure:
    hits = check.hit_tokens[:_MOST_PROMPTS_DRAWN]
    misses = [total - hit for total, hit in zip(check.prompt_tokens, hits, strict=False)]
    parts = {"Hit": (_ACCENT, hits), "Computed": (theme.NEUTRAL, misses)}
    traces = [
        {"type": "bar", "name": name, "x0": 1, "y": tokens, "marker": {"color": colour}}
        for name, (colour, tokens) in parts.items()
    ]
    cut = f" (the first {len(hits)})" if len(hits) < len(check.hit_tokens) else ""
    axis = {"tickformat": "d", "dtick": max(1, len(hits) // 10)}
    return theme.figure(traces, f"Prompt, in order{cut}", "Tokens", barmode="stack", xaxis=axis)
