"""From a run's statistics to `within_margin`, `degraded` or `inconclusive`, and why."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from scipy import special

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.rows import VerdictName
from workbench.core.words import capital, counted
from workbench.quality.analysis.collapse import NOT_A_NUMBER
from workbench.quality.analysis.decoding import SENT_WORDS, Drift
from workbench.quality.analysis.figures import Figures
from workbench.quality.analysis.intervals import Interval
from workbench.quality.analysis.margins import Margins

_HOPELESS_PROMPTS = 10_000
# Each measure's name, and the format of its figures.
_MEASURES = {
    "kl": ("mean KL", ".2g"),
    "kl_bound": ("a lower bound on mean KL of", ".2g"),
    "kl_estimate": ("an estimated mean KL of", ".2g"),
    "clear_flips": ("a clear-flip rate of", ".1%"),
    "logprob_loss": ("the logprob loss, a proxy for KL, of", ".2g"),
}
_RELATIONS = {"inside": "is inside", "above": "is above", "straddles": "straddles"}
_NOT_FINITE = "were missing or not finite numbers"
_NO_JUDGING = "so nothing can be judged against it."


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
    # Which decoded replies it is about: "" for all, or a key of `SENT_WORDS`. None for the replay.
    sent: str | None = None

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
            _check_words,
            measure=self.measure,
            value=value,
            bounds=(low, high) if self.interval.bounded else None,
            relation=relation,
            margin=self.margin,
            sent=self.sent,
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
                "{check}, but so few tokens leave room for up to {noise} from the baseline's own "
                "noise",
                check=self.note("above"),
                noise=format(self.noise.high, _MEASURES[self.measure][1]),
            )
        return self.note("above" if self.interval.low > self.margin else "straddles")


def _check_words(
    measure: str,
    value: float,
    bounds: tuple[float, float] | None,
    relation: str,
    margin: float,
    sent: str | None,
) -> str:
    label, style = _MEASURES[measure]
    span = f" ({bounds[0]:{style}} to {bounds[1]:{style}})" if bounds else ""
    text = f"{label} {value:{style}}{span} {_RELATIONS[relation]} the margin of {margin:{style}}"
    return text if sent is None else f"{own_replies(sent)}, {text}"


def own_replies(sent: str, whose: str = "its") -> str:
    """Such as "in its own replies when sent again"."""
    return f"in {whose} own replies" + f" {SENT_WORDS.get(sent)}" * (sent not in ("", "first"))


def _verdict(
    name: VerdictName, case: str, clauses: Sequence[Note], more: int | None = None
) -> Verdict:
    note = notes.warning if case in ("degraded", "unearned") else notes.info
    why = note(f"verdict.{case}", _reason, case=case, clauses=tuple(clauses), more=more)
    return Verdict(name, why, more)


def _reason(case: str, clauses: tuple[Note, ...], more: int | None) -> str:
    text = f"{capital('; '.join(clause.text for clause in clauses))}."
    if case == "hopeless":
        text += " More prompts are unlikely to settle it; look at the tasks that you care about."
    return f"{text} It needs about {counted(more, 'more prompt')}." if more else text


def judge(
    figures: Figures,
    margins: Margins,
    exact_kl: bool,
    control: Figures | None,
    prompts_to_give: Callable[[int], int] = lambda judged: judged,
    obstacles: Sequence[Note] = (),
) -> Verdict:
    """`control` is the baseline against itself. Leave it out to judge a control.

    `prompts_to_give` says how many prompts it takes for a number of them to be judged.
    `obstacles` rule out a pass, but hide no damage.
    """
    baseline = control or figures
    if baseline.baseline_broken_tokens or _broken_notes(baseline):
        text = f"The baseline gave logprobs that {_NOT_FINITE}, {_NO_JUDGING}"
        return Verdict("inconclusive", notes.warning("bad_baseline.broken", text))
    checks = [] if figures.by_decoding else _checks(figures, margins, exact_kl, control)
    if figures.decoded and (control or figures.by_decoding):
        checks += _decoded_checks(figures.decoded.overall, "", margins, control)
    # Whatever else is wrong follows from logprobs that are not numbers.
    damage = _broken_notes(figures)[:1] or _damage(figures, checks, margins, control)
    if damage and control is not None:
        return _verdict("degraded", "degraded", damage + _flips_in_doubt(figures, checks, damage))
    if why := _bad_baseline(baseline, checks, bool(damage)):
        return Verdict("inconclusive", why)
    remarks = _remarks(figures, control)
    obstacles = [*obstacles, *(_unanswered_notes(figures) if control else [])]
    if obstacles and figures.prompts > 1:
        return _verdict("inconclusive", "unearned", obstacles)
    enough = figures.prompts >= margins.min_prompts
    if enough and control and (fallen := _task_notes(figures, "fell")):
        return _verdict("inconclusive", "task_fell", [*fallen, *remarks])
    if enough and all(check.inside for check in checks):
        inside = [check.note("inside") for check in checks]
        return _verdict("within_margin", "within_margin", [*inside, *remarks])
    remarks = [*_task_notes(figures, "fell"), *obstacles, *remarks]
    return _inconclusive(figures.prompts, checks, margins, remarks, prompts_to_give)


def _damage(
    figures: Figures, checks: list[_Check], margins: Margins, control: Figures | None
) -> list[Note]:
    """A variant that drifts in the replay drifts in its replies too, which is said once."""
    suspects = [[c for c in checks if c.sent is None]]
    if figures.decoded and control:
        # A fault of the prefix cache shows in a few prompts, and would be lost among many.
        suspects += [
            _decoded_checks(drift, sent, margins, control)
            for sent, drift in figures.decoded.by_sent.items()
        ]
    suspects.append([c for c in checks if c.sent is not None])
    proofs = ([c for c in group if c.outside and not c.within_noise] for group in suspects)
    damage = [check.note("above") for check in next(filter(None, proofs), [])]
    damage += _task_notes(figures, "degraded")
    if _collapsed(figures, margins):
        damage.append(_collapse_note(figures))
    if control and _went_astray(figures, control, margins):
        damage += _astray_notes(figures)
    return damage


def _flips_in_doubt(figures: Figures, checks: list[_Check], damage: list[Note]) -> list[Note]:
    """A flip share that is over its margin is worth saying, even where it proves nothing."""
    if _broken_notes(figures) or any(n.values.get("measure") == "clear_flips" for n in damage):
        return []
    over = [c for c in checks if c.measure == "clear_flips" and c.interval.value > c.margin]
    return [check.note("straddles") for check in over[:1] if check.interval.low <= check.margin]


def _bad_baseline(baseline: Figures, checks: list[_Check], damaged: bool) -> Note | None:
    # Two servers that are broken in the same way agree perfectly. Small models loop by themselves.
    if (blank := sum(kind != "loop" for kind in baseline.collapses)) * 2 > baseline.outputs:
        return notes.warning(
            "bad_baseline.blank",
            "The baseline wrote nothing, or one symbol over and over, in {blank} of "
            "{outputs:count output}, " + _NO_JUDGING,
            blank=blank,
            outputs=baseline.outputs,
        )
    if damaged or any(check.outside and check.baseline_outside for check in checks):
        return notes.warning(
            "bad_baseline.noisy",
            "The baseline differs from itself by more than the margins allow, so more prompts "
            "will not settle this. Widen the margins, or use batch-invariant kernels.",
        )
    return None


def _task_notes(figures: Figures, status: str) -> list[Note]:
    open_end = ", which is more than the margin but may be chance" * (status == "fell")
    return [
        notes.warning(
            "task_fell",
            "{task} fell from {before} to {after} right of {prompts}" + open_end,
            task=task.task,
            before=task.baseline_right,
            after=task.right,
            prompts=task.prompts,
        )
        for task in figures.tasks
        if task.status == status
    ]


def _unanswered_notes(figures: Figures) -> list[Note]:
    return [
        notes.warning(
            "unanswered",
            "{answered:,} of its {outputs:,} replies{where} reached their answer, and "
            "{baseline_answered:,} of the baseline's. The others ended while reasoning. Allow more "
            "output tokens, or turn thinking off",
            where=f" in {each.task}" if each.task else "",
            answered=each.answered,
            outputs=each.outputs,
            baseline_answered=each.baseline_answered,
        )
        for each in figures.unanswered[:1]
    ]


def _broken_notes(figures: Figures) -> list[Note]:
    decoded = figures.decoded
    counts = [
        ("token", figures.broken_tokens, figures.tokens),
        ("output", figures.collapses.count(NOT_A_NUMBER), figures.outputs),
    ]
    if decoded:
        written = sum(drift.tokens for drift in decoded.by_sent.values())
        counts.append(("decoded token", decoded.broken_tokens, written))
    template = "the logprobs of {broken:,} of {of} " + _NOT_FINITE
    return [
        notes.warning("broken_logprobs", template, broken=broken, of=counted(total, unit))
        for unit, broken, total in counts
        if broken
    ]


def _decoded_checks(
    drift: Drift, sent: str, margins: Margins, control: Figures | None
) -> list[_Check]:
    noise = control.decoded.overall if control and control.decoded else None
    return [
        _Check("kl_bound", drift.kl_nats, margins.kl_nats, noise and noise.kl_nats, sent=sent),
        _Check(
            "clear_flips",
            drift.clear_flips,
            margins.flip_share,
            noise and noise.clear_flips,
            sent=sent,
        ),
    ]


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
        subject = "1 prompt is" if prompts == 1 else "{prompts} prompts are"
        template = subject + " too few to approve, which takes {least}"
        too_few = notes.info(
            "too_few_prompts", template, prompts=prompts, least=margins.min_prompts
        )
        reasons.insert(0, too_few)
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
        return _verdict("inconclusive", "hopeless", clauses)
    judged = prompts + math.ceil(float(f"{needed - prompts:.2g}"))
    more = prompts_to_give(judged) - prompts_to_give(prompts)
    return _verdict("inconclusive", "open", clauses, more)


def _collapsed(figures: Figures, margins: Margins) -> bool:
    """Any change of path sends a small model into a loop now and then, so one proves nothing."""
    new, cured = figures.new_collapses, figures.cured_collapses
    if new.count("empty") > cured.count("empty"):
        return True
    fewest = 2 if "loop" in new else 1
    return _beyond_chance(len(new), len(cured), fewest, figures.outputs, margins)


def _went_astray(figures: Figures, control: Figures, margins: Margins) -> bool:
    """One greedy reply is proof, if the baseline has none. A sampled one may stray by chance."""
    if not (figures.decoded and control.decoded):
        return False
    ours, theirs = len(figures.decoded.astray), len(control.decoded.astray)
    if ours and not theirs and not figures.decoded.sampled:
        return True
    new, cured = (
        {each.prompt_index for each in run.astray} for run in (figures.decoded, control.decoded)
    )
    return _beyond_chance(len(new - cured), len(cured - new), 2, figures.outputs, margins)


def _beyond_chance(new: int, cured: int, fewest: int, outputs: int, margins: Margins) -> bool:
    """Whether a fault is in a quarter more of the outputs, or passes a sign test."""
    if new <= cured:
        return False
    widespread = (new - cured) * 4 >= outputs and new - cured >= fewest
    return bool(widespread or special.bdtr(cured, new + cured, 0.5) < (1 - margins.confidence) / 2)


def _astray_notes(figures: Figures) -> list[Note]:
    astray = figures.decoded.astray if figures.decoded else []
    return [
        notes.warning(
            "astray",
            "the replies to {count:,} of {outputs:count prompt} turned into text that the baseline "
            "finds implausible (prompt {prompt}, from token {token}{when})",
            count=len(astray),
            outputs=figures.outputs,
            prompt=first.prompt_index + 1,
            token=first.position + 1,
            when=f", {SENT_WORDS[first.sent]}" * (first.sent != "first"),
        )
        for first in astray[:1]
    ]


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


def _remarks(figures: Figures, control: Figures | None) -> list[Note]:
    remarks = [_collapse_note(figures)] if figures.new_collapses else []
    if control and figures.answered is not None and not figures.unanswered:
        template = "{answered:,} of {outputs:,} replies reached their answer"
        remarks.append(
            notes.info("answered", template, answered=figures.answered, outputs=figures.outputs)
        )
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
