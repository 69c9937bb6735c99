"""One run's statistics against the baseline, from rows of the `tokens` and `outputs` tables."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.quality.analysis.decoding import Decoded
from workbench.quality.analysis.intervals import (
    Interval,
    mean_interval,
    paired_drop_interval,
    share_interval,
)
from workbench.quality.analysis.margins import Margins

# A baseline that passes less often than this cannot show that a variant is as good.
_INFORMATIVE_SCORE = 0.5
# A share that equals its margin is not over it.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class TaskChange:
    task: str
    prompts: int
    baseline_right: int
    right_to_wrong: int
    wrong_to_right: int
    drop: Interval
    status: str  # degraded, fell, uninformative, within_margin or undecided

    @property
    def right(self) -> int:
        return self.baseline_right - self.right_to_wrong + self.wrong_to_right


class Unanswered(NamedTuple):
    """Replies of which too many ended before their reasoning did."""

    task: str | None  # None for all of the run's
    outputs: int
    answered: int
    baseline_answered: int


@dataclass(frozen=True)
class Figures:
    prompts: int  # distinct ones; a transcript counts once
    tokens: int
    kl_nats: Interval
    kl_p99_nats: float
    agreement: Interval
    clear_flips: Interval
    near_tie_flips: float
    # The baseline's logprob of a replayed token less the variant's, on average.
    logprob_loss_nats: Interval
    tasks: list[TaskChange]
    outputs: int
    # The kind of each collapse that the baseline does not share, and of each that it alone has.
    new_collapses: list[str]
    cured_collapses: list[str]
    # The kind of every collapse, whether the baseline shares it or not.
    collapses: list[str]
    # Tokens without a finite distribution: from this run, and from the baseline that it meets.
    broken_tokens: int
    baseline_broken_tokens: int
    # Where `kl_nats` is an estimate from sampled text: the lower bound from the top logprobs.
    kl_bound_nats: Interval | None = None
    # Replies that reached their answer. None where none of either run has reasoning.
    answered: int | None = None
    unanswered: tuple[Unanswered, ...] = ()
    # None for an emulation, which has no decoding kernels.
    decoded: Decoded | None = None
    by_decoding: bool = False

    @property
    def perplexity_ratio(self) -> Interval:
        return Interval(*(math.exp(min(nats, 700)) for nats in self.logprob_loss_nats))


def measure(
    tokens: pd.DataFrame,
    outputs: pd.DataFrame,
    baseline_outputs: pd.DataFrame,
    prompts: pd.DataFrame,
    margins: Margins,
) -> Figures:
    prompts = prompts.set_index("prompt_index")
    if "sample" in prompts:
        # Every sample of a transcript's turn replays the same recorded tokens.
        again = prompts.index[prompts["recorded"] & (prompts["sample"].astype(float) > 0)]
        tokens = tokens[~tokens["prompt_index"].isin(again)] if len(again) else tokens
    flipped = tokens["flipped"].astype(bool)
    near_tie = tokens["baseline_margin_nats"] <= margins.near_tie_nats
    baseline_broken = ~np.isfinite(tokens["baseline_margin_nats"])
    broken = ~np.isfinite(tokens["kl_nats"])
    per_token = pd.DataFrame(
        {
            "kl": tokens["kl_nats"],
            "same": ~flipped,
            "clear": flipped & ~near_tie,
            "loss": tokens["baseline_logprob_nats"] - tokens["logprob_nats"],
        }
    ).astype(float)
    clusters = per_token.groupby(tokens["prompt_index"].map(prompts["cluster"]))
    totals, counts = clusters.sum(), clusters.count()
    level = margins.confidence
    kl = loss = Interval(math.nan)
    # A mean of the tokens that are left would pass for a mean of them all.
    if not broken.any():
        kl, loss = (mean_interval(totals[name], counts[name], level) for name in ("kl", "loss"))
    bound = None
    if "kl_estimated" in outputs and outputs["kl_estimated"].any():
        kl, bound = loss, kl.not_negative()
    columns = ["prompt_index", "correct", "collapse", "answered"]
    paired = (
        outputs.reindex(columns=columns)
        .merge(
            baseline_outputs.reindex(columns=columns), on="prompt_index", suffixes=("", "_before")
        )
        .join(prompts[["task", "cluster"]], on="prompt_index")
    )
    collapsed, collapsed_before = paired["collapse"].notna(), paired["collapse_before"].notna()
    scored = paired[paired["correct"].notna()]
    reasons = paired[["answered", "answered_before"]].notna().to_numpy().any()
    return Figures(
        prompts=len(totals),
        tokens=len(tokens),
        kl_nats=kl.not_negative(),
        kl_p99_nats=math.nan if broken.any() else float(per_token["kl"].quantile(0.99)),
        agreement=share_interval(totals["same"], counts["same"], level),
        clear_flips=share_interval(totals["clear"], counts["clear"], level),
        near_tie_flips=float((flipped & near_tie).mean()),
        logprob_loss_nats=loss,
        tasks=[_task_change(str(task), rows, margins) for task, rows in scored.groupby("task")],
        outputs=len(paired),
        new_collapses=paired.loc[collapsed & ~collapsed_before, "collapse"].tolist(),
        cured_collapses=paired.loc[collapsed_before & ~collapsed, "collapse_before"].tolist(),
        collapses=paired["collapse"].dropna().tolist(),
        broken_tokens=int((broken & ~baseline_broken).sum()),
        baseline_broken_tokens=int(baseline_broken.sum()),
        kl_bound_nats=bound,
        answered=int(paired["answered"].astype("boolean").fillna(True).sum()) if reasons else None,
        unanswered=tuple(_unanswered(paired, margins)),
    )


def with_decoded(figures: Figures, decoded: Decoded, replay_reads_cache: bool) -> Figures:
    """Where a replay does not read the cache, the decoded replies give the main figures too."""
    figures = replace(figures, decoded=decoded, by_decoding=not replay_reads_cache)
    if replay_reads_cache or figures.broken_tokens:
        return figures
    return replace(figures, **decoded.overall._asdict())


def _unanswered(paired: pd.DataFrame, margins: Margins) -> list[Unanswered]:
    """Answers that were not seen could all be wrong, so they may be as many as a task may lose."""
    missing = paired[["answered", "answered_before"]].astype("boolean").eq(False).fillna(False)
    scored = paired["correct"].notna()
    groups = [(None, missing), *missing[scored].groupby(paired.loc[scored, "task"])]
    return [
        Unanswered(task and str(task), len(rows), *(len(rows) - rows.sum()).tolist())
        for task, rows in groups
        if rows.any(axis=1).mean() > margins.task_drop + _ROUNDING
    ]


def _task_change(task: str, rows: pd.DataFrame, margins: Margins) -> TaskChange:
    before, after = rows["correct_before"].astype(bool), rows["correct"].astype(bool)
    changes = pd.DataFrame({"lost": before & ~after, "gained": after & ~before})
    # The turns of one transcript together weigh as much as one prompt.
    shares = changes.groupby(rows["cluster"]).mean()
    drop = paired_drop_interval(
        float(shares["lost"].sum()), float(shares["gained"].sum()), len(shares), margins.confidence
    )
    lost, gained = int(changes["lost"].sum()), int(changes["gained"].sum())
    if drop.low > margins.task_drop:
        status = "degraded"
    elif max(drop.value, (lost - gained) / len(rows)) > margins.task_drop + _ROUNDING:
        status = "fell"
    elif before.mean() < _INFORMATIVE_SCORE:
        status = "uninformative"
    else:
        status = "within_margin" if drop.high <= margins.task_drop else "undecided"
    return TaskChange(task, len(rows), int(before.sum()), lost, gained, drop, status)
