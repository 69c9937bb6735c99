"""A plan as a notebook shows it."""

from typing import Any

from workbench.memory.plan import Plan
from workbench.views.document import blocks as b
from workbench.views.document.html import to_html
from workbench.views.memory.caveats import split_caveats
from workbench.views.memory.plan_text import PART_LABELS, precision_words

ESTIMATE_MISSES = "The estimate below misses this, so do not rely on it."


class DisplayedPlan(Plan):
    failed_before: str | None = None  # how a stored start-up of this very set-up failed

    @property
    def failure_words(self) -> str:
        missed = "" if self.verdict == "fails" else f" {ESTIMATE_MISSES}"
        return self.failed_before + missed if self.failed_before else ""

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"failed_before": self.failed_before}

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.failure_words, super().__repr__()]))

    def _repr_html_(self) -> str:
        parts = [
            {"On each GPU": PART_LABELS[part], "GiB": f"{gib:.2f}"}
            for part, gib in self.breakdown_gib.items()
            if gib
        ]
        shown, folded = split_caveats(self)
        return to_html(
            [
                b.Warnings([self.failure_words] if self.failed_before else []),
                b.Lead(self.headline),
                b.Text(f"Predicted for vLLM {self.setup.version}: {precision_words(self)}."),
                b.Table(parts),
                b.Bullets([str(item) for item in (*shown, *self.suggestions)]),
                b.Code(self.command),
                b.Section("How this was estimated", [b.Bullets([note.text for note in folded])]),
            ]
        )
