"""Predicted speed, as a terminal, a notebook and a page show it."""

import math
from html import escape

from workbench.performance.predict.comparison import SpeedComparison
from workbench.views.html_blocks import html_list, html_table


def prediction_text(
    comparison: SpeedComparison, variant: str, answers: list[str], warnings: list[str]
) -> str:
    figures = (f"  {label:23}{value}" for label, value in _figures(comparison, variant).items())
    notes = (f"Note: {warning}" for warning in warnings)
    return "\n".join([_heading(comparison, variant), *figures, "", *answers, *notes])


def prediction_html(
    comparison: SpeedComparison, variant: str, answers: list[str], warnings: list[str]
) -> str:
    rows = [{"Weights/cache": name} | _figures(comparison, name) for name in comparison.speeds]
    heading = f"<p><b>{escape(_heading(comparison, variant))}</b></p>"
    return heading + html_table(rows) + html_list(answers + warnings)


def tradeoff_rows(comparison: SpeedComparison) -> list[dict[str, str]]:
    """Prefill and decode apart, for one request."""
    rows = []
    for name in comparison.variants:
        tradeoff = comparison.tradeoff(name)
        payback = tradeoff.payback_output_tokens
        repaid = {0: "not slower", None: "never"}.get(payback) or f"{payback:,} tokens"
        rows.append(
            {
                "Weights/cache": name,
                "Time to first token (ms)": f"{tradeoff.ttft_ms:,.0f}",
                "Gap between tokens (ms)": f"{tradeoff.itl_ms:,.2f}",
                "Output that repays a slower prefill": repaid,
            }
        )
    return rows


def _heading(comparison: SpeedComparison, variant: str) -> str:
    setup, load = comparison.setup, comparison.load
    return (
        f"{setup.model.name} ({variant}) on {setup.gpu.name}, {load.input_len:,} tokens in, "
        f"{load.output_len:,} out, concurrency {load.concurrency:,}. Predicted:"
    )


def _figures(comparison: SpeedComparison, variant: str) -> dict[str, str]:
    speed = comparison.speeds[variant]
    achieved, peak = speed.achieved_bandwidth_gb_s, comparison.setup.gpu.bandwidth_gb_s or math.nan
    return {
        "Gap between tokens": f"{speed.itl_ms:,.2f} ms",
        "Time per output token": f"{speed.tpot_ms:,.2f} ms",
        "Time to first token": f"{speed.ttft_ms:,.0f} ms",
        "Throughput": f"{speed.output_tokens_per_s:,.1f} output tokens/s",
        "Bandwidth": f"{achieved:,.0f} GB/s of the card's {peak:,.0f} ({achieved / peak:.0%})",
    }
