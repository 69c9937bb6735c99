"""One server of a decision, for the views that look at it closely."""

from dataclasses import dataclass, replace

from workbench.core.load import Load
from workbench.decision.evaluate import evaluate
from workbench.decision.evaluation import Evaluation
from workbench.decision.evidence import Evidence
from workbench.decision.question import Question
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import SpeedComparison, compare_pairs
from workbench.performance.predict.roofline import Roofline


@dataclass(frozen=True)
class DecidedServer:
    """It has the very flags and figures that the decision gives it."""

    setup: Setup
    load: Load
    evaluated: dict[str, Roofline]

    def compared(self, skip_windows: bool = False) -> SpeedComparison:
        """Every pair. One that the decision has no server for gets the same flags."""
        comparison = compare_pairs(self.setup, self.load, skip_windows)
        correction = next(iter(self.evaluated.values())).correction
        rooflines = {k: replace(v, correction=correction) for k, v in comparison.rooflines.items()}
        return replace(comparison, rooflines=rooflines | self.evaluated)


def one_server(question: Question, evidence: Evidence) -> DecidedServer:
    found = evaluate(question, evidence)
    rooflines = {each.name: each.served.roofline for each in found}
    return DecidedServer(question.setups[0], found[0].served.load, rooflines)


def replica(option: Evaluation) -> DecidedServer:
    """One server of a fleet, under its share of the load."""
    assert option.asked
    setup = option.setup.with_flags(max_model_len=option.asked.flags.max_model_len)
    return DecidedServer(setup, option.served.share, {option.name: option.served.roofline})
