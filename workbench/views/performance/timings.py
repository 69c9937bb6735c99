"""Timed points for reading: their tables, and a result as a document."""

import pandas as pd

from workbench.performance.analysis.beside import Beside
from workbench.performance.analysis.speed_findings import FIGURES, load_note
from workbench.performance.points import LoadSummary, figure_of, range_of
from workbench.views.document import blocks as b

_LOAD = ("variant", "sweep", "input_tokens", "output_tokens", "concurrency")


def summary_table(summary: list[LoadSummary]) -> pd.DataFrame:
    """Each figure with half the range of its repeats."""
    paced = any(row["request_rate_per_s"] for row in summary)
    columns = [*_LOAD, *["request_rate_per_s"] * paced]
    table = pd.DataFrame(
        {name: row.get(name) for name in columns} | {name: _shown(row, name) for name in FIGURES}
        for row in summary
    )
    if any(row["sweep"] == "traffic" for row in summary):
        table["prefix_hit_share"] = [_share(row["prefix_hit_share"]) for row in summary]
    for name in ("input_tokens", "output_tokens"):
        if any(row.get(name) is None for row in summary):
            table[name] = [str(row.get(name) or "unknown") for row in summary]
    return table


def beside_rows(found: list[Beside]) -> list[dict[str, str]]:
    def both(timed: float | None, predicted: float) -> str:
        return f"{f'{timed:,.1f}' if timed else 'unknown'} (predicted: {predicted:,.1f})"

    return [
        {
            "Variant": row["variant"],
            "Load": f"{load_note(row)}, {row['output_tokens']:,} out",
            "Origin": row["origin"],
            "First token (ms)": both(row["ttft_p50_ms"], speed.ttft_ms),
            "Each token after (ms)": both(row["tpot_p50_ms"], speed.tpot_ms),
            "Output (tokens/s)": both(row["output_tokens_per_s"], speed.output_tokens_per_s),
        }
        for row, speed in ((each.timed, each.predicted) for each in found)
    ]


def beside_prediction(summary: list[LoadSummary]) -> b.Document:
    """The loads of a traffic sweep, each figure with the one that was predicted for it."""

    def both(row: LoadSummary, name: str) -> str:
        timed, predicted = figure_of(row, name), figure_of(row, f"predicted_{name}")
        return ("unknown" if timed is None else f"{timed:,.1f}") + (
            "" if predicted is None else f" ({predicted:,.1f})"
        )

    sent = [row for row in summary if row["sweep"] == "traffic"]
    rows = [
        {
            "Variant": row["variant"],
            "At once": f"{row['concurrency']:,}" if row["concurrency"] else "no cap",
            "Found in the cache": _share(row["prefix_hit_share"])
            + (
                ""
                if row["predicted_hit_share"] is None
                else f" ({_share(row['predicted_hit_share'])})"
            ),
            "Output (tokens/s)": both(row, "output_tokens_per_s"),
            "First token (ms)": both(row, "ttft_p50_ms"),
            "Each token after (ms)": both(row, "tpot_p50_ms"),
        }
        for row in sent
    ]
    lead = "Measured, and in brackets predicted for the same requests on the server's own pool."
    if any(row["predicted_tpot_p50_ms"] is None for row in sent):
        lead += " Speed is predicted only for a model and a GPU that the planner knows."
    return [b.Text(lead), b.Table(rows)] if rows else []


def document(
    experiment_id: str,
    origin: str,
    findings: list[str],
    cautions: list[str],
    summary: list[LoadSummary],
) -> b.Document:
    table = summary_table(summary)
    rows = [{str(k): str(v) for k, v in row.items()} for row in table.to_dict("records")]
    return [
        *map(b.Text, findings),
        b.Warnings(cautions),
        b.Text(f"Experiment {experiment_id}, {origin}. Medians of the repeats:"),
        b.Table(rows),
        *beside_prediction(summary),
    ]


def _share(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.0%}"


def _shown(row: LoadSummary, name: str) -> str:
    value, spread = figure_of(row, name), range_of(row, name)
    text = "unknown" if value is None else f"{value:,.1f}"
    return f"{text} ± {(spread[1] - spread[0]) / 2:,.1f}" if spread else text
