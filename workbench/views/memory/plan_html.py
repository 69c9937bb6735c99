"""A plan as a notebook shows it."""

from html import escape

from workbench.memory.plan import Plan
from workbench.views.memory.plan_text import PART_LABELS, precision_words


class DisplayedPlan(Plan):
    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{PART_LABELS[part]}</td><td>{gib:.2f}</td></tr>"
            for part, gib in self.breakdown_gib.items()
            if gib
        )
        items = [*self.warnings[self.verdict == "fails" :], *self.suggestions]
        notes = "".join(f"<li>{escape(str(item))}</li>" for item in items)
        return (
            f"<p><b>{escape(self.headline)}</b></p>"
            f"<p>Predicted for vLLM {self.setup.version}: {escape(precision_words(self))}.</p>"
            f"<table><tr><th>On each GPU</th><th>GiB</th></tr>{rows}</table>"
            f"<ul>{notes}</ul><pre>{escape(self.command)}</pre>"
        )
