"""Evaluate every variant: whether it starts, on which flags and GPUs, and what its quality is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.core import notes
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.words import roughly
from workbench.decision import tuning
from workbench.decision.evaluation import Evaluation
from workbench.decision.evidence import Evidence, degraded, fault
from workbench.decision.fleet import Fleet
from workbench.decision.question import Arm, Question
from workbench.decision.sizing import NoFleet, size_fleet
from workbench.decision.verdicts import Quality
from workbench.memory.faults import Circumstances
from workbench.memory.pairs import pairs_of, setup_for
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.performance.analysis.matching import timed_at
from workbench.performance.analysis.own_timings import correction_for
from workbench.performance.predict.comparison import SpeedComparison, plan_for
from workbench.performance.predict.refusal import FORCED_FP8, obstacle
from workbench.performance.predict.roofline import Correction, build_roofline


def evaluate(question: Question, evidence: Evidence) -> list[Evaluation]:
    """One for each variant on each kind of GPU. On each GPU the baseline comes first."""
    if not (load := question.load):
        return [_as_tested(arm, question.arms[0], evidence) for arm in question.arms]
    return [each for asked in question.setups for each in _on_gpu(asked, load, question, evidence)]


def _unsized(arm: Arm, baseline: Arm) -> Evaluation:
    quality = arm.quality
    why = degraded(quality) if quality and quality.verdict == "degraded" else None
    return Evaluation(
        arm.name, arm.variant, baseline.variant, arm is baseline, quality, (), arm.doubted, why
    )


def _as_tested(arm: Arm, baseline: Arm, evidence: Evidence) -> Evaluation:
    each = _unsized(arm, baseline)
    # The baseline is what the user has, and without a load nothing else could be advised.
    return (
        _with_evidence(each, arm.tested, arm.tested.tokens, evidence)
        if arm.tested and arm is not baseline
        else each
    )


def _with_evidence(
    each: Evaluation, server: Circumstances, usual_tokens: int | None, evidence: Evidence
) -> Evaluation:
    covering = each.quality if each.passed and not each.quality_gaps else None
    return replace(
        each,
        known_faults=tuple(evidence.faults_under(server, covering)),
        published=evidence.published(server.model, each.variant, each.baseline, usual_tokens),
    )


def _on_gpu(
    asked: Setup, load: Load, question: Question, evidence: Evidence
) -> Iterator[Evaluation]:
    arms = question.arms or [Arm(e.name, e, setup_for(asked, e)) for e in pairs_of(asked)]
    setups = {arm.name: arm.setup for arm in arms if arm.setup}
    comparison = _compared(arms, setups, load)
    qualities = _qualities(arms, evidence.qualities(comparison))
    for name, quality in qualities.items():
        if name in setups and (pinned := _on_tested_backend(setups[name], quality, comparison)):
            setups[name] = pinned
            comparison = _compared(arms, setups, load)
    correction = correction_for(asked, evidence.timings) if question.own_timings else None

    found = {}
    for arm in arms:
        each = replace(_unsized(arm, arms[0]), asked=asked, quality=qualities.get(arm.name))
        each = replace(each, gpu_per_hour=question.price_of(asked.gpu.name))
        if not arm.setup:
            why = notes.warning("ruled_out.unread", "its checkpoint could not be read")
            found[arm.name] = replace(each, obstacle=why)
            continue
        gaps = tuple(each.quality.untested(comparison)) if each.quality else ()
        each = replace(each, quality_gaps=gaps, degraded=fault(arm.name, comparison, qualities))
        each = _with_evidence(
            each, Circumstances.of(setups[arm.name], load.longest_len), load.total_len, evidence
        )
        if comparison.is_overruled(arm.name):
            why = notes.warning("ruled_out.overruled", "on this release {cause}", cause=FORCED_FP8)
            each = replace(each, obstacle=why)
        found[arm.name] = each

    if question.goal.is_fleet:
        sized = [
            each if each.ruled_out else _as_fleet(each, setups[name], load, question, correction)
            for name, each in found.items()
        ]
    else:
        sized = list(_as_servers(found, setups, comparison, evidence, correction))
    for each in sized:
        # The flags that sizing adds can change the backend, and with it the faults.
        served = each.fleet and Circumstances.of(each.setup, load.longest_len)
        yield _with_evidence(each, served, load.total_len, evidence) if served else each


def _compared(arms: Sequence[Arm], setups: dict[str, Setup], load: Load) -> SpeedComparison:
    rooflines = {name: build_roofline(plan_for(setup, load)) for name, setup in setups.items()}
    return SpeedComparison(load, rooflines, {arm.name: arm.variant for arm in arms if arm.setup})


def _qualities(arms: Sequence[Arm], stored: dict[str, Quality]) -> dict[str, Quality]:
    """An experiment's own verdict counts, unless another run found the variant degraded."""
    own = {arm.name: arm.quality for arm in arms if arm.quality}
    return stored | own | {name: e for name, e in stored.items() if e.verdict == "degraded"}


