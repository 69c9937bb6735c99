"""A stored comparison, as notebooks see it."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Never, NotRequired, TypedDict

import pandas as pd

from workbench.core.errors import InputError
from workbench.core.rows import RunRow
from workbench.quality.analysis.margins import Margins, with_changes
from workbench.quality.analysis.results import Assessment, Results
from workbench.views.quality import diagnosis_words, quality_tables, quality_words, token_view
from workbench.views.quality.tool_failures import ToolFailures, failures_of

if TYPE_CHECKING:
    import plotly.graph_objects as go

__all__ = ["Assessment", "Experiment", "ExperimentSummary", "Margins"]


class ExperimentSummary(TypedDict):
    """What `kv-workbench run --json` prints."""

    experiment_id: str
    variants: list[quality_tables.SummaryRow]
    warnings: list[str]
    diagnosis: NotRequired[list[str]]
    commands: NotRequired[list[str]]


@dataclass(frozen=True, repr=False, eq=False)
class Experiment(Results):
    """`runs`, `prompts`, `outputs` and `tokens` are its rows of those tables, as pandas frames."""

    def summary(
        self,
        *,
        kl_nats: float | None = None,
        flip_share: float | None = None,
        near_tie_nats: float | None = None,
        task_drop: float | None = None,
        confidence: float | None = None,
        min_prompts: int | None = None,
        **unknown: Never,
    ) -> pd.DataFrame:
        """A row for each variant. Pass margins to judge it afresh; what is stored stays.

        They are the `margin_*` options of `run`. One that is left out stays as at launch.
        """
        changed = with_changes(
            self.margins,
            kl_nats=kl_nats,
            flip_share=flip_share,
            near_tie_nats=near_tie_nats,
            task_drop=task_drop,
            confidence=confidence,
            min_prompts=min_prompts,
            **unknown,
        )
        return pd.DataFrame(quality_tables.summary_rows(self, self.assess(changed)))

    @property
    def candidates(self) -> list[RunRow]:
        """The runs that are judged: all but the baseline and its repeats."""
        return [run for run in self.run_rows if not self.is_control(run)]

    def passes(
        self, *, fail_on_degraded: bool = True, fail_unless_within_margin: bool = False
    ) -> bool:
        """Whether its verdicts get through the gates, as for a release check.

        Args:
            fail_on_degraded: Fail when any candidate is degraded.
            fail_unless_within_margin: Fail unless there are candidates, all within margin.
        """
        verdicts = {each.verdict.name for each in self.assess() if not each.is_control}
        if fail_unless_within_margin:
            return verdicts == {"within_margin"}
        return not (fail_on_degraded and "degraded" in verdicts)

    def to_dict(self) -> ExperimentSummary:
        """The verdicts and figures as plain values."""
        assessments = self.assess()
        answer: ExperimentSummary = {
            "experiment_id": self.experiment_id,
            "variants": quality_tables.summary_rows(self, assessments),
            "warnings": self.warnings,
        }
        if lines := quality_tables.diagnosis_lines(self, assessments):
            answer["diagnosis"] = lines
            answer["commands"] = quality_tables.recipe_commands(self, assessments)
        return answer

    def tasks(self) -> pd.DataFrame:
        """Scores for each variant and task, with right-to-wrong and wrong-to-right apart."""
        return quality_tables.task_table(self.assess())

    def tool_failures(self) -> ToolFailures:
        """The failed tool calls by context depth, with the part that differs marked."""
        return failures_of(self)

    def token_view(
        self, variant: str | None = None, prompt_index: int | None = None
    ) -> token_view.TokenView:
        """The outputs token by token. By default every variant, and the worst prompts first.

        `variant` is a variant's name or its label.
        """
        runs = [r for r in self.run_rows if variant in (None, r["variant"], self.name_of(r))]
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
        return f"Experiment({self.experiment_id!r}: {quality_words.headline(self.assess())})"

    def _repr_html_(self) -> str:
        assessments, failures = self.assess(), self.tool_failures()
        lead, *said = [
            *quality_words.findings(assessments),
            *diagnosis_words.advice(self, assessments),
            *self.warnings,
        ]
        details = [
            quality_tables.statistics_key(self.margins),
            *quality_tables.reasons(assessments),
            self.scope(assessments[-1].run),
        ]
        return (
            f"<p><b>{html.escape(lead)}</b></p>{_paragraphs(said)}"
            + quality_tables.verdict_table(assessments).to_html(index=False)
            + f"<details><summary>The statistics</summary>{_paragraphs(details)}</details>"
            + ("" if failures.calls.empty else failures._repr_html_())
        )


def _paragraphs(texts: list[str]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in texts)
