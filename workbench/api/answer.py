"""The one way from a question to its answer. Every page and command that advises comes here."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from workbench.api.evidence import Evidence, stored_evidence
from workbench.core.files import write_file
from workbench.core.notes import Note
from workbench.decision import explain
from workbench.decision.choose import Decision, choose
from workbench.decision.evaluate import evaluate
from workbench.decision.evaluation import Evaluation
from workbench.decision.headline import headline
from workbench.decision.one_server import DecidedServer, one_server, replica
from workbench.decision.question import SEARCHABLE_FLAGS, Question
from workbench.decision.wider import on_more_gpus
from workbench.memory.setup import Setup
from workbench.views.decision.answer import answer_document, report_document
from workbench.views.document.blocks import Document
from workbench.views.document.html import to_html_file
from workbench.views.document.markdown import to_markdown
from workbench.views.document.shown import Shown

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from workbench.views.decision.fleet_chart import Latency

__all__ = [
    "SEARCHABLE_FLAGS",
    "Answer",
    "DecidedServer",
    "Evaluation",
    "Question",
    "on_more_gpus",
    "one_server",
    "replica",
]


@dataclass(frozen=True, repr=False, eq=False)
class Answer(Shown):
    """What to serve, why, what is still unmeasured, and the command that serves it."""

    decision: Decision
    evidence: Evidence

    @classmethod
    def to(cls, question: Question, evidence: Evidence | None = None) -> Self:
        """By default the evidence is read from the store."""
        evidence = evidence or stored_evidence()
        return cls(choose(question, evaluate(question, evidence)), evidence)

    @property
    def best(self) -> Evaluation | None:
        """The advised variant with its figures. None when nothing can be advised."""
        return self.decision.chosen

    @property
    def variant(self) -> str | None:
        return self.best.name if self.best else None

    @property
    def setup(self) -> Setup | None:
        """What `command` serves."""
        return self.best.setup if self.best else None

    @property
    def command(self) -> str | None:
        return self.best.command if self.best else None

    @property
    def sentence(self) -> str:
        return headline(self.decision)

    @cached_property
    def reason_notes(self) -> list[Note]:
        return explain.reasons(self.decision, self.evidence, self.best)

    @property
    def reasons(self) -> list[str]:
        return [note.text for note in self.reason_notes]

    @property
    def unmeasured(self) -> list[str]:
        return explain.unmeasured(self.best) if self.best else []

    def chart(self, latency: "Latency" = "ttft") -> "go.Figure":
        """For a fleet: cost against the p95 of "ttft" or "tpot", as each option gains replicas."""
        from workbench.views.decision.fleet_chart import fleets_figure

        return fleets_figure(self.decision, latency)

    def document(self) -> Document:
        return answer_document(self.decision, self.evidence)

    def html(self) -> str:
        """The decision as one file that opens offline."""
        return to_html_file(*report_document(self.decision, self.evidence))

    def markdown(self) -> str:
        """The decision, for a pull request."""
        return to_markdown(*report_document(self.decision, self.evidence))

    def write_report(self, path: str | Path) -> Path:
        """Markdown if the name ends in `.md`, and HTML otherwise."""
        markdown = Path(path).suffix.lower() == ".md"
        return write_file(path, (self.markdown() if markdown else self.html()).encode())
