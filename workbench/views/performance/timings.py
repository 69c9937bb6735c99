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


def document(
    experiment_id: str, origin: str, findings: list[str], cautions: list[str], table: pd.DataFrame
) -> b.Document:
    rows = [{str(k): str(v) for k, v in row.items()} for row in table.to_dict("records")]
    return [
        *map(b.Text, findings),
        b.Warnings(cautions),
        b.Text(f"Experiment {experiment_id}, {origin}. Medians of the repeats:"),
        b.Table(rows),
    ]


def _shown(row: LoadSummary, name: str) -> str:
    value, spread = figure_of(row, name), range_of(row, name)
    text = "unknown" if value is None else f"{value:,.1f}"
    return f"{text} ± {(spread[1] - spread[0]) / 2:,.1f}" if spread else text
