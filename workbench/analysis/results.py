"""A quality experiment's stored rows, and what follows from them."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from workbench.analysis.figures import Figures, measure
from workbench.analysis.margins import Margins
from workbench.analysis.rows import records
from workbench.analysis.verdict import Verdict, judge
from workbench.variants import parse_variant


@dataclass(frozen=True)
class Assessment:
    run: dict[str, Any]
    # True for the baseline, and for a variant that repeats it.
    is_control: bool
    figures: Figures
    verdict: Verdict

    @property
    def label(self) -> str:
        """The variant's name, marked where it stands for the noise floor."""
        if not self.is_control:
            return str(self.run["variant"])
        repeat = f" {self.run['position'] + 1}" if self.run["position"] else ""
        return f"{self.run['variant']} (control{repeat})"


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """One row of `experiments`, and that experiment's rows of the other tables."""

    info: dict[str, Any]
    runs: pd.DataFrame
    prompts: pd.DataFrame
    outputs: pd.DataFrame
    tokens: pd.DataFrame
    vocabulary: pd.DataFrame
    # A diagnosis has these too.
    cache_trials: pd.DataFrame | None = None
    cache_ranges: pd.DataFrame | None = None

    @property
    def experiment_id(self) -> str:
        return str(self.info["experiment_id"])

    @property
    def margins(self) -> Margins:
        """The margins that it was launched with."""
        return Margins.checked(**json.loads(self.info["spec_json"] or "{}").get("margins", {}))

    @cached_property
    def run_rows(self) -> list[dict[str, Any]]:
        """The runs in order, with None for what is unknown."""
        return records(self.runs.sort_values("position"))

    @property
    def warnings(self) -> list[str]:
        noted = [text for texts in self.runs["warnings"].dropna() for text in texts]
        if unfinished := list(self.info["variants"])[len(self.runs) :]:
            noted.insert(0, f"Not finished: {', '.join(unfinished)}.")
        return list(dict.fromkeys(noted))

    def tokens_of(self, run: dict[str, Any]) -> pd.DataFrame:
        return self.tokens[self.tokens["run_id"] == str(run["run_id"])]

    def outputs_of(self, run: dict[str, Any]) -> pd.DataFrame:
        return self.outputs[self.outputs["run_id"] == str(run["run_id"])]

    def assess(self, margins: Margins | None = None) -> list[Assessment]:
        """Every run's statistics and verdict. The baseline's are those of its control."""
        margins = margins or self.margins
        runs = self.run_rows
        baseline = parse_variant(runs[0]["variant"])
        assessments: list[Assessment] = []
        for run in runs:
            figures = measure(
                self.tokens_of(run),
                self.outputs_of(run),
                self.outputs_of(runs[0]),
                self.prompts,
                margins,
            )
            is_control = parse_variant(run["variant"]) == baseline
            control = None if is_control else assessments[0].figures
            verdict = judge(figures, margins, run["kl_method"] == "exact", control)
            assessments.append(Assessment(run, is_control, figures, verdict))
        return assessments

    def scope(self, run: dict[str, Any]) -> str:
        """What a verdict holds for."""
        contexts = self.tokens_of(run)["context_tokens"]
        release = run["engine_version"] or "of an unknown release"
        engine = f"vLLM {release}" if self.info["engine"] == "vllm" else release
        declared = "" if run["settings_verified"] else ", settings as declared and not verified"
        return (
            f"{run['origin'].capitalize()} for {self.info['model']} with {engine}, backend "
            f"{run['backend'] or 'unknown'}{declared}, at contexts of {contexts.min():,} to "
            f"{contexts.max():,} tokens. Run it again after an upgrade, or for longer contexts."
        )

    def prompts_by_divergence(self, run: dict[str, Any]) -> pd.DataFrame:
        """The prompts, worst first by the KL of their whole output."""
        by_prompt = self.tokens_of(run).groupby("prompt_index")
        figures = by_prompt.agg(
            total_kl_nats=("kl_nats", "sum"),
            max_kl_nats=("kl_nats", "max"),
            flips=("flipped", "sum"),
        )
        ranked = self.prompts.join(figures, on="prompt_index")
        return ranked.sort_values(["total_kl_nats", "prompt_index"], ascending=[False, True])
