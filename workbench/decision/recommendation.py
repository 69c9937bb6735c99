"""Which weights and cache to serve: they must fit, keep their quality, and be worth the move."""

from dataclasses import dataclass
from typing import Literal, get_args

from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.notes import Note
from workbench.decision.easing import easing_notes, length_note, servable, with_long_requests
from workbench.decision.verdicts import Quality
from workbench.memory.command import serve_command
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import SpeedComparison, Timed
from workbench.performance.predict.refusal import refusal

Priority = Literal["ttft", "tpot", "throughput"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
# About the error of a predicted ratio. A smaller gain does not justify any loss of precision.
WORTH_MOVING = 1.05

_FIGURES = {"ttft": "ttft_ms", "tpot": "tpot_ms", "throughput": "output_tokens_per_s"}


@dataclass(frozen=True)
class Candidate:
    variant: str  # its key in the comparison
    capacity_requests: float  # always predicted
    queues: bool
    timed: Timed
    gain: float  # over the baseline in what comes first, from figures of one origin; 1 is level
    quality: Quality | None
    ruled_out_note: Note | None

    @property
    def ruled_out(self) -> str | None:
        return self.ruled_out_note.text if self.ruled_out_note else None

    @property
    def passed(self) -> bool:
        return self.quality is not None and self.quality.verdict == "within_margin"


@dataclass(frozen=True)
class Choice:
    variant: str | None  # None when no pair can be recommended
    answer_note: Note
    reason_notes: list[Note]
    unmeasured_notes: list[Note]
    command: str | None
    candidates: list[Candidate]  # the baseline first
    setup: Setup | None = None  # what the command serves

    @property
    def sentence(self) -> str:
        return self.answer_note.text

    @property
    def reasons(self) -> list[str]:
        return [note.text for note in self.reason_notes]

    @property
    def unmeasured(self) -> list[str]:
        return [note.text for note in self.unmeasured_notes]


def choose(
    comparison: SpeedComparison,
    priority: str,
    quality: dict[str, Quality],
    measured: dict[str, Timed],
    asked: Setup | None = None,
) -> Choice:
    """`quality` and `measured` are by variant, and must be of this model alone.

    `asked` is the user's set-up. Flags that it leaves open are chosen for the command.
    """
    if priority not in PRIORITIES:
        raise InputError(f"The priority must be one of {', '.join(PRIORITIES)}, not {priority!r}.")
    candidates = [
        _candidate(comparison, name, priority, quality, measured) for name in comparison.variants
    ]
    out = _out(candidates, comparison.baseline)
    if all(each.ruled_out_note for each in candidates):
        none = _none(candidates, comparison.setup)
        return Choice(None, none, [] if "why" in none.values else out, [], None, candidates)

    choice, baseline = _best(candidates, priority, comparison), candidates[0]
    reasons = _evidence(choice, baseline, comparison)
    plan = longer = comparison.rooflines[choice.variant].plan
    if asked:
        longer = with_long_requests(asked, plan, comparison.load)
        reasons += [*easing_notes(asked, plan.setup), length_note(longer, comparison.load)]
    served = servable(longer.setup)
    if served is not longer.setup:
        reasons.append(notes.info("command_without_speculation"))
    return Choice(
        choice.variant,
        _answer(choice, baseline, priority, comparison),
        [*reasons, *out, *comparison.advice_notes([choice.variant]), *plan.traps],
        _unmeasured(choice, baseline, comparison),
        serve_command(served),
        candidates,
        served,
    )


def _out(candidates: list[Candidate], baseline: str) -> list[Note]:
    return [
        notes.warning("pair_is_out", variant=each.variant, baseline=baseline, why=why)
        for each in candidates
        if (why := each.ruled_out_note)
    ]


def _none(candidates: list[Candidate], setup: Setup) -> Note:
    gpu, gpus = setup.gpu.name, setup.flags.gpu_count
    whys = {each.ruled_out_note for each in candidates}
    if len(whys) == 1:
        return notes.warning("recommended.none_because", gpu=gpu, gpus=gpus, why=whys.pop())
    return notes.warning("recommended.none", gpu=gpu, gpus=gpus)


def _best(candidates: list[Candidate], priority: str, comparison: SpeedComparison) -> Candidate:
    """Of those close to the fastest, the best proven and the least changed."""
    allowed = [each for each in candidates if not each.ruled_out_note]
    keeping_up = [each for each in allowed if not comparison.speeds[each.variant].saturated]
    if not keeping_up:
        # Past saturation, a latency only says how long the queue was left to grow.
        return max(allowed, key=lambda each: comparison.speeds[each.variant].max_request_rate)
    allowed = keeping_up
    # A variant that makes requests wait has a good time per token only because it serves fewer.
    roomy = [each for each in allowed if not each.queues]
    contenders = roomy if roomy and priority == "tpot" else allowed
    best = max(each.gain for each in contenders)
    base = comparison.variants[comparison.baseline]

    def risk(each: Candidate) -> tuple[bool, bool, int, int, float]:
        own = comparison.variants[each.variant]
        changes = (own.weights != base.weights) + (own.kv != base.kv)
        return own != base, not each.passed, len(_untested(each, comparison)), changes, -each.gain

    return min((each for each in contenders if each.gain * WORTH_MOVING >= best), key=risk)


def _candidate(
    comparison: SpeedComparison,
    name: str,
    priority: str,
    quality: dict[str, Quality],
    measured: dict[str, Timed],
) -> Candidate:
    base, timed = comparison.timed_pair(name, measured)
    ratio = getattr(timed, _FIGURES[priority]) / getattr(base, _FIGURES[priority])
    speed = comparison.speeds[name]
    ruled_out = degraded_note(name, comparison, quality)
    refused = refusal(comparison.rooflines[name].plan, comparison.load)
    if refused and not refused.stops:
        ruled_out = refused
    elif comparison.is_overruled(name):
        ruled_out = notes.warning("ruled_out.overruled")
    elif name not in measured:
        ruled_out = ruled_out or refused
    return Candidate(
        name,
        speed.capacity_requests,
        speed.limited_by_cache,
        timed,
        ratio if priority == "throughput" else 1 / ratio,
        quality.get(name),
        ruled_out,
    )


def degraded_note(
    name: str, comparison: SpeedComparison, quality: dict[str, Quality]
) -> Note | None:
    """A pair is also out when one of its halves is degraded, unless its own pass holds here."""
    if found := quality.get(name):
        if found.verdict == "degraded":
            return notes.warning("ruled_out.degraded", quality=found)
        if found.verdict == "within_margin" and not found.untested(comparison):
            return None
    own, base = comparison.variants[name], comparison.variants[comparison.baseline]
    for half in (base.changed(weights=own.weights), own.changed(weights=base.weights)):
        part = comparison.name_of(half)
        if part in quality and quality[part].verdict == "degraded":
            return notes.warning("ruled_out.degraded_half", half=part, quality=quality[part])
    return None


def _untested(candidate: Candidate, comparison: SpeedComparison) -> list[Note]:
    quality = candidate.quality
    return quality.untested(comparison) if quality and candidate.passed else []


def _answer(
    choice: Candidate, baseline: Candidate, priority: str, comparison: SpeedComparison
) -> Note:
    variant, base, setup = choice.variant, baseline.variant, comparison.setup
    gpu, gpus, rate = setup.gpu.name, setup.flags.gpu_count, comparison.load.request_rate
    speed = comparison.speeds[variant]
    pair = notes.info("pair_on", variant=variant, baseline=base, gpu=gpu, gpus=gpus)
    if speed.saturated:
        most = speed.max_request_rate
        return notes.warning("recommended.overloaded", pair=pair, asked=rate, most=most)
    if choice is baseline and rate and priority == "throughput":
        most = speed.max_request_rate
        return notes.info("recommended.keeps_up", pair=pair, asked=rate, most=most)
    if choice is baseline:
        return notes.info("recommended.stay", pair=pair, priority=priority, gain=WORTH_MOVING - 1)
    if baseline.ruled_out_note:
        why = notes.info("move_because.baseline_out", baseline=base, priority=priority)
    elif comparison.speeds[base].saturated:
        most = comparison.speeds[base].max_request_rate
        why = notes.info("move_because.rate", baseline=base, asked=rate, most=most)
    elif choice.gain < WORTH_MOVING:
        why = notes.info("move_because.room", baseline=base)
    else:
        why = notes.info(
            "move_because.faster",
            baseline=base,
            priority=priority,
            change=choice.gain - 1 if priority == "throughput" else 1 / choice.gain - 1,
            origin=choice.timed.origin,
        )
    if not choice.passed:
        return notes.info(
            "recommended.once_passed",
            "Use {pair}, once a quality run on your prompts has passed it: {why}.",
            pair=pair,
            why=why,
        )
    if gaps := tuple(_untested(choice, comparison)):
        return notes.info("recommended.once_passed_here", pair=pair, gaps=gaps, why=why)
    return notes.info("recommended.move", "Use {pair}: {why}.", pair=pair, why=why)


def _evidence(choice: Candidate, baseline: Candidate, comparison: SpeedComparison) -> list[Note]:
    tight = comparison.rooflines[choice.variant].plan.verdict == "tight"
    capacity = notes.info(
        "choice_holds.tight" if tight else "choice_holds",
        capacity_requests=choice.capacity_requests,
        total_len=comparison.load.total_len,
        concurrency=_at_once(choice, comparison),
    )
    if choice is baseline or not choice.quality:
        return [capacity]
    return [capacity, notes.info("choice_quality", quality=choice.quality)]


def _at_once(choice: Candidate, comparison: SpeedComparison) -> int:
    if comparison.load.request_rate is None:
        return comparison.load.concurrency
    return max(round(comparison.speeds[choice.variant].running_requests), 1)


def _unmeasured(choice: Candidate, baseline: Candidate, comparison: SpeedComparison) -> list[Note]:
    gaps = []
    if choice is not baseline and not choice.passed:
        gaps.append(
            notes.info("unmeasured.quality", variant=choice.variant, baseline=baseline.variant)
        )
    elif choice is not baseline and choice.quality:
        gaps += choice.quality.untested(comparison)
        if choice.quality.origin == "emulated":
            gaps.append(
                notes.info(
                    "unmeasured.kernels",
                    "Its quality on vLLM's own kernels: the verdict comes from emulated FP8.",
                )
            )
    gaps += choice.timed.caveat_notes
    if choice.timed.origin == "predicted":
        gaps.append(notes.info("unmeasured.speed", unvalidated=comparison.unvalidated_notes))
    return [
        *gaps,
        notes.info(
            "unmeasured.capacity",
            "Cache capacity is predicted here. A start-up log checks it on the Memory page.",
        ),
    ]
