"""A quality experiment's stored rows, and what follows from them."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import pandas as pd
import pyarrow as pa

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.rows import ExperimentRow, RunRow, as_frame, rows_of
from workbench.core.scores import common_prefix_length
from workbench.core.variants import Variant
from workbench.quality.analysis.arms import Arms
from workbench.quality.analysis.decoding import measure_decoded
from workbench.quality.analysis.figures import Figures, measure, with_decoded
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.obstacles import REPLAY_ONLY, not_in_force
from workbench.quality.analysis.recipe import prompts_to_hold_out
from workbench.quality.analysis.verdict import Verdict, judge

_NOT_SCORES = [
    *("experiment_id", "text"),
    *("top_ids", "top_logprobs_nats", "baseline_top_ids", "baseline_top_logprobs_nats"),
]


class Split(NamedTuple):
    """Where an output first leaves the baseline's. A piece is None where its reply ended."""

    number: int  # of the token, from 1
    piece: str | None
    baseline_piece: str | None


@dataclass(frozen=True)
class Assessment:
    run: RunRow
    # True for the baseline, and for a variant that repeats it on the same server.
    is_control: bool
    figures: Figures
    verdict: Verdict
    # The variant's name, with whatever else tells it from the other runs.
    name: str
    # One for each output that differs from the baseline's. None unless there is only one prompt.
    splits: tuple[Split, ...] | None = None
    # Judged on the prompts that a diagnosis kept aside.
    held_out: bool = False

    @property
    def label(self) -> str:
        """The name, marked where it stands for the noise floor."""
        repeat = f" {self.run['position'] + 1}" if self.run["position"] else ""
        return f"{self.name} (control{repeat})" if self.is_control else self.name


