"""A plan as a notebook shows it."""

from html import escape

from workbench.memory.plan import Plan
from workbench.views.html_blocks import html_list
from workbench.views.memory.caveats import split_caveats
from workbench.views.memory.plan_text import PART_LABELS, precision_words


class DisplayedPlan(Plan):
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
        return (
            f"<p><b>{escape(self.headline)}</b></p>"
            f"<p>Predicted for vLLM {self.setup.version}: {escape(precision_words(self))}.</p>"
            f"<table><tr><th>On each GPU</th><th>GiB</th></tr>{rows}</table>"
            f"{notes}<pre>{escape(self.command)}</pre>"
        )
