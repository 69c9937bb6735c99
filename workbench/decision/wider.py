"""A way out where one server has too few GPUs for the baseline."""

from dataclasses import replace

from workbench.decision.choose import Decision
from workbench.decision.evaluate import evaluate
from workbench.decision.evidence import Evidence
from workbench.decision.servers import GPUS_IN_A_MACHINE
from workbench.memory.setup import Setup
from workbench.memory.splitting import splits
from workbench.memory.weights import reweighed


def on_more_gpus(decision: Decision) -> Setup | None:
    """The fewest more cards in one machine on which the baseline would run, or else any pair.

    None where it runs already, and for a fleet, whose split is searched.
    """
    question, found = decision.question, None
    if question.goal.is_fleet or not decision.baseline.obstacle:
        return None
    [setup] = question.setups
    for count, way in splits(setup.model, setup.flags, setup.version).items():
        if (setup.flags.tensor_parallel_size or 1) < count <= GPUS_IN_A_MACHINE:
            wider = reweighed(setup, setup.with_flags(**way))
            baseline, *others = evaluate(replace(question, setups=(wider,)), Evidence())
            if not baseline.obstacle:
                return wider
            if not (found or all(each.obstacle for each in others)):
                found = wider
    return found
