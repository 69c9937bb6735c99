"""Which weights and cache to serve: they must fit, keep their quality, and be worth the move."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from workbench.core.errors import InputError
from workbench.core.origin import Origin
from workbench.core.releases import Version
from workbench.core.variants import parse_variant
from workbench.memory.command import serve_command
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import OVERRULED, SpeedComparison, Timed

Priority = Literal["ttft", "tpot", "throughput"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
PRIORITY_WORDS = {
    "ttft": "time to first token",
    "tpot": "time per output token",
    "throughput": "throughput",
}
# About the error of a predicted ratio. A smaller gain does not justify any loss of precision.
WORTH_MOVING = 1.05
# A pass is taken to hold up to this multiple of the longest context that it tested.
CONTEXT_REACH = 2

_FIGURES = {"ttft": "ttft_ms", "tpot": "tpot_ms", "throughput": "output_tokens_per_s"}


@dataclass(frozen=True)
class Quality:
    verdict: str
    origin: Origin
    experiment_id: str
    context_tokens: int | None  # the longest that was tested
    release: Version | None  # of vLLM; None when unknown or emulated

    def untested(self, comparison: SpeedComparison) -> dict[str, str]:
        """Where the question goes beyond this verdict, each with what was tested instead."""
        total_len, version = comparison.load.total_len, comparison.setup.version
        gaps = {}
        if total_len > CONTEXT_REACH * (self.context_tokens or 0):
            longest = f"{self.context_tokens:,} tokens" if self.context_tokens else "unknown"
            gaps[f"at {total_len:,} tokens"] = f"the longest context tested is {longest}"
        if self.origin != "emulated" and self.release != version:
            tested = f"vLLM {self.release}" if self.release else "an unknown release"
            gaps[f"on vLLM {version}"] = f"the verdict comes from {tested}"
        return gaps


@dataclass(frozen=True)
class Candidate:
    variant: str
    capacity_requests: float  # always predicted
    queues: bool
    timed: Timed
    gain: float  # over the baseline in what comes first, from figures of one origin; 1 is level
    quality: Quality | None
    ruled_out: str | None


@dataclass(frozen=True, repr=False)
class Recommendation:
    variant: str | None  # None when no pair can be recommended
    sentence: str
    reasons: list[str]
    unmeasured: list[str]
    command: str | None
    candidates: list[Candidate]

    @property
    def table(self) -> list[dict[str, Any]]:
        return [
            {
                "variant": each.variant,
                "is_baseline": each is self.candidates[0],
                "capacity_requests": each.capacity_requests,
                "capacity_origin": "predicted",
                **{name: getattr(each.timed, name) for name in _FIGURES.values()},
                "speed_origin": each.timed.origin,
                "quality": each.quality.verdict if each.quality else None,
                "quality_origin": each.quality.origin if each.quality else None,
                "ruled_out": each.ruled_out,
            }
            for each in self.candidates
        ]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"candidates": self.table}

    def __repr__(self) -> str:
        lines = [self.sentence, *(f"- {reason}" for reason in self.reasons), ""]
        for each in self.candidates:
            timed, quality = each.timed, each.quality
            lines.append(
                f"{each.variant:10} holds {each.capacity_requests:,.1f} (predicted); TTFT "
                f"{timed.ttft_ms:,.0f} ms, TPOT {timed.tpot_ms:,.1f} ms, "
                f"{timed.output_tokens_per_s:,.0f} tokens/s ({timed.origin})"
                + (f"; {quality.verdict} ({quality.origin})" if quality else "")
            )
        if self.unmeasured:
            lines += ["", "Still unmeasured:", *(f"- {gap}" for gap in self.unmeasured)]
        return "\n".join(lines + (["", self.command] if self.command else []))


def choose(
    comparison: SpeedComparison,
    priority: str,
    quality: dict[str, Quality],
    measured: dict[str, Timed],
) -> Recommendation:
    """`quality` and `measured` are by variant, and must be of this model alone."""
    if priority not in PRIORITIES:
        raise InputError(f"The priority must be one of {', '.join(PRIORITIES)}, not {priority!r}.")
    candidates = [
        _candidate(comparison, name, priority, quality, measured) for name in comparison.rooflines
    ]
    reasons = [f"{each.variant} is out: {each.ruled_out}." for each in candidates if each.ruled_out]
    allowed = [each for each in candidates if not each.ruled_out]
    if not allowed:
        sentence = "No pair can be recommended. Try a shorter context, or more or larger GPUs."
        return Recommendation(None, sentence, reasons, [], None, candidates)

    # A variant that makes requests wait has a good time per token only because it serves fewer.
    roomy = [each for each in allowed if not each.queues]
    contenders = roomy if roomy and priority == "tpot" else allowed
    best = max(each.gain for each in contenders)
    close = [each for each in contenders if each.gain * WORTH_MOVING >= best]
    baseline = candidates[0]
    choice = min(
        close,
        key=lambda each: (
            each is not baseline,
            not _passed(each),
            len(_untested(each, comparison)),
            _changes(each),
        ),
    )

    sentence = f"Use {choice.variant}"
    if choice is baseline:
        sentence = f"Stay on {choice.variant}"
    elif not _passed(choice):
        sentence += ", once a quality run on your prompts has passed it"
    elif untested := _untested(choice, comparison):
        sentence += f", once a quality run {' and '.join(untested)} has passed it"
    why = _why(choice, candidates, priority)
    reasons = [_capacity_reason(choice, comparison), *_quality_reason(choice, baseline), *reasons]
    plan = comparison.rooflines[choice.variant].plan
    served = _servable(plan.setup)
    if served is not plan.setup:
        reasons.append("The command leaves speculation out, as the model has no MTP layers.")
    return Recommendation(
        choice.variant,
        f"{sentence}: {why}.",
        reasons + comparison.advice([choice.variant]) + [trap.text for trap in plan.traps],
        _unmeasured(choice, baseline, comparison),
        serve_command(served),
        candidates,
    )


def _servable(setup: Setup) -> Setup:
    """MTP for a model without such layers is only a what-if: vLLM would refuse it."""
    settings = setup.flags.speculation
    own_layers = (
        settings and "model" not in settings and settings.get("method", "mtp").endswith("mtp")
    )
    if own_layers and not setup.model.mtp_layers:
        return setup.with_flags(speculative_config=None)
    return setup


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
    ruled_out = _degraded(name, comparison, quality)
    plan = comparison.rooflines[name].plan
    if comparison.load.total_len > plan.settings.max_model_len:
        ruled_out = (
            f"the requests are longer than its limit of {plan.settings.max_model_len:,} tokens"
        )
    elif comparison.is_overruled(name):
        ruled_out = f"on this release {OVERRULED}"
    elif plan.verdict == "fails" and not ruled_out and name not in measured:
        ruled_out = f"it is predicted not to start. {plan.problems[0].text.removesuffix('.')}"
    gain = ratio if priority == "throughput" else 1 / ratio
    return Candidate(
        name,
        speed.capacity_requests,
        speed.limited_by_cache,
        timed,
        gain,
        quality.get(name),
        ruled_out,
    )


def _degraded(name: str, comparison: SpeedComparison, quality: dict[str, Quality]) -> str | None:
    """A pair is also out when one of its halves is degraded, unless its own pass holds here."""
    own, base = parse_variant(name), parse_variant(comparison.baseline)
    for part in (name, f"{own.weights}/{base.kv}", f"{base.weights}/{own.kv}"):
        found = quality.get(part)
        if found and found.verdict == "degraded":
            subject = "it" if part == name else f"it includes {part}, which"
            return f"{subject} was degraded ({found.origin}, experiment {found.experiment_id})"
        passed = found and part == name and found.verdict == "within_margin"
        if passed and not quality[name].untested(comparison):
            break
    return None


def _passed(candidate: Candidate) -> bool:
    return candidate.quality is not None and candidate.quality.verdict == "within_margin"


def _untested(candidate: Candidate, comparison: SpeedComparison) -> dict[str, str]:
    quality = candidate.quality
    return quality.untested(comparison) if quality and _passed(candidate) else {}


def _changes(candidate: Candidate) -> tuple[int, float]:
    return candidate.variant.count("fp8"), -candidate.gain


def _why(choice: Candidate, candidates: list[Candidate], priority: str) -> str:
    baseline, words = candidates[0], PRIORITY_WORDS[priority]
    if choice is baseline:
        return f"no pair that fits and keeps its quality improves {words} by {WORTH_MOVING - 1:.0%}"
    if baseline.ruled_out:
        return f"{baseline.variant} is out, and no other pair gives clearly better {words}"
    if choice.gain < WORTH_MOVING:
        return f"it holds all the requests at once, where {baseline.variant} makes some wait"
    change = choice.gain - 1 if priority == "throughput" else 1 / choice.gain - 1
    direction = "higher" if change > 0 else "lower"
    return (
        f"its {words} is {abs(change):.0%} {direction} than that of {baseline.variant} "
        f"({choice.timed.origin})"
    )


def _capacity_reason(choice: Candidate, comparison: SpeedComparison) -> str:
    load = comparison.load
    tight = comparison.rooflines[choice.variant].plan.verdict == "tight"
    return (
        f"Its cache holds {choice.capacity_requests:,.1f} requests of {load.total_len:,} tokens, "
        f"and the load has {load.concurrency:,} (predicted)."
    ) + " That is tight, so it may fail to start." * tight


def _quality_reason(choice: Candidate, baseline: Candidate) -> list[str]:
    if choice is baseline or not choice.quality:
        return []
    found = choice.quality
    verdict = found.verdict.replace("_", " ")
    return [f"Its quality was {verdict} ({found.origin}, experiment {found.experiment_id})."]


def _unmeasured(choice: Candidate, baseline: Candidate, comparison: SpeedComparison) -> list[str]:
    gaps = []
    if choice is not baseline and not _passed(choice):
        gaps.append(
            f"The quality of {choice.variant}. Compare it with {baseline.variant} on your prompts, "
            "on the Run page or with kv-workbench run."
        )
    elif choice is not baseline and choice.quality:
        untested = choice.quality.untested(comparison)
        gaps += [f"Its quality {where}: {tested}." for where, tested in untested.items()]
        if choice.quality.origin == "emulated":
            gaps.append("Its quality on vLLM's own kernels: the verdict comes from emulated FP8.")
    gaps += choice.timed.caveats
    if choice.timed.origin == "predicted":
        parts = "; ".join(comparison.unvalidated)
        gaps.append(
            "Speed under this load. Measure it on the Run page or with kv-workbench bench."
            + (f" The prediction has not been validated for: {parts}." if parts else "")
        )
    return [*gaps, "Cache capacity is predicted here. A start-up log checks it on the Memory page."]