def _on_tested_backend(setup: Setup, quality: Quality, comparison: SpeedComparison) -> Setup | None:
    """The set-up pinned to the backend that passed, where vLLM would choose another."""
    if setup.flags.attention_backend or quality.verdict != "within_margin":
        return None
    if not (quality.backend and quality.gpu and quality.other_kernels(comparison)):
        return None
    pinned = setup.with_flags(attention_backend=quality.backend)
    plan = plan_for(pinned, comparison.load)
    tried = replace(
        comparison, rooflines=comparison.rooflines | {quality.variant: build_roofline(plan)}
    )
    same_maker = quality.gpu.vendor == setup.gpu.vendor
    return pinned if same_maker and not (plan.refusals or quality.other_kernels(tried)) else None


def _as_fleet(
    each: Evaluation, setup: Setup, load: Load, question: Question, correction: Correction | None
) -> Evaluation:
    found = size_fleet(
        tuning.servable(setup), question.searched_flags, load, question.goal, correction
    )
    if isinstance(found, NoFleet):
        return replace(each, obstacle=found.why, nearest_goal=found.nearest)
    return replace(each, fleet=found.fleet, limit=found.limit)


def _as_servers(
    found: dict[str, Evaluation],
    setups: dict[str, Setup],
    comparison: SpeedComparison,
    evidence: Evidence,
    correction: Correction | None,
) -> Iterator[Evaluation]:
    load, measured = comparison.load, timed_at(comparison, list(evidence.timings))
    # A variant that is out sets nobody's flags, unless all are.
    order = sorted(setups, key=lambda name: (bool(found[name].ruled_out), found[name].steps))
    plans = tuning.like_for_like({name: setups[name] for name in order}, load)
    for name in measured.keys() & plans.keys():
        # It ran as it was asked for, and its timing holds for those flags alone.
        plans[name] = tuning.with_long_requests(setups[name], comparison.rooflines[name].plan, load)
    for name, each in found.items():
        if not (plan := plans.get(name)):
            yield each
            continue
        fleet = Fleet(replace(build_roofline(plan), correction=correction), load)
        why = obstacle(plan, load)
        if name in measured and why and why.key != "ruled_out.too_long":
            why = None
        yield replace(
            each,
            fleet=fleet,
            obstacle=each.obstacle or why or _falling_behind(fleet),
            extra_flags=_extra_flags(plan, [e for e in plans.values() if e.surely_fits]),
            measured=measured.get(name),
            baseline_measured=comparison.baseline in measured,
        )


def _falling_behind(fleet: Fleet) -> Note | None:
    if fleet.keeps_up:
        return None
    return notes.warning(
        "ruled_out.overloaded",
        "it falls behind at about {most} requests a second",
        most=roughly(fleet.ceiling.request_rate),
    )


def _extra_flags(plan: Plan, starting: list[Plan]) -> VllmFlags | None:
    """Those that make room, and that some other variant does without."""
    names = (*tuning.TUNED_FLAGS, "max_model_len")
    own = {name: value for name in names if (value := getattr(plan.setup.flags, name))}

    def done_without(name: str, other: Plan) -> bool:
        theirs = getattr(other.setup.flags, name)
        return theirs is None or (name in ("max_num_seqs", "max_model_len") and theirs > own[name])

    extra = {n: v for n, v in own.items() if any(done_without(n, other) for other in starting)}
    return VllmFlags(**extra) if extra and plan.surely_fits else None
