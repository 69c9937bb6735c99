"""A stored comparison, as notebooks see it."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.core.errors import InputError
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.results import Results
from workbench.views.quality import quality_tables, token_view

if TYPE_CHECKING:
    import plotly.graph_objects as go


@dataclass(frozen=True, repr=False, eq=False)
class Experiment(Results):
    """`runs`, `prompts`, `outputs` and `tokens` are its rows of those tables, as pandas frames."""

    def summary(self, **margins: Any) -> pd.DataFrame:
        """A row for each variant. Pass margins, such as `kl_nats=0.005`, to judge it afresh."""
        changed = Margins.checked(**self.margins.model_dump() | margins)
        return pd.DataFrame(quality_tables.summary_rows(self, self.assess(changed)))

    def tasks(self) -> pd.DataFrame:
        """Scores for each variant and task, with right-to-wrong and wrong-to-right apart."""
        return quality_tables.task_table(self.assess())

    def token_view(
        self, variant: str | None = None, prompt_index: int | None = None
    ) -> token_view.TokenView:
        """The outputs token by token. By default every variant, and the worst prompts first."""
        runs = [run for run in self.run_rows if variant in (None, run["variant"])]
        if not runs:
            raise InputError(f"No variant {variant!r}. It has {', '.join(self.runs['variant'])}.")
        if prompt_index is not None and prompt_index not in set(self.prompts["prompt_index"]):
            raise InputError(f"prompt_index must be from 0 to {len(self.prompts) - 1}.")
        variants = [run for run in runs if run["position"]] or runs
        return token_view.build(self, variants, prompt_index)

    def charts(self) -> "dict[str, go.Figure]":
        """Plotly figures by title."""
        from workbench.views.quality import quality_charts

        return quality_charts.all_charts(self, self.assess(), self.margins)

    def diagnosis(self) -> list[str]:
        """For the result of `diagnose`: its findings, and then its recommendation."""
        return quality_tables.diagnosis_lines(self, self.assess())

    def __repr__(self) -> str:
        return f"Experiment({self.experiment_id!r}: {quality_tables.headline(self.assess())})"

    def _repr_html_(self) -> str:
        assessments = self.assess()
        notes = [f"{each.label}: {each.verdict.reason}" for each in assessments[1:]]
        notes += [*self.warnings, self.scope(assessments[-1].run)]
        return (
            f"<p><b>{html.escape(quality_tables.headline(assessments))}</b></p>"
            + quality_tables.verdict_table(assessments).to_html(index=False)
            + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        )
