"""From a run's statistics to `within_margin`, `degraded` or `inconclusive`, and why."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from scipy import special

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.rows import VerdictName
from workbench.quality.analysis.collapse import NOT_A_NUMBER
from workbench.quality.analysis.figures import Figures
from workbench.quality.analysis.intervals import Interval
from workbench.quality.analysis.margins import Margins

_HOPELESS_PROMPTS = 10_000


@dataclass(frozen=True)
class Verdict:
    name: VerdictName
    why: Note
    # For `inconclusive`. None when no practical number would settle it.
    more_prompts: int | None = None

    @property
    def reason(self) -> str:
        return self.why.text


@dataclass(frozen=True)
class _Check:
    measure: Literal["kl", "kl_bound", "kl_estimate", "clear_flips", "logprob_loss"]
    interval: Interval
    margin: float
    noise: Interval | None
    # A proxy can hold back approval, but proves no damage.
    can_degrade: bool = True

    @property
    def inside(self) -> bool:
        return self.interval.high <= self.margin

    @property
    def outside(self) -> bool:
        return self.can_degrade and self.interval.low > self.margin

    @property
    def within_noise(self) -> bool:
        return self.noise is not None and self.interval.low <= self.noise.high

    @property
    def baseline_outside(self) -> bool:
        """Shown to be outside. A control whose upper bound alone is over just lacks prompts."""
        return (self.noise or self.interval).low > self.margin

    def note(self, relation: Literal["inside", "above", "straddles"]) -> Note:
        value, low, high = self.interval
        return notes.info(
            "margin_check",
            measure=self.measure,
            value=value,
            bounds=(low, high) if self.interval.bounded else None,
            relation=relation,
            margin=self.margin,
        )

    def prompts_to_decide(self, prompts: int) -> float:
        """An interval shrinks with the square root of the prompts, if the estimate holds."""
        value, low, high = self.interval
        if self.outside and self.noise:
            # The two intervals have to come apart.
            reach = value - low + self.noise.high - self.noise.value
            return prompts * (reach / max(value - self.noise.value, 1e-12)) ** 2
        reach = high - value if value <= self.margin else value - low
        return prompts * (reach / max(abs(self.margin - value), 1e-12)) ** 2

    def undecided_note(self) -> Note:
        if self.outside and self.noise:
            return notes.info(
                "margin_check.within_noise",
                check=self.note("above"),
                measure=self.measure,
                noise=self.noise.high,
            )
        return self.note("above" if self.interval.low > self.margin else "straddles")


def judge(
    figures: Figures,
    margins: Margins,
    exact_kl: bool,
    control: Figures | None,
    prompts_to_give: Callable[[int], int] = lambda judged: judged,
) -> Verdict:
    """`control` is the baseline against itself. Leave it out to judge a control.

    `prompts_to_give` says how many prompts it takes for a number of them to be judged.
    """
    checks = _checks(figures, margins, exact_kl, control)
    outside = [check for check in checks if check.outside]
    damage = [check.note("above") for check in outside if not check.within_noise]
    damage += [
        notes.warning(
            "task_fell",
            "{task} fell from {before} to {after} right of {prompts}",
            task=t.task,
            before=t.baseline_right,
            after=t.right,
            prompts=t.prompts,
        )
        for t in figures.tasks
        if t.status == "degraded"
    ]
    if _collapsed(figures, margins):
        damage.append(_collapse_note(figures))
    baseline = control or figures
    if baseline.baseline_broken_tokens or _broken_notes(baseline):
        return Verdict("inconclusive", notes.warning("bad_baseline.broken"))
    # Whatever else is wrong follows from these.
    damage = _broken_notes(figures)[:1] or damage
    if damage and control is not None:
        return Verdict("degraded", notes.warning("verdict.degraded", clauses=tuple(damage)))
    # Two servers that are broken in the same way agree perfectly. Small models loop by themselves.
    if (blank := sum(kind != "loop" for kind in baseline.collapses)) * 2 > baseline.outputs:
        why = notes.warning("bad_baseline.blank", blank=blank, outputs=baseline.outputs)
        return Verdict("inconclusive", why)
    if damage or any(check.baseline_outside for check in outside):
        return Verdict(
            "inconclusive",
            notes.warning(
                "bad_baseline.noisy",
                "The baseline differs from itself by more than the margins allow, so more prompts "
                "will not settle this. Widen the margins, or use batch-invariant kernels.",
            ),
        )
    remarks = _remarks(figures)
    if all(check.inside for check in checks) and figures.prompts >= margins.min_prompts:
        clauses = (*(check.note("inside") for check in checks), *remarks)
        return Verdict("within_margin", notes.info("verdict.within_margin", clauses=clauses))
    return _inconclusive(figures.prompts, checks, margins, remarks, prompts_to_give)


def _broken_notes(figures: Figures) -> list[Note]:
    found = []
    if broken := figures.broken_tokens:
        found.append(notes.warning("broken_logprobs.tokens", broken=broken, of=figures.tokens))
    if broken := figures.collapses.count(NOT_A_NUMBER):
        found.append(notes.warning("broken_logprobs.outputs", broken=broken, of=figures.outputs))
    return found


def _checks(
    figures: Figures, margins: Margins, exact_kl: bool, control: Figures | None
) -> list[_Check]:
    kl_noise, flip_noise = (control.kl_nats, control.clear_flips) if control else (None, None)
    flips = _Check("clear_flips", figures.clear_flips, margins.flip_share, flip_noise)
    if exact_kl:
        return [_Check("kl", figures.kl_nats, margins.kl_nats, kl_noise), flips]
    if figures.kl_bound_nats is None:
        loss = figures.logprob_loss_nats
        proxy = _Check("logprob_loss", loss, margins.kl_nats, None, can_degrade=False)
        return [_Check("kl_bound", figures.kl_nats, margins.kl_nats, kl_noise), flips, proxy]
    # The bound is far less noisy, so it may prove damage before the estimate does.
    bound_noise = control.kl_bound_nats if control else None
    bound = _Check("kl_bound", figures.kl_bound_nats, margins.kl_nats, bound_noise)
    return [_Check("kl_estimate", figures.kl_nats, margins.kl_nats, kl_noise), flips, bound]


def _inconclusive(
    prompts: int,
    checks: list[_Check],
    margins: Margins,
    remarks: list[Note],
    prompts_to_give: Callable[[int], int],
) -> Verdict:
    open_checks = [check for check in checks if not check.inside and check.interval.bounded]
    reasons = [check.undecided_note() for check in open_checks]
    if prompts < margins.min_prompts:
        reasons.insert(0, notes.info("too_few_prompts", prompts=prompts, least=margins.min_prompts))
    if not reasons:
        return Verdict(
            "inconclusive",
            notes.warning(
                "verdict.too_few_logprobs", "The engine returned too few logprobs to judge."
            ),
        )
    # One check outside its margin decides; approval needs every check inside.
    over = [check for check in open_checks if check.interval.value > check.margin]
    proving = [check.prompts_to_decide(prompts) for check in over if check.can_degrade]
    if over:
        needed = min(proving, default=math.inf)
    else:
        needed = max((check.prompts_to_decide(prompts) for check in open_checks), default=0)
    if prompts < margins.min_prompts and needed > margins.min_prompts and prompts < 5:
        # So few prompts widen the intervals far more than the square-root rule allows for.
        needed = 0
    needed = max(needed, margins.min_prompts, prompts + 1)
    clauses = (*reasons, *remarks)
    if needed > _HOPELESS_PROMPTS:
        return Verdict("inconclusive", notes.info("verdict.hopeless", clauses=clauses))
    judged = prompts + math.ceil(float(f"{needed - prompts:.2g}"))
    more = prompts_to_give(judged) - prompts_to_give(prompts)
    return Verdict("inconclusive", notes.info("verdict.open", clauses=clauses, more=more), more)


def _collapsed(figures: Figures, margins: Margins) -> bool:
    """Any change of path sends a small model into a loop now and then, so one proves nothing."""
    new, cured = figures.new_collapses, figures.cured_collapses
    if new.count("empty") > cured.count("empty"):
        return True
    net = len(new) - len(cured)
    if net <= 0:
        return False
    widespread = net * 4 >= figures.outputs and (net >= 2 or "loop" not in new)
    sign_test_p = special.bdtr(len(cured), len(new) + len(cured), 0.5)
    return bool(widespread or sign_test_p < (1 - margins.confidence) / 2)


def _collapse_note(figures: Figures) -> Note:
    new = figures.new_collapses
    kinds = tuple(kind for kind, _ in Counter(new).most_common())
    return notes.warning(
        "collapsed",
        "{count} of {outputs:count output} collapsed ({kinds:commas}) where the baseline's did not",
        count=len(new),
        outputs=figures.outputs,
        kinds=kinds,
    )


def _remarks(figures: Figures) -> list[Note]:
    remarks = [_collapse_note(figures)] if figures.new_collapses else []
    if names := tuple(task.task for task in figures.tasks if task.status == "undecided"):
        remarks.append(
            notes.info("tasks_open.undecided", "tasks still undecided: {names:commas}", names=names)
        )
    if names := tuple(task.task for task in figures.tasks if task.status == "uninformative"):
        remarks.append(
            notes.info(
                "tasks_open.uninformative",
                "uninformative, as the baseline fails them: {names:commas}",
                names=names,
            )
        )
    return remarks
