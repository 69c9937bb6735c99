"""The servers that a fleet could be made of: ways to split one, and the flags to try on each."""

import math
from collections.abc import Iterator

from workbench.core.flags import FlagOptions
from workbench.core.load import Load
from workbench.decision import tuning
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.memory.splitting import splits
from workbench.memory.weights import reweighed
from workbench.performance.predict.roofline import build_roofline
from workbench.performance.predict.server import Limit
from workbench.performance.predict.speed import estimate_ceiling

GPUS_IN_A_MACHINE = 8


def plans_to_try(setup: Setup, load: Load) -> Iterator[Plan]:
    """The fewest GPUs first. A server spans machines only where one has too little memory."""
    cramped = True
    for layout in _layouts(setup):
        if layout.flags.gpu_count > GPUS_IN_A_MACHINE and not cramped:
            break
        plans = _worth_trying(layout, load)
        cramped = not plans[-1].surely_fits or _limit(plans[-1], load) == "cache"
        yield from plans


def _limit(plan: Plan, load: Load) -> Limit:
    return estimate_ceiling(build_roofline(plan), load).limit


def _layouts(setup: Setup) -> Iterator[Setup]:
    """Ways to split one server, the fewest GPUs first. Sizes that the set-up gives stay."""
    flags = setup.flags
    ways = splits(setup.model, flags, setup.version)
    if tp := flags.tensor_parallel_size:
        ways = {tp: ways.get(tp, FlagOptions())}
    else:
        ways = {size: way for size, way in ways.items() if GPUS_IN_A_MACHINE % size == 0}
    widest = max(ways, default=1)
    shapes = [(size, flags.pipeline_parallel_size or 1) for size in ways or [1]]
    if not flags.pipeline_parallel_size and not tp:
        # Stages join machines. Without NVLink they also rival tensor parallelism within one.
        shapes += [(widest, stages) for stages in (2, 3, 4)]
        shapes += [] if setup.gpu.nvlink else [(1, 2), (1, 4)]
    for size, stages in sorted(set(shapes), key=lambda shape: (math.prod(shape), shape[1])):
        split = setup.with_flags(**ways.get(size, {})).with_flags(
            tensor_parallel_size=size if size > 1 else tp,
            pipeline_parallel_size=stages if stages > 1 else flags.pipeline_parallel_size,
        )
        yield reweighed(setup, split)


def _worth_trying(layout: Setup, load: Load) -> list[Plan]:
    """The least changed plan that starts, and one that carries clearly more if there is one.

    Where none starts, it is the one that says why.
    """
    plans = list(tuning.tuned_plans(layout, load, layout.flags.given()))
    if not (starting := [plan for plan in plans if plan.surely_fits]):
        return plans[-1:]
    first = more = starting[0]
    limit = _limit(first, load)
    if limit == "max_num_seqs" and not layout.flags.max_num_seqs:
        more = tuning.with_larger_batch(first, load)
    elif limit == "cache":
        rates = {e: estimate_ceiling(build_roofline(e), load).request_rate for e in starting}
        more = tuning.fewest_changes(rates)
    return [tuning.with_long_requests(layout, each, load) for each in dict.fromkeys([first, more])]