class _FrameOnDemand:
    """A field that also takes an Arrow table, and makes a frame of it only when it is read.

    In pandas each list of top tokens is an array of its own, which triples their memory.
    """

    def __set__(self, results: "Results", rows: "pd.DataFrame | pa.Table") -> None:
        vars(results)["_tokens"] = rows

    def __get__(self, results: "Results | None", owner: type) -> pd.DataFrame:
        if results is None:
            raise AttributeError  # which tells `dataclass` that the field has no default
        if not isinstance(results._tokens, pd.DataFrame):
            self.__set__(results, as_frame(results._tokens))
        return cast(pd.DataFrame, results._tokens)


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    """One row of `experiments`, and that experiment's rows of the other tables."""

    info: ExperimentRow
    runs: pd.DataFrame
    prompts: pd.DataFrame
    outputs: pd.DataFrame
    tokens: _FrameOnDemand = _FrameOnDemand()
    vocabulary: pd.DataFrame = field(default_factory=pd.DataFrame)
    # A diagnosis has these too.
    cache_trials: pd.DataFrame | None = None
    cache_ranges: pd.DataFrame | None = None
    # A comparison on vLLM has these.
    decoded_tokens: pd.DataFrame | None = None
    _tokens: "pd.DataFrame | pa.Table" = field(init=False)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """`tokens` without the text and the lists of top tokens, which statistics do not need."""
        rows = self._tokens
        if isinstance(rows, pd.DataFrame):
            return rows.drop(columns=_NOT_SCORES, errors="ignore")
        frame: pd.DataFrame = rows.drop_columns(_NOT_SCORES).to_pandas(split_blocks=True)
        return frame.astype({"flipped": "boolean"}) if rows["flipped"].null_count else frame

    def tokens_in(self, prompt_indices: Collection[int]) -> pd.DataFrame:
        """The rows of `tokens` for these prompts."""
        rows, chosen = self._tokens, self.scores["prompt_index"].isin(prompt_indices)
        if isinstance(rows, pd.DataFrame):
            return rows[chosen]
        return as_frame(rows.filter(chosen.to_numpy()))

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
    def run_rows(self) -> list[RunRow]:
        """The runs in order, with None for what is unknown."""
        return rows_of(RunRow, self.runs.sort_values("position"))

    @property
    def warnings(self) -> list[str]:
        noted = [text for texts in self.runs["warnings"].dropna() for text in texts]
        if unfinished := tuple(self.info["variants"])[len(self.runs) :]:
            noted.insert(
                0,
                notes.warning(
                    "runs_unfinished", "Not finished: {variants:commas}.", variants=unfinished
                ).text,
            )
        return list(dict.fromkeys(noted))

    def tokens_of(self, run: RunRow) -> pd.DataFrame:
        return self.tokens[self.tokens["run_id"] == str(run["run_id"])]

    def scores_of(self, run: RunRow) -> pd.DataFrame:
        return self.scores[self.scores["run_id"] == str(run["run_id"])]

    def outputs_of(self, run: RunRow) -> pd.DataFrame:
        return self.outputs[self.outputs["run_id"] == str(run["run_id"])]

    @cached_property
    def arms(self) -> Arms:
        request = self._request
        return Arms(self.info, self.run_rows, request.get("urls") or [], request.get("model"))

    def is_control(self, run: RunRow) -> bool:
        return self.arms.is_control(run)

    def variant_of(self, run: RunRow) -> Variant:
        return self.arms.variant_of(run)

    def name_of(self, run: RunRow) -> str:
        return self.arms.names[run["run_id"]]

    def assess(self, margins: Margins | None = None) -> list[Assessment]:
        """Every run's statistics and verdict. The baseline's are those of its control."""
        margins = margins or self.margins
        runs = self.run_rows
        held_out = self.info["kind"] == "diagnosis"
        to_give = prompts_to_hold_out if held_out else int
        assessments: list[Assessment] = []
        for run in runs:
            figures = self._figures(run, margins)
            is_control = self.is_control(run)
            control = None if is_control else assessments[0].figures
            exact, obstacles = run["kl_method"] == "exact", self.obstacles(run) if control else []
            verdict = judge(figures, margins, exact, control, to_give, obstacles)
            splits = self._splits(run) if figures.prompts == 1 else None
            assessments.append(
                Assessment(run, is_control, figures, verdict, self.name_of(run), splits, held_out)
            )
        return assessments

    def obstacles(self, run: RunRow) -> list[Note]:
        """Why it can earn no pass, whatever its figures."""
        found = not_in_force(run, self.run_rows[0], self.outputs_of(run))
        return found + [REPLAY_ONLY] * bool(run.get("replay_only"))

    def _figures(self, run: RunRow, margins: Margins) -> Figures:
        outputs, before = self.outputs_of(run), self.outputs_of(self.run_rows[0])
        figures = measure(self.scores_of(run), outputs, before, self.prompts, margins)
        tokens = self.decoded_tokens
        if tokens is None or not (own := tokens["run_id"] == run["run_id"]).any():
            return figures
        temperature = self._request.get("temperature", 0)
        decoded = measure_decoded(tokens[own], self.prompts, margins, temperature)
        return with_decoded(figures, decoded, run["scored_by"] == "replay")

    def _splits(self, run: RunRow) -> tuple[Split, ...]:
        ours, theirs = (
            self.outputs_of(each).sort_values("prompt_index").to_dict("records")
            for each in (run, self.run_rows[0])
        )
        splits = []
        for own, baseline in zip(ours, theirs, strict=False):
            own_ids, baseline_ids = list(own["token_ids"]), list(baseline["token_ids"])
            if own_ids != baseline_ids:
                index = common_prefix_length(own_ids, baseline_ids)
                splits.append(Split(index + 1, _piece(own, index), _piece(baseline, index)))
        return tuple(splits)

    def scope(self, run: RunRow) -> str:
        """What a verdict holds for, in words."""
        contexts = self.scores_of(run)["context_tokens"]
        both = dict.fromkeys(map(self.arms.identity, [run, self.run_rows[0]]))
        compared = " against ".join(" with ".join(each) for each in both)
        declared = ""
        if not run["settings_verified"]:
            which = "the cache as its server reports it, other " * bool(run["resolved_kv_dtype"])
            declared = f", {which}settings as declared and not verified"
        text = (
            f"{run['origin'].capitalize()} for {compared}, backend {run['backend'] or 'unknown'}"
            f"{declared}, at contexts of {contexts.min():,} to {contexts.max():,} tokens. Run it "
            "again after an upgrade, or for longer contexts."
        )
        if run["origin"] == "emulated":
            text += (
                " This shows what the format costs, and does not cover vLLM's decoding. A real "
                "kernel can be worse than its format, so confirm a pass on vLLM."
            )
        return text + " Decoding was not checked." * bool(run.get("replay_only"))

    def prompts_by_divergence(self, run: RunRow) -> pd.DataFrame:
        """The prompts, worst first by the KL of their whole output."""
        by_prompt = self.scores_of(run).fillna({"kl_nats": math.inf}).groupby("prompt_index")
        figures = by_prompt.agg(
            total_kl_nats=("kl_nats", "sum"),
            max_kl_nats=("kl_nats", "max"),
            flips=("flipped", "sum"),
        )
        ranked = self.prompts.join(figures, on="prompt_index")
        return ranked.sort_values(["total_kl_nats", "prompt_index"], ascending=[False, True])


def _piece(output: dict[Any, Any], index: int) -> str | None:
    # The last token of a reply that stopped by itself is the end token.
    written = len(output["pieces"]) - (output["finish_reason"] == "stop")
    return str(output["pieces"][index]) if index < written else None
