"""An experiment's report: one HTML file that needs nothing from outside, or Markdown."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from workbench.core.rows import ListedExperiment
from workbench.views.decision.report_example import Example
from workbench.views.decision.statement import stated_rows
from workbench.views.quality.token_view import TokenView

# Markdown, GitHub's mentions and references, and links that need no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>&~$#@!|]|://|www\.|:\w+:|(?<!\w)_|_(?!\w)|^[-+=]|^\d+[.)] ", re.I)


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

    @property
    def byline(self) -> str:
        info = self.info
        when = f"{info['created_at']:%Y-%m-%d %H:%M} UTC"
        return f"{info['model']}, {info['origin']}, {when}, experiment {info['experiment_id']}."

    def html(self) -> str:
        source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
        charts = [
            # Inside the app, Streamlit's own template would leave its colour placeholders.
            (title, go.Figure(chart).update_layout(template="plotly_white").to_json())
            for title, chart in self.charts
        ]
        stated = stated_rows(self.statement)
        return template.render(report=self, charts=charts, plotly=get_plotlyjs(), stated=stated)

    def markdown(self) -> str:
        """The decision and the tables, for a pull request."""
        blocks = [f"### {_literal(self.title)}", _literal(self.byline)]
        blocks += [f"**{_literal(self.advice.sentence)}**"]
        answers = {"What it saves": f"{self.saving} {self.load}", "Risk to quality": self.risk}
        blocks += [
            f"**{name}.** {_literal(text)}" for name, text in answers.items() if text.strip()
        ]
        if example := self.example:
            texts = [("Prompt", example.prompt)]
            texts += [(name, example.shared + ending) for name, ending in example.endings]
            blocks += [f"**One changed output.** {example.caption}"]
            blocks += ["\n".join(f"- {_literal(name)}: {_code(text)}" for name, text in texts)]
        blocks += [_literal(self.not_measured), "#### Details"]
        notes = self.advice.reasons + self.findings + self.cautions
        blocks += ["\n".join(f"- {_literal(note)}" for note in notes)]
        blocks += [_code(command) for command in self.advice.commands]
        stated = {"What a benchmark must state": stated_rows(self.statement)}
        for title, table in (self.tables | stated).items():
            blocks += [f"#### {title}", _markdown_table(table)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def __repr__(self) -> str:
        return f"Report({self.title!r}: {self.advice.sentence})"

    def _repr_markdown_(self) -> str:
        return self.markdown()


def _markdown_table(table: pd.DataFrame) -> str:
    def line(cells: Any) -> str:
        shown = (_literal(str(cell)).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(shown)} |"

    rule = "|---" * len(table.columns) + "|"
    return "\n".join([line(table.columns), rule, *map(line, table.itertuples(index=False))])


def _literal(text: str) -> str:
    """On one line. A backslash would not stop a mention or a link, but a code span does."""
    text = _one_line(text)
    return _code(text) if _MARKUP.search(text) else text


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {_one_line(text)} {fence}"


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
