"""Known faults and published scores: in brief for the Quality row, and whole with their sources."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.core.words import capital, listed
from workbench.decision.evaluation import Evaluation
from workbench.decision.published import Published, points
from workbench.memory.faults import Finding
from workbench.views import theme
from workbench.views.document import blocks as b

if TYPE_CHECKING:
    import plotly.graph_objects as go

_NO_PASS = "Other people measured these, on other prompts. They are a hint, and never a pass."


def fault_cell(found: Finding) -> b.Cell:
    detail = found.ways_round if found.rules_out else "Unconfirmed. Not tested on your prompts."
    return b.Cell(capital(found.in_brief), detail)


def published_cell(published: Published) -> b.Cell:
    """The nearest group's figures, and any other group that lost more."""
    first, *others = published.groups
    detail = first.figures
    if published.in_halves or first.rows[0].weights == "fp8_checkpoint":
        detail = f"With {first.tested}{' alone' * published.in_halves}: {detail}"
    if not published.same_model:
        detail = f"{published.models(first, most=1)}. {detail}"
    worst = min(others, key=lambda group: group.worst_change, default=first)
    if worst.worst_change < first.worst_change:
        where = "On long contexts" if worst.long_context else "On short tasks"
        if worst.tested != first.tested:
            where = f"With {worst.tested}{' on long contexts' * worst.long_context}"
        detail += f". {where}, worst {points(worst.worst_change)}"
    whose = "this model" if published.same_model else "its family"
    return b.Cell(f"Published for {whose}", f"{detail}. Not tested on your prompts.")


def evidence_blocks(variants: Sequence[Evaluation]) -> list[b.Block]:
    """Every fault and every score that bears on these variants, each once."""
    faults: dict[str, list[str]] = {}
    for each in variants:
        for found in each.known_faults:
            faults.setdefault(found.note.text, []).append(each.name)
    groups = {g: each.published for each in reversed(variants) for g in each.published.groups}
    sentences = [published.sentence(group) for group, published in reversed(groups.items())]
    scores = dict.fromkeys(row for each in variants for row in each.published.scores)
    sources = dict.fromkeys(f"{row.study}: {row.source}" for row in scores)
    rows = [
        {
            "Model": row.checkpoint or row.model,
            "Changed": capital(each.tested),
            "Task": row.task + (f", {row.context_tokens:,} tokens" if row.context_tokens else ""),
            "Before": f"{row.baseline_score:g}",
            "After": f"{row.score:g}",
            "Change": points(row.change),
            "Run on": ", ".join(filter(None, [row.engine, row.gpu, row.note])),
            "Source": row.study,
        }
        for each in reversed(groups)
        for row in each.rows
    ]
    known = b.Bullets([f"{listed(names)}: {text}" for text, names in faults.items()])
    published: list[b.Block] = [b.Bullets(sentences), b.Text(_NO_PASS, "soft")]
    return [
        b.Section("Known faults", [known]),
        b.Section("Published scores", published if rows else []),
        b.Section("Sources of the scores", [b.Bullets(list(sources))]),
        b.Section("Every score", [b.Table(rows)]),
    ]


def scores_figure(variants: Sequence[Evaluation]) -> "go.Figure | None":
    """A line for each group of scores, with a point for each task. None without any."""
    groups = {group: each for each in reversed(variants) for group in each.published.groups}
    if not groups:
        return None
    traces = []
    for group, each in reversed(groups.items()):
        whose = "this model" if each.published.same_model else "its family"
        span = "long contexts" if group.long_context else "short tasks"
        label = f"{capital(group.tested)}<br>{span}, {whose}"
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": [row.change for row in group.rows],
                "y": [label] * len(group.rows),
                "text": [theme.literal(f"{row.model}, {row.task}") for row in group.rows],
                "hovertemplate": "%{x:+.1f}: %{text}<extra></extra>",
                "marker": {"color": theme.variant_colour(each.variant), "size": 9, "opacity": 0.6},
            }
        )
    figure = theme.figure(
        traces,
        "Published change in score (points)",
        "",
        showlegend=False,
        height=130 + 50 * len(traces),
        yaxis={"autorange": "reversed", "automargin": True},
    )
    return figure.add_vline(0, line_color=theme.NEUTRAL)
