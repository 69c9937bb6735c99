"""One run's statistics against the baseline, from rows of the `tokens` and `outputs` tables."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.quality.analysis.intervals import (
    Interval,
    mean_interval,
    paired_drop_interval,
    share_interval,
)
from workbench.quality.analysis.margins import Margins

# A baseline that passes less often than this cannot show that a variant is as good.
_INFORMATIVE_SCORE = 0.5


@dataclass(frozen=True)
class TaskChange:
    task: str
    prompts: int
    baseline_right: int
    right_to_wrong: int
    wrong_to_right: int
    drop: Interval
    status: str  # degraded, uninformative, within_margin or undecided

    @property
    def right(self) -> int:
        return self.baseline_right - self.right_to_wrong + self.wrong_to_right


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

    @property
    def baseline_only_collapses(self) -> int:
        return len(self.cured_collapses)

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
        kl, bound = loss, _not_negative(kl)
    columns = ["prompt_index", "correct", "collapse"]
    paired = (
        outputs[columns]
        .merge(baseline_outputs[columns], on="prompt_index", suffixes=("", "_before"))
        .join(prompts[["task", "cluster"]], on="prompt_index")
    )
    collapsed, collapsed_before = paired["collapse"].notna(), paired["collapse_before"].notna()
    scored = paired[paired["correct"].notna()]
    return Figures(
        prompts=len(totals),
        tokens=len(tokens),
        kl_nats=_not_negative(kl),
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
    )


def _not_negative(interval: Interval) -> Interval:
    return Interval(*(0.0 if number < 0 else number for number in interval))


def _task_change(task: str, rows: pd.DataFrame, margins: Margins) -> TaskChange:
    before, after = rows["correct_before"].astype(bool), rows["correct"].astype(bool)
    changes = pd.DataFrame({"lost": before & ~after, "gained": after & ~before})
    # The turns of one transcript together weigh as much as one prompt.
    shares = changes.groupby(rows["cluster"]).mean()
    drop = paired_drop_interval(
        float(shares["lost"].sum()), float(shares["gained"].sum()), len(shares), margins.confidence
    )
    if drop.low > margins.task_drop:
        status = "degraded"
    elif before.mean() < _INFORMATIVE_SCORE:
        status = "uninformative"
    else:
        status = "within_margin" if drop.high <= margins.task_drop else "undecided"
    lost, gained = int(changes["lost"].sum()), int(changes["gained"].sum())
    return TaskChange(task, len(rows), int(before.sum()), lost, gained, drop, status)
