"""A plan beside the start-up that it describes."""

from dataclasses import replace
from typing import NamedTuple

from workbench.core.flags import FlagOptions
from workbench.memory.logs.startup_log import Startup
from workbench.memory.plan import Plan
from workbench.memory.setup import GIB, Setup
from workbench.memory.suggest import Suggestion, describe, sacrifice
from workbench.memory.weights import reweighed

_FIGURES = (
    *("weights_gib", "activation_gib", "non_torch_gib", "cuda_graph_gib"),
    *("kv_pool_gib", "kv_tokens", "max_concurrency"),
)
# The plan's figure for these follows from the logged pool when the GPU is unknown.
_NEED_NO_GPU = ("weights_gib", "kv_tokens", "max_concurrency")
_MOST_FIXES = 5


class Difference(NamedTuple):
    figure: str  # a field of `Startup`
    predicted: float
    actual: float

    @property
    def error(self) -> float | None:
        return self.predicted / self.actual - 1 if self.actual > 0 else None


def differences(setup: Setup, logged: Startup, gpu_known: bool) -> list[Difference]:
    names = list(_FIGURES if gpu_known else _NEED_NO_GPU)
    if not gpu_known and logged.kv_pool_gib and logged.kv_pool_gib > 0:
        setup = setup.with_flags(kv_cache_memory_bytes=max(1, int(logged.kv_pool_gib * GIB)))
    elif not gpu_known:
        names = names[:1]
    plan = Plan(setup)
    terms = plan.budget.overhead
    predicted = {
        "weights_gib": plan.weights_gib,
        "activation_gib": terms.activations.gib,
        "non_torch_gib": terms.non_torch.gib,
        "cuda_graph_gib": terms.graphs.gib,
        "kv_pool_gib": plan.budget.pool.gib,
        "kv_tokens": plan.logged_kv_tokens,
        "max_concurrency": plan.max_concurrency,
    }
    return [
        Difference(name, predicted[name], getattr(logged, name))
        for name in names
        if getattr(logged, name) is not None
    ]


def overheads_gib(setup: Setup, weights_gib: float, pool_gib: float) -> tuple[float, float] | None:
    """The logged and the predicted overhead. A fixed cache size says nothing about it."""
    if setup.flags.kv_cache_memory_bytes or setup.flags.num_gpu_blocks_override:
        return None
    budget = Plan(replace(setup, weights_gib=weights_gib)).budget
    room = budget.requested_gib - weights_gib
    # Below zero, the log is from a larger GPU or a higher utilization than the plan's.
    return (room - pool_gib, room - budget.pool.gib) if room >= pool_gib else None


def fixes(setup: Setup, hinted: FlagOptions) -> list[Suggestion]:
    """Ways out of a failed start, the log's own hint among them.

    Each fits both with the log's weights and overhead, which `setup` carries, and without them.
    """
    estimated = replace(setup, weights_gib=None, overhead_shift_gib=None)
    failed = Plan(setup)
    candidates = []
    for start in (setup, estimated):
        hint = Plan(start.with_flags(**hinted))
        if hint.setup.flags != setup.flags:
            candidates += [hint.setup.flags, *(each.setup.flags for each in hint.suggestions)]
    # Where the planner sees no fault of its own, only what follows the log's hint can help.
    if failed.verdict != "fits":
        candidates += [
            s.setup.flags for plan in (failed, Plan(estimated)) for s in plan.suggestions
        ]
    found = []
    for flags in dict.fromkeys(candidates):
        logged = Plan(reweighed(setup, replace(setup, flags=flags)))
        plain = Plan(replace(estimated, flags=flags))
        if logged.verdict == "fits" == plain.verdict:
            found.append((sacrifice(failed, logged), describe(failed, logged)))
    smallest = sorted(found, key=lambda each: len(each[1].changes))[:_MOST_FIXES]
    return [fix for _, fix in sorted(smallest, key=lambda each: each[0])]
