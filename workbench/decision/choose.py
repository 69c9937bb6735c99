"""Choose among evaluated variants. Each further step of quantization must earn its place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workbench.core.goal import Goal
from workbench.decision.evaluation import Evaluation
from workbench.decision.question import Question
from workbench.decision.sizing import merit
from workbench.performance.predict.comparison import Timed
from workbench.performance.predict.ranges import ratio_doubt

# The last four come only from an experiment's arms. "allowed" is a pass with no load to weigh.
Outcome = Literal[
    "move", "no_gain", "nothing_serves", "nothing_compared", "allowed", "unproven", "degraded"
]

# A variant with a reported fault must be this much better at the low end of its range.
CLOSE_CALL = 1.1


class Gain(NamedTuple):
    """How many times better one variant is than another, and the range of that figure."""

    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Decision:
    question: Question
    evaluations: Sequence[Evaluation]
    chosen: Evaluation | None  # what to serve; None when nothing can be advised

    def on_gpu(self, gpu: str) -> list[Evaluation]:
        """The baseline first."""
        return [each for each in self.evaluations if each.gpu == gpu]

    @property
    def rivals(self) -> list[Evaluation]:
        """The variants on the chosen GPU, the baseline first."""
        return self.on_gpu((self.chosen or self.evaluations[0]).gpu)

    @property
    def baseline(self) -> Evaluation:
        return self.rivals[0]

    @property
    def options(self) -> list[Evaluation]:
        """All that can serve the load: the chosen one, then the others from the best down."""
        serving = [each for each in self.evaluations if each.fleet and not each.ruled_out]
        return sorted(serving, key=lambda e: (e is not self.chosen, _rank(e, self.question.goal)))

    @property
    def outcome(self) -> Outcome:
        others = self.rivals[1:]
        if not others:
            return "nothing_compared"
        if not self.chosen:
            return "nothing_serves"
        if not self.chosen.is_baseline:
            return "move" if self.question.load else "allowed"
        if not self.question.arms or any(each.passed and not each.fault for each in others):
            return "no_gain"
        return "degraded" if all(each.fault for each in others) else "unproven"

    @property
    def subject(self) -> Evaluation | None:
        """The variant to move to or, on staying, the one that came nearest."""
        if self.chosen and not self.chosen.is_baseline:
            return self.chosen

        def distance(each: Evaluation) -> tuple[bool, bool, float, int]:
            gain = self.gain(each)
            return bool(each.fault), not each.passed, -gain.ratio if gain else 0, each.steps

        return min(self.rivals[1:], key=distance, default=None)

    def gain(self, each: Evaluation) -> Gain | None:
        """Over the baseline on its GPU. None unless both can serve the load."""
        baseline = self.on_gpu(each.gpu)[0]
        if any(e.obstacle or not e.fleet for e in (each, baseline)):
            return None
        return _gain(each, baseline, baseline, self.question.goal)


def choose(question: Question, evaluations: Sequence[Evaluation]) -> Decision:
    goal, found = question.goal, Decision(question, evaluations, None)
    winners = []
    for gpu in dict.fromkeys(each.gpu for each in evaluations):
        rivals = found.on_gpu(gpu)
        allowed = [each for each in rivals if not each.ruled_out]
        if question.arms:
            allowed = [each for each in allowed if each.is_baseline or each.passed]
        if not question.load:
            most = max(allowed, key=lambda each: (not each.is_baseline, each.steps))
            return Decision(question, evaluations, most if len(rivals) > 1 else None)
        if allowed:
            winners.append(_earned(allowed, rivals[0], goal))
    return Decision(question, evaluations, min(winners, key=lambda e: _rank(e, goal), default=None))


def _earned(allowed: list[Evaluation], baseline: Evaluation, goal: Goal) -> Evaluation:
    """From the safest up, a riskier variant takes over only if its gain exceeds its own doubt."""
    if goal.priority == "tpot" and not goal.is_fleet:
        # One that makes requests wait has a good time per token only because it serves fewer.
        allowed = [each for each in allowed if not each.served.speed.limited_by_cache] or allowed
    best, *riskier = sorted(allowed, key=lambda e: (_risk(e), -_merit(e, baseline, goal)))
    for each in riskier:
        if _gain(each, best, baseline, goal).low > (
            CLOSE_CALL if each.reports - best.reports else 1
        ):
            best = each
    return best


def _risk(each: Evaluation) -> tuple[int, ...]:
    gaps = len(each.quality_gaps) * each.passed
    return not each.is_baseline, not each.passed, gaps, len(each.reports), each.steps


def _gain(each: Evaluation, over: Evaluation, baseline: Evaluation, goal: Goal) -> Gain:
    ratio = _merit(each, baseline, goal) / _merit(over, baseline, goal)
    predicted = [e.served.roofline for e in (each, over) if e.timed.origin == "predicted"]
    doubt = ratio_doubt(*predicted)
    return Gain(ratio, ratio / doubt, ratio * doubt)


def _merit(each: Evaluation, baseline: Evaluation, goal: Goal) -> float:
    """More is better. On one server it is over the baseline's figure of the same origin."""
    if goal.is_fleet:
        return merit(each.served, goal)

    def figure(timed: Timed) -> float:
        inverse_ms = {"ttft": 1 / timed.ttft_ms, "tpot": 1 / timed.tpot_ms}
        return inverse_ms.get(goal.priority, timed.output_tokens_per_s)

    like = baseline.predicted if each.timed.origin == "predicted" else baseline.timed
    return figure(each.timed) / figure(like)


def _rank(each: Evaluation, goal: Goal) -> tuple[object, ...]:
    """By cost, then by count. Of equals, the safest variant and the smallest card."""
    if not goal.is_fleet:
        return (_risk(each),)
    cost = math.inf if each.cost_per_hour is None else each.cost_per_hour
    first = () if goal.fleet_gpus else (cost,)
    return *first, -merit(each.served, goal), _risk(each), each.setup.gpu.memory_gib
