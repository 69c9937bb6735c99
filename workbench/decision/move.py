"""One decision from the variants that an experiment ran: move to one of them, or stay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.core.rows import VerdictName
from workbench.core.variants import Variant
from workbench.decision.cost import Pricing
from workbench.decision.easing import eased_plans, with_long_requests
from workbench.decision.fleet import Targets, smallest_fleet
from workbench.decision.verdicts import CONTEXT_REACH
from workbench.memory.setup import Setup
from workbench.performance.predict.roofline import Correction, build_roofline
from workbench.performance.predict.speed import Speed, predict_speed

# Predicted ratios between dtypes are off by about this much, so a smaller gain is none.
_LEAST_GAIN = 0.05

Outcome = Literal[
    "nothing_compared", "nothing_serves", "move", "allowed", "no_gain", "unproven", "degraded"
]


@dataclass(frozen=True)
class Production:
    """What the servers must carry. A rate comes with targets, and a set concurrency with none."""

    load: Load
    targets: Targets | None = None
    gpu_per_hour: float | None = None

    def __post_init__(self) -> None:
        Pricing(self.gpu_per_hour or 0)
        if self.load.request_rate and not self.targets:
            raise InputError("To count GPUs for a request rate, give --ttft-ms and --tpot-ms too.")
        if self.targets and not self.load.request_rate:
            raise InputError("--ttft-ms and --tpot-ms are targets for a --request-rate. Give one.")


@dataclass(frozen=True)
class Need:
    """What one variant takes to carry the production load. It is predicted."""

    setup: Setup  # of one replica
    replicas: int
    speed: Speed

    @property
    def gpus(self) -> int:
        return self.replicas * self.setup.flags.gpu_count


@dataclass(frozen=True)
class Arm:
    """A variant that ran, with what is known of its quality and its cost."""

    run_id: str
    name: str
    variant: Variant
    # Where the verdict comes from: this experiment, or another of the same pair.
    verdict: VerdictName | None = None
    judged_in: str | None = None
    origin: Origin | None = None
    context_tokens: int | None = None  # the longest that was tested
    doubted: bool = False  # a cross-check suspects that the server ran something else
    cache_bytes_per_token: int | None = None
    need: Need | Note | None = None  # a note says why it cannot carry the load

    @property
    def passes(self) -> bool:
        return self.verdict == "within_margin" and not self.doubted


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    baseline: Arm
    others: Sequence[Arm]
    # The variant to move to or, on staying, the one that came nearest.
    subject: Arm | None
    production: Production | None

    @property
    def to_serve(self) -> Arm | None:
        if self.outcome in ("nothing_compared", "nothing_serves"):
            return None
        return self.subject if self.outcome in ("move", "allowed") else self.baseline

    @property
    def beyond_tested_context(self) -> bool:
        tested = self.subject and self.subject.context_tokens
        wanted = self.production and self.production.load.total_len
        return bool(tested and wanted and wanted > CONTEXT_REACH * tested)


def need_of(setup: Setup, production: Production, correction: Correction | None) -> Need | Note:
    """At a rate, the fleet that `size` finds. At a set concurrency, one server."""
    load = production.load
    if production.targets:
        fleet = smallest_fleet(setup, load, production.targets, correction)
        if isinstance(fleet, Note):
            return fleet
        return Need(fleet.roofline.plan.setup, fleet.replicas, fleet.speed)
    plans = list(eased_plans(setup, load))
    if load.total_len > plans[0].max_model_len:
        return notes.warning("ruled_out.too_long", limit_tokens=plans[0].max_model_len)
    if not (plan := next((each for each in plans if each.surely_fits), None)):
        gpus, problems = setup.flags.gpu_count, plans[-1].problems
        if problems:
            return notes.stop("no_fleet.would_not_start", gpus=gpus, problem=problems[0])
        return notes.warning("no_fleet.tight", gpus=gpus)
    roofline = build_roofline(with_long_requests(setup, plan, load))
    speed = predict_speed(replace(roofline, correction=correction), load)
    return Need(roofline.plan.setup, 1, speed)


def decide(baseline: Arm, others: Sequence[Arm], production: Production | None) -> Decision:
    """Only a variant that ran and passed can be moved to. With a load, it must also save."""

    def decided(outcome: Outcome, subject: Arm | None) -> Decision:
        return Decision(outcome, baseline, others, subject, production)

    def cost(arm: Arm) -> float:
        return _cost(arm, production)

    def changes(arm: Arm) -> int:
        own, base = arm.variant, baseline.variant
        return (own.weights != base.weights) + (own.kv != base.kv)

    if not others:
        return decided("nothing_compared", None)
    passing = [arm for arm in others if arm.passes]
    if passing and not production:
        return decided("allowed", max(passing, key=changes))
    open_arms = [arm for arm in others if arm.verdict != "degraded"]
    subject = min(passing or open_arms or others, key=lambda arm: (cost(arm), changes(arm)))
    if passing and saves(subject, baseline, production):
        return decided("move", subject)
    if production and not isinstance(baseline.need, Need):
        return decided("nothing_serves", subject)
    return decided("no_gain" if passing else "unproven" if open_arms else "degraded", subject)


def saves(arm: Arm, baseline: Arm, production: Production | None) -> bool:
    least = 0 if production and production.targets else _LEAST_GAIN
    return _cost(arm, production) < _cost(baseline, production) * (1 - least)


def _cost(arm: Arm, production: Production | None) -> float:
    """GPUs for a rate. At a set concurrency, GPU time for each token."""
    if not (production and isinstance(arm.need, Need)):
        return float("inf")
    return arm.need.gpus / (1 if production.targets else arm.need.speed.output_tokens_per_s)
