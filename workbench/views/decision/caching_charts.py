"""Charts of what caching saves."""

import plotly.graph_objects as go

from workbench.core.words import name_in_words
from workbench.decision.api_caching import CachePrices, caching_bill
from workbench.decision.prefix import PrefixCheck
from workbench.decision.reloading import Reload
from workbench.views import theme

# None of these is a variant, so they keep clear of the variants' colours.
_ACCENT = "#7A6FC4"
_MOST_PROMPTS_DRAWN = 200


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
            "name": f"{theme.literal(name_in_words(name))}, predicted",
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
