"""Predicted speed, as a terminal, a notebook and a page show it."""

import math

from workbench.core.load import Load
from workbench.core.words import in_words
from workbench.performance.predict.comparison import SpeedComparison
from workbench.performance.predict.server import LIMITS
from workbench.performance.predict.speed import Speed
from workbench.views.document import blocks as b

HOW_TO_READ = (
    "Times are medians, and p95 is the time that 95% of requests stay within. "
    "About 80% of real runs fall in the bracketed ranges."
)


def prediction_document(
    comparison: SpeedComparison, variant: str, answers: list[str], warnings: list[str]
) -> list[b.Block]:
    """The variant that was asked about, beside the one with the other kind of cache."""
    names = sorted(comparison.speeds, key=lambda name: name != variant)
    columns = {_marked(comparison, name): _figures(comparison, name) for name in names}
    rows = [
        {"": label} | {name: figures[label] for name, figures in columns.items()}
        for label in _figures(comparison, variant)
    ]
    heading = b.Lead(_heading(comparison, variant))
    return [heading, b.Table(rows), b.Text(HOW_TO_READ, "soft"), b.Bullets([*answers, *warnings])]


def tradeoff_rows(comparison: SpeedComparison) -> list[dict[str, str]]:
    """Prefill and decode apart, for one request."""
    tradeoffs, rows = {name: comparison.tradeoff(name) for name in comparison.variants}, []
    any_later = any(each.prefill_is_slower for each in tradeoffs.values())
    for name, tradeoff in tradeoffs.items():
        payback = tradeoff.payback_output_tokens
        repaid = {0: "no later start", None: "never"}.get(payback) or f"{payback:,} tokens"
        rows.append(
            {
                "Precision": _marked(comparison, name),
                "Time to first token (ms)": f"{tradeoff.ttft_ms:,.0f}",
                "Gap between tokens (ms)": f"{tradeoff.itl_ms:,.2f}",
            }
            | ({"Reply that makes up for a later start": repaid} if any_later else {})
        )
    return rows


def load_rows(comparison: SpeedComparison) -> list[dict[str, str]]:
    """Each variant under the load as it was given, with ranges."""
    return [
        {"Precision": _marked(comparison, name)} | _under_load(speed, comparison.load)
        for name, speed in comparison.speeds.items()
    ]


def _marked(comparison: SpeedComparison, name: str) -> str:
    if why := comparison.refusals.get(name):
        mark = f" ({'will not start' if why.stops else 'request too long'})"
    else:
        mark = "" if comparison.fits(name) else " (does not fit)"
    return f"{in_words(name)}, {name}{mark}"


def _heading(comparison: SpeedComparison, variant: str) -> str:
    setup = comparison.setup
    count = setup.flags.gpu_count
    gpus = f"{count} × " * (count > 1) + setup.gpu.name
    asked = f"{setup.model.name} on {gpus}, with {comparison.load.words}"
    return f"{asked}. Your set-up is {variant}. Predicted:"


def _figures(comparison: SpeedComparison, variant: str) -> dict[str, str]:
    speed = comparison.speeds[variant]
    achieved, peak = speed.achieved_bandwidth_gb_s, comparison.setup.gpu.bandwidth_gb_s or math.nan
    return {
        "Gap between tokens": _ranged(speed, "itl_ms", 2),
        **_under_load(speed, comparison.load),
        "Bandwidth": f"{achieved:,.0f} GB/s of the card's {peak:,.0f} ({achieved / peak:.0%})",
    }


def _under_load(speed: Speed, load: Load) -> dict[str, str]:
    most = float(f"{speed.max_request_rate:.2g}")
    return {
        "Time per output token": _ranged(speed, "tpot_ms", 2),
        "p95 per output token": _ranged(speed, "p95_tpot_ms", 2),
        "Time to first token": _ranged(speed, "ttft_ms", 0),
        "p95 to first token": _ranged(speed, "p95_ttft_ms", 0),
        "Throughput": _ranged(speed, "output_tokens_per_s", 1, "output tokens/s"),
        "Highest rate": f"about {most:,g} requests/s, limited by {LIMITS[speed.limit]}",
    } | _hits(speed, load)


def _hits(speed: Speed, load: Load) -> dict[str, str]:
    if not (load.has_history or load.recorded):
        return {}
    share = speed.prefix_hit_share
    return {"Found in the cache": "unknown" if share is None else f"{share:.0%} of the prompts"}


def _ranged(speed: Speed, figure: str, digits: int, unit: str = "ms") -> str:
    value = getattr(speed, figure)
    low, high = (float(f"{end:.3g}") for end in speed.ranges[figure])
    ends = " to ".join(f"{end:,.{0 if low >= 20 else 1}f}" for end in (low, high))
    return f"{value:,.{digits}f} {unit} ({ends})"
