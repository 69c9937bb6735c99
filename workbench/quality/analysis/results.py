"""A quality experiment's stored rows, and what follows from them."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import pandas as pd

from workbench.core.model_id import model_that_ran
from workbench.core.rows import records
from workbench.core.variants import parse_variant
from workbench.quality.analysis.figures import Figures, measure
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.recipe import prompts_to_hold_out
from workbench.quality.analysis.verdict import Verdict, judge

EMULATION_CAVEAT = (
    "This shows what the format costs. A real kernel can be worse than its format, so confirm a "
    "pass on vLLM."
)


@dataclass(frozen=True)
class Assessment:
    run: dict[str, Any]
    # True for the baseline, and for a variant that repeats it on the same server.
    is_control: bool
    figures: Figures
    verdict: Verdict
    # The variant's name, with whatever else tells it from the other runs.
    name: str

    @property
    def label(self) -> str:
        """The name, marked where it stands for the noise floor."""
        repeat = f" {self.run['position'] + 1}" if self.run["position"] else ""
        return f"{self.name} (control{repeat})" if self.is_control else self.name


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
        return Margins.checked(**self._request.get("margins", {}))

    @cached_property
    def _request(self) -> dict[str, Any]:
        return dict(json.loads(self.info["spec_json"] or "{}"))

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

    def is_control(self, run: dict[str, Any]) -> bool:
        """Another server is a candidate, whatever it is declared as."""
        baseline, urls = self.run_rows[0], self._request.get("urls")
        same_server = not urls or urls[run["position"]] == urls[0]
        return same_server and parse_variant(run["variant"]) == parse_variant(baseline["variant"])

    def name_of(self, run: dict[str, Any]) -> str:
        """A run's variant, with its release, model or server where the runs differ in those."""
        return self._names[run["run_id"]]

    @cached_property
    def _names(self) -> dict[str, str]:
        marks = {
            run["run_id"]: (self._model_of(run), self._engine_of(run)) for run in self.run_rows
        }
        differing = [len(set(values)) > 1 for values in zip(*marks.values(), strict=True)]
        parts = {
            run["run_id"]: [run["variant"], *compress(marks[run["run_id"]], differing)]
            for run in self.run_rows
        }
        uses = Counter(map(tuple, parts.values()))
        names = {}
        for run in self.run_rows:
            variant, *notes = own = parts[run["run_id"]]
            if uses[tuple(own)] > 1 and not self.is_control(run):
                notes.append(f"run {run['position'] + 1}")
            names[run["run_id"]] = f"{variant} ({', '.join(notes)})" if notes else variant
        return names

    def assess(self, margins: Margins | None = None) -> list[Assessment]:
        """Every run's statistics and verdict. The baseline's are those of its control."""
        margins = margins or self.margins
        runs = self.run_rows
        to_give = prompts_to_hold_out if self.info["kind"] == "diagnosis" else int
        assessments: list[Assessment] = []
        for run in runs:
            figures = measure(
                self.tokens_of(run),
                self.outputs_of(run),
                self.outputs_of(runs[0]),
                self.prompts,
                margins,
            )
            is_control = self.is_control(run)
            control = None if is_control else assessments[0].figures
            verdict = judge(figures, margins, run["kl_method"] == "exact", control, to_give)
            assessments.append(Assessment(run, is_control, figures, verdict, self.name_of(run)))
        return assessments

    def scope(self, run: dict[str, Any]) -> str:
        """What a verdict holds for."""
        contexts, baseline = self.tokens_of(run)["context_tokens"], self.run_rows[0]
        ran, against = (f"{self._model_of(r)} with {self._engine_of(r)}" for r in (run, baseline))
        if ran != against:
            ran += f" against {against}"
        declared = "" if run["settings_verified"] else ", settings as declared and not verified"
        caveat = f" {EMULATION_CAVEAT}" if run["origin"] == "emulated" else ""
        return (
            f"{run['origin'].capitalize()} for {ran}, backend {run['backend'] or 'unknown'}"
            f"{declared}, at contexts of {contexts.min():,} to {contexts.max():,} tokens. Run it "
            f"again after an upgrade, or for longer contexts.{caveat}"
        )

    def _model_of(self, run: dict[str, Any]) -> str:
        return model_that_ran(self.info["model"], run["served_model"])

    def _engine_of(self, run: dict[str, Any]) -> str:
        release = run["engine_version"] or "of an unknown release"
        return f"vLLM {release}" if self.info["engine"] == "vllm" else release

    def prompts_by_divergence(self, run: dict[str, Any]) -> pd.DataFrame:
        """The prompts, worst first by the KL of their whole output."""
        by_prompt = self.tokens_of(run).fillna({"kl_nats": math.inf}).groupby("prompt_index")
        figures = by_prompt.agg(
            total_kl_nats=("kl_nats", "sum"),
            max_kl_nats=("kl_nats", "max"),
            flips=("flipped", "sum"),
        )
        ranked = self.prompts.join(figures, on="prompt_index")
        return ranked.sort_values(["total_kl_nats", "prompt_index"], ascending=[False, True])
