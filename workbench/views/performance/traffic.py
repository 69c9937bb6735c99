"""A server's traffic as a table and as a chart."""

from typing import TYPE_CHECKING

from workbench.core.load import Load
from workbench.performance.traffic.traffic import Traffic

if TYPE_CHECKING:
    import plotly.graph_objects as go


def traffic_rows(traffic: Traffic) -> list[dict[str, str]]:
    last = traffic.last
    figures = {
        "Model": last.model,
        "Cache dtype": (
            "auto (the model's own)" if last.kv_cache_dtype == "auto" else last.kv_cache_dtype
        ),
        "Cache size": _shown(last.kv_tokens, "{:,} tokens"),
        "Engines": _shown(len(last.engines) if len(last.engines) > 1 else None, "{}"),
        "Cache in use, at most": _shown(traffic.peak_cache_use, "{:.0%}"),
        "Requests at once, at most": _shown(
            traffic.peak_requests if last.engines else None, "{:,}"
        ),
        "Requests finished": _shown(traffic.requests, "{:,.0f}"),
        "Requests a second": _shown(traffic.request_rate, "{:.3g}"),
        "Requests dropped and redone (preemptions)": _shown(traffic.preemptions, "{:,}"),
        "Prompt tokens found in the prefix cache": _shown(traffic.prefix_hit_share, "{:.0%}"),
        "Prompt": _spread(traffic.mean_input_len, traffic.p95("input_len"), "tokens"),
        "Output": _spread(traffic.mean_output_len, traffic.p95("output_len"), "tokens"),
    }
    times = {"queue_s": "Wait in the queue", "ttft_s": "First token", "itl_s": "Between tokens"}
    for name, label in times.items():
        figures[label] = _spread(traffic.mean(name), traffic.p95(name), "ms", 1000)
    return [{"Seen": label, "Figure": text} for label, text in figures.items() if text]


def _shown(value: float | None, form: str) -> str | None:
    return None if value is None else form.format(value)


def _spread(mean: float | None, p95: float | None, unit: str, scale: int = 1) -> str | None:
    if mean is None:
        return None
    tail = f"; 95% under about {p95 * scale:,.0f}" if p95 and p95 > mean else ""
    return f"{mean * scale:,.0f} {unit} on average{tail}"


def load_options(load: Load) -> dict[str, float]:
    """The load under the names that `speed`, `size` and the pages take."""
    pace = {"request_rate": load.request_rate} if load.request_rate else {}
    given = {
        "input_len": load.input_len,
        "output_len": load.output_len,
        **(pace or {"concurrency": load.concurrency}),
        "length_cv": load.length_cv,
        "prefix_share": load.prefix_share,
    }
    return {name: value for name, value in given.items() if value}


def traffic_chart(traffic: Traffic) -> "go.Figure":
    import plotly.graph_objects as go

    from workbench.views.theme import NEUTRAL, figure

    seen = [each for each in traffic.snapshots if each.engines]
    times = [each.at_s for each in seen if each.at_s is not None]
    timed = bool(times) and len(times) == len(seen)
    x = [each - times[0] for each in times] if timed else list(range(1, len(seen) + 1))
    use = [100 * each.cache_use for each in seen]
    traces = [
        go.Scatter(
            x=x,
            y=use,
            name="Cache in use",
            line_color="#0072B2",
            fill="tozeroy",
            fillcolor="rgba(0, 114, 178, 0.15)",
        ),
        go.Scatter(
            x=x, y=[e.running for e in seen], name="Running", yaxis="y2", line_color=NEUTRAL
        ),
        go.Scatter(
            x=x, y=[e.waiting for e in seen], name="Waiting", yaxis="y2", line_color="#D55E00"
        ),
    ]
    requests = {"title": "Requests", "overlaying": "y", "side": "right", "showgrid": False}
    return figure(
        traces,
        "Time (s)" if timed else "Snapshot",
        "Cache in use (%)",
        yaxis_range=[0, 102],
        yaxis2=requests | {"rangemode": "tozero", "tickmode": "auto"},
    )
