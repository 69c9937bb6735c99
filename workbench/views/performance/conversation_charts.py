"""What happens to hits and to the first token as conversations outgrow each cache."""

from dataclasses import replace

import plotly.graph_objects as go

from workbench.core.words import in_words, listed
from workbench.performance.predict.comparison import SpeedComparison
from workbench.performance.predict.speed import Speed, predict_speed
from workbench.performance.predict.speed_advice import warm_advice
from workbench.views import theme
from workbench.views.performance.overlay import Series, overlay

# Around the count that a cache keeps warm, where the curves bend.
_MULTIPLES = (0.25, 0.5, 0.9, 1.2, 1.8, 2.4, 4)
_MOST_TURNS_AT_A_POINT = 20_000


def _caches(comparison: SpeedComparison) -> list[str]:
    return [
        n for n in (comparison.baseline, *comparison.cache_only) if n not in comparison.refusals
    ]


def sentences(comparison: SpeedComparison) -> list[str]:
    """The first is the answer."""
    if len(names := _caches(comparison)) < 2:
        return [f"Only {listed(names) or 'no pair'} can serve these conversations on this server."]
    plain, fp8 = (comparison.speeds[name] for name in names[:2])
    found = [note.text for note in warm_advice(plain, fp8, comparison.load)]
    found = found or ["No conversation is still in either of these caches at its next turn."]
    for name in comparison.others:
        left_out = name not in (*names, *comparison.refusals)
        if left_out and (share := comparison.speeds[name].prefix_hit_share):
            found.append(f"With {in_words(name)}, {share:.0%} of the prompts' tokens are cached.")
    return found


def figures(comparison: SpeedComparison) -> list[go.Figure]:
    """The hit share and the first token's wait, against the conversations under way."""
    load, names = comparison.load, _caches(comparison)
    if not names:
        return []
    base = comparison.speeds[names[0]]
    own = float(load.concurrency)
    if load.request_rate:
        # By Little's law, from the time that a turn takes with its pause.
        pause_s = load.think_s * (1 - 1 / load.turns)
        own = max(base.running_requests + load.request_rate * pause_s, 1)
    most = (
        len(load.recorded.conversations) if load.recorded else _MOST_TURNS_AT_A_POINT / load.turns
    )
    around = (min(each * base.capacity_requests, most) for each in _MULTIPLES)
    levels = sorted({max(round(each), 1) for each in (*around, min(own, most))})
    loads = [replace(load.with_clients(level), num_prompts=None) for level in levels]
    speeds: dict[str, list[Speed]] = {
        name: [predict_speed(comparison.rooflines[name], each) for each in loads] for name in names
    }
    hits = [
        Series(name, "predicted", levels, [100 * (each.prefix_hit_share or 0) for each in at])
        for name, at in speeds.items()
    ]
    waits = [Series(n, "predicted", levels, [e.ttft_ms for e in at]) for n, at in speeds.items()]
    mark = {"type": "line", "yref": "paper", "x0": own, "x1": own, "y0": 0, "y1": 1}
    mark |= {"line": {"color": theme.NEUTRAL}}
    side = "right" if own > max(levels) / 2 else "left"
    place = {"textposition": "end", "textangle": 0, "xanchor": side, "yanchor": "top"}
    mark |= {"label": {"text": f"your load: {own:,.0f}", **place}}
    # A trace's own times do not say how many conversations are under way.
    marks, x_title = [mark] * (not load.is_paced_by_trace), "Conversations under way"
    log = {"type": "log", "dtick": "D2", "tickformat": ",d", "minorloglabels": "complete"}
    # With room at both ends, so that the mark is not taken for an axis.
    widest = max(*levels, own)
    both = {"shapes": marks, "xaxis": {"range": [-0.03 * widest, 1.05 * widest]}}
    return [
        overlay(hits, x_title, "Found in the cache (%)", yaxis={"range": [0, 100]}, **both),
        overlay(waits, x_title, "Time to first token (ms)", yaxis=log, **both),
    ]
