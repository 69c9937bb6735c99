"""The front page's answer: fit, speed, quality and cost for every pair, and what to serve."""

from workbench.api.measurements import stored_points
from workbench.api.recommendation import VerdictRow, recommend_for, stored_verdicts
from workbench.api.size import Targets as Targets
from workbench.api.size import size_for
from workbench.api.speed import compare_pairs
from workbench.core.load import Load
from workbench.decision.answer import Answer as Answer
from workbench.decision.answer import Column, as_fleet
from workbench.decision.cost import Pricing
from workbench.decision.easing import eased, easing_notes
from workbench.decision.recommendation import Candidate, Choice
from workbench.memory.pairs import variant_of as variant_of
from workbench.memory.setup import Setup
from workbench.memory.splitting import splits
from workbench.memory.weights import reweighed
from workbench.performance.points import TimedPoint

USUAL_TARGETS = Targets(ttft_ms=2000, tpot_ms=50)
_MOST_GPUS = 8


def answer_for(
    setup: Setup,
    load: Load,
    priority: str = "throughput",
    gpu_per_hour: float | None = None,
    targets: Targets = USUAL_TARGETS,
    stored: tuple[list[TimedPoint], list[VerdictRow]] | None = None,
) -> Answer:
    """`targets` size a fleet, for a load at a rate. `stored` is as for `recommend_for`."""
    if gpu_per_hour is not None:
        Pricing(gpu_per_hour)
    stored = stored or (stored_points(), stored_verdicts())
    choice: Choice = recommend_for(setup, load, priority, stored)
    sized, options = load.request_rate is not None, {}
    if sized:
        prices = {} if gpu_per_hour is None else {setup.gpu.name: gpu_per_hour}
        fleets = size_for(setup, load, targets, prices, stored)
        choice = as_fleet(choice, fleets)
        options = {each.variant.name: each for each in fleets.options}
    comparison = compare_pairs(setup, load)
    timed = [each.variant for each in choice.candidates if each.timed.origin != "predicted"]
    rooflines = {} if sized else eased(setup, comparison, timed).rooflines
    tuned = {name for name, each in rooflines.items() if easing_notes(setup, each.plan.setup)}
    columns = [
        Column(
            each,
            each.variant in options if sized else _runs(each),
            tuple(each.quality.untested(comparison)) if each.quality else (),
            each.variant in tuned,
            options.get(each.variant),
        )
        for each in choice.candidates
    ]
    return Answer(setup, load, choice, columns, gpu_per_hour, sized)


def _runs(candidate: Candidate) -> bool:
    why = candidate.ruled_out_note
    for_quality = why is not None and "quality" in why.values
    return why is None or (for_quality and candidate.capacity_requests >= 1)


def on_more_gpus(answer: Answer) -> Setup | None:
    """The fewest more cards, up to eight, on which the baseline would run, or else any pair.

    None where it runs already, and for a fleet, whose split is searched.
    """
    if answer.sized or answer.columns[0].runs:
        return None
    setup, found = answer.setup, None
    for count, way in splits(setup.model, setup.flags, setup.version).items():
        if (setup.flags.tensor_parallel_size or 1) < count <= _MOST_GPUS:
            wider = reweighed(setup, setup.with_flags(**way).with_flags(tensor_parallel_size=count))
            choice = recommend_for(wider, answer.load, "throughput", ([], []))
            if _runs(choice.candidates[0]):
                return wider
            found = found or (wider if choice.variant else None)
    return found
