"""What happens to hits and to the first token as conversations outgrow each cache."""

from dataclasses import replace

import plotly.graph_objects as go

from workbench.core.words import listed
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
    return found or ["No prompt is found in the cache under this load."]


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
    place = {"textposition": "end", "textangle": 0, "xanchor": "left", "yanchor": "top"}
    mark |= {"label": {"text": "your load", **place}}
    # A trace's own times do not say how many conversations are under way.
    marks, x_title = [mark] * (not load.is_paced_by_trace), "Conversations under way"
    log = {"type": "log", "dtick": "D2", "tickformat": ",d", "minorloglabels": "complete"}
    return [
        overlay(hits, x_title, "Found in the cache (%)", shapes=marks, yaxis={"range": [0, 100]}),
        overlay(waits, x_title, "Time to first token (ms)", shapes=marks, yaxis=log),
    ]
