"""An experiment's report: one HTML file that needs nothing from outside, or Markdown."""

from dataclasses import dataclass, field

import pandas as pd
import plotly.graph_objects as go

from workbench.core.rows import ListedExperiment
from workbench.views.decision.report_example import Example
from workbench.views.decision.statement import stated_rows
from workbench.views.document import blocks as b
from workbench.views.document.html import to_html_file
from workbench.views.document.markdown import to_markdown
from workbench.views.quality.token_view import TokenView


@dataclass(frozen=True)
class Advice:
    sentence: str
    reasons: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """`advice`, `saving`, `risk`, `example` and `not_measured` are its first screen."""

    title: str
    info: ListedExperiment
    advice: Advice
    findings: list[str]
    cautions: list[str]
    statement: pd.DataFrame
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    charts: list[tuple[str, go.Figure]] = field(default_factory=list)
    tokens: TokenView | None = None
    # Each is empty where nothing was compared.
    saving: str = ""
    load: str = ""  # the production load behind the saving, if one was given
    risk: str = ""
    example: Example | None = None
    not_measured: str = ""
    evidence: list[b.Block] = field(default_factory=list)  # known faults and published scores

    @property
    def byline(self) -> str:
        info = self.info
        when = f"{info['created_at']:%Y-%m-%d %H:%M} UTC"
        return f"{info['model']}, {info['origin']}, {when}, experiment {info['experiment_id']}."

    def html(self) -> str:
        return to_html_file(self.title, self._document())

    def markdown(self) -> str:
        """The decision and the tables, for a pull request."""
        return to_markdown(self.title, self._document())

    def _document(self) -> list[b.Block]:
        tags = f" Tags: {', '.join(self.info['tags'])}." if self.info["tags"] else ""
        answers = [
            b.Section("What it saves", [b.Text(self.saving), b.Text(self.load, "soft")]),
            b.Section("Risk to quality", [b.Text(self.risk)]),
        ]
        changed: list[b.Block] = []
        if example := self.example:
            changed += [b.Text(example.caption, "soft"), b.Quote("Prompt", example.prompt)]
            changed += [
                b.Quote(name, example.shared, ending or "(it ends here)")
                for name, ending in example.endings
            ]
        return [
            b.Text(self.byline + tags, "soft"),
            b.Lead(self.advice.sentence),
            b.Cards(answers),
            b.Cards([b.Section("One changed output", changed)]),
            b.Text(self.not_measured, "soft"),
            b.Heading("Details"),
            b.Text(self.info["note"] or ""),
            b.Bullets(self.advice.reasons),
            *map(b.Code, self.advice.commands),
            b.Section("Findings", [b.Bullets(self.findings + self.cautions)]),
            *(b.Section(title, [_table(frame)]) for title, frame in self.tables.items()),
            *self.evidence,
            b.Charts(self.charts),
            *([b.Markup("Token by token", self.tokens.fragment)] if self.tokens else []),
            b.Section("What a benchmark must state", [_table(stated_rows(self.statement))]),
        ]

    def __repr__(self) -> str:
        return f"Report({self.title!r}: {self.advice.sentence})"

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _table(frame: pd.DataFrame) -> b.Table:
    names = [*map(str, frame.columns)]
    return b.Table([dict(zip(names, map(str, row), strict=True)) for row in frame.to_numpy(object)])
