"""From a run's statistics to `within_margin`, `degraded` or `inconclusive`, and why."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from scipy import special

from workbench.quality.analysis.collapse import NOT_A_NUMBER
from workbench.quality.analysis.figures import Figures
from workbench.quality.analysis.intervals import Interval
from workbench.quality.analysis.margins import Margins

_HOPELESS_PROMPTS = 10_000


@dataclass(frozen=True)
class Verdict:
    name: str
    reason: str
    # For `inconclusive`. None when no practical number would settle it.
    more_prompts: int | None = None


@dataclass(frozen=True)
class _Check:
    label: str
    interval: Interval
    margin: float
    noise: Interval | None
    is_share: bool = False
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

    def words(self, relation: str) -> str:
        value, low, high, margin = map(self._shown, (*self.interval, self.margin))
        bounds = f" ({low} to {high})" if self.interval.bounded else ""
        return f"{self.label} {value}{bounds} {relation} the margin of {margin}"

    def prompts_to_decide(self, prompts: int) -> float:
        """An interval shrinks with the square root of the prompts, if the estimate holds."""
        value, low, high = self.interval
        if self.outside and self.noise:
            # The two intervals have to come apart.
            reach = value - low + self.noise.high - self.noise.value
            return prompts * (reach / max(value - self.noise.value, 1e-12)) ** 2
        reach = high - value if value <= self.margin else value - low
        return prompts * (reach / max(abs(self.margin - value), 1e-12)) ** 2

    def undecided_words(self) -> str:
        if self.outside and self.noise:
            return (
                f"{self.words('is above')}, but so few tokens leave room for up to "
                f"{self._shown(self.noise.high)} from the baseline's own noise"
            )
        return self.words("is above" if self.interval.low > self.margin else "straddles")

    def _shown(self, number: float) -> str:
        return f"{number:.1%}" if self.is_share else f"{number:.2g}"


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
    damage = [check.words("is above") for check in outside if not check.within_noise]
    damage += [
        f"{task.task} fell from {task.baseline_right} to {task.right} right of {task.prompts}"
        for task in figures.tasks
        if task.status == "degraded"
    ]
    if _collapsed(figures, margins):
        damage.append(_collapse_words(figures))
    baseline = control or figures
    if baseline.baseline_broken_tokens or _broken_words(baseline):
        return _bad_baseline("gave logprobs that were missing or not finite numbers")
    # Whatever else is wrong follows from these.
    damage = _broken_words(figures)[:1] or damage
    if damage and control is not None:
        return Verdict("degraded", _sentence(damage))
    # Two servers that are broken in the same way agree perfectly. Small models loop by themselves.
    if (blank := sum(kind != "loop" for kind in baseline.collapses)) * 2 > baseline.outputs:
        outputs = _count(baseline.outputs, "output")
        return _bad_baseline(f"wrote nothing, or one symbol over and over, in {blank} of {outputs}")
    if damage or any(check.baseline_outside for check in outside):
        return Verdict(
            "inconclusive",
            "The baseline differs from itself by more than the margins allow, so more prompts will "
            "not settle this. Widen the margins, or use batch-invariant kernels.",
        )
    remarks = _remarks(figures)
    if all(check.inside for check in checks) and figures.prompts >= margins.min_prompts:
        return Verdict("within_margin", _sentence([c.words("is inside") for c in checks] + remarks))
    return _inconclusive(figures.prompts, checks, margins, remarks, prompts_to_give)


def _broken_words(figures: Figures) -> list[str]:
    counts = {
        "token": (figures.broken_tokens, figures.tokens),
        "output": (figures.collapses.count(NOT_A_NUMBER), figures.outputs),
    }
    return [
        f"the logprobs of {broken:,} of {_count(every, noun)} were missing or not finite numbers"
        for noun, (broken, every) in counts.items()
        if broken
    ]


def _bad_baseline(fault: str) -> Verdict:
    return Verdict("inconclusive", f"The baseline {fault}, so nothing can be judged against it.")


def _checks(
    figures: Figures, margins: Margins, exact_kl: bool, control: Figures | None
) -> list[_Check]:
    kl_noise, flip_noise = (control.kl_nats, control.clear_flips) if control else (None, None)
    kl_label = "mean KL" if exact_kl else "a lower bound on mean KL of"
    checks = [
        _Check(kl_label, figures.kl_nats, margins.kl_nats, kl_noise),
        _Check("a clear-flip rate of", figures.clear_flips, margins.flip_share, flip_noise, True),
    ]
    if not exact_kl:
        label = "the logprob loss, a proxy for KL, of"
        checks.append(
            _Check(label, figures.logprob_loss_nats, margins.kl_nats, None, can_degrade=False)
        )
    return checks


def _inconclusive(
    prompts: int,
    checks: list[_Check],
    margins: Margins,
    remarks: list[str],
    prompts_to_give: Callable[[int], int],
) -> Verdict:
    open_checks = [check for check in checks if not check.inside and check.interval.bounded]
    reasons = [check.undecided_words() for check in open_checks]
    if prompts < margins.min_prompts:
        counted = "1 prompt is" if prompts == 1 else f"{prompts} prompts are"
        reasons.insert(0, f"{counted} too few to approve, which takes {margins.min_prompts}")
    if not reasons:
        return Verdict("inconclusive", "The engine returned too few logprobs to judge.")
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
    reason = _sentence(reasons + remarks)
    if needed > _HOPELESS_PROMPTS:
        advice = "More prompts are unlikely to settle it; look at the tasks that you care about."
        return Verdict("inconclusive", f"{reason} {advice}")
    judged = prompts + math.ceil(float(f"{needed - prompts:.2g}"))
    more = prompts_to_give(judged) - prompts_to_give(prompts)
    return Verdict("inconclusive", f"{reason} It needs about {_count(more, 'more prompt')}.", more)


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


def _collapse_words(figures: Figures) -> str:
    kinds = ", ".join(kind for kind, _ in Counter(figures.new_collapses).most_common())
    return (
        f"{len(figures.new_collapses)} of {_count(figures.outputs, 'output')} collapsed ({kinds}) "
        "where the baseline's did not"
    )


def _remarks(figures: Figures) -> list[str]:
    remarks = [_collapse_words(figures)] if figures.new_collapses else []
    meanings = {
        "undecided": "tasks still undecided",
        "uninformative": "uninformative, as the baseline fails them",
    }
    for status, meaning in meanings.items():
        if names := [task.task for task in figures.tasks if task.status == status]:
            remarks.append(f"{meaning}: {', '.join(names)}")
    return remarks


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _sentence(clauses: list[str]) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."
