"""A run's drift on one scale with its margin and with published formats."""

import statistics

import plotly.graph_objects as go

from workbench.catalog.evidence_scores import kl_by_format
from workbench.views.theme import NEUTRAL, literal

_ROW_HEIGHT = 30


def add_published(chart: go.Figure) -> go.Figure:
    """A line of points for each format, below the variants that `chart` already has."""
    formats = kl_by_format()
    for name in sorted(
        formats, key=lambda n: statistics.median(r.mean_kl_nats for r in formats[n])
    ):
        rows = formats[name]
        chart.add_scatter(
            x=[row.mean_kl_nats for row in rows],
            y=[f"{name} (published)"] * len(rows),
            text=[
                literal(f"{row.model}, {row.weights} weights, {row.cache} cache")
                + f"<br>{literal('/'.join(row.source.split('/')[2:5]))}"
                for row in rows
            ],
            hovertemplate="%{x:.2g}: %{text}<extra></extra>",
            mode="markers",
            marker={"color": NEUTRAL, "symbol": "circle-open", "size": 8},
            name=f"{name} (published)",
        )
    return chart.update_layout(height=max(360, 100 + _ROW_HEIGHT * len(chart.data)))
