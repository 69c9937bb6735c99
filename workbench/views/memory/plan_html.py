"""A plan as a notebook shows it."""

from html import escape
from typing import Any

from workbench.memory.plan import Plan
from workbench.views.html_blocks import html_list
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
        rows = "".join(
            f"<tr><td>{PART_LABELS[part]}</td><td>{gib:.2f}</td></tr>"
            for part, gib in self.breakdown_gib.items()
            if gib
        )
        shown, folded = split_caveats(self)
        notes = html_list([str(item) for item in (*shown, *self.suggestions)])
        if folded:
            background = html_list([note.text for note in folded])
            notes += f"<details><summary>How this was estimated</summary>{background}</details>"
        failed = f"<p><b>{escape(self.failure_words)}</b></p>" if self.failed_before else ""
        return (
            f"{failed}<p><b>{escape(self.headline)}</b></p>"
            f"<p>Predicted for vLLM {self.setup.version}: {escape(precision_words(self))}.</p>"
            f"<table><tr><th>On each GPU</th><th>GiB</th></tr>{rows}</table>"
            f"{notes}<pre>{escape(self.command)}</pre>"
        )
