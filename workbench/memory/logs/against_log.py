"""A plan beside the start-up that it describes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.core.flags import FlagOptions, VllmFlags
from workbench.memory.logs.startup_failure import Failure
from workbench.memory.logs.startup_log import Startup
from workbench.memory.plan import Plan
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup
from workbench.memory.suggest import Suggestion, describe, faults_of, ruling_out, sacrifice
from workbench.memory.weights import reweighed

_FIGURES = (
    *("weights_gib", "activation_gib", "non_torch_gib", "cuda_graph_gib"),
    *("kv_pool_gib", "kv_tokens", "max_concurrency"),
)
# The plan's figure for these follows from the logged pool when the GPU is unknown.
_NEED_NO_GPU = ("weights_gib", "kv_tokens", "max_concurrency")
_MOST_FIXES = 5
# A judgement: the common sizes of card are 8 GiB or more apart, and an estimate errs by less.
_PLAUSIBLE_GAP_GIB = 4
# A log spells these out where a command leaves them at their defaults.
_OFTEN_DEFAULT = {
    *("max_model_len", "gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens"),
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
    *("dtype", "kv_cache_dtype", "enforce_eager", "enable_prefix_caching"),
}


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
    return room - pool_gib, room - budget.pool.gib


def is_plausible(logged_gib: float, predicted_gib: float) -> bool:
    """Whether an overhead can be this card's. Below zero, the log is from a larger one."""
    gap_gib = abs(logged_gib - predicted_gib)
    return logged_gib >= 0 and gap_gib <= max(_PLAUSIBLE_GAP_GIB, predicted_gib)


def same_machine(one: Setup, other: Setup) -> bool:
    """Whether they differ in nothing but flags."""
    names = [(each.model.name, each.gpu.name, each.version) for each in (one, other)]
    return names[0] == names[1] and math.isclose(
        one.gpu.memory_gib, other.gpu.memory_gib, rel_tol=0.03
    )


def same_server(one: Setup, other: Setup) -> bool:
    """Whether both start the same server, although one may spell out what the other leaves."""
    if not same_machine(one, other):
        return False
    flags = vars(other.flags)
    differing = {name for name, value in vars(one.flags).items() if value != flags[name]}
    if one.model.checkpoint_quantization:
        differing.discard("quantization")
    return differing <= _OFTEN_DEFAULT and resolve(one) == resolve(other)


def hints(setup: Setup, failure: Failure) -> list[FlagOptions]:
    """The changes that the log itself points to."""
    if failure.code != "serving_memory":
        return [failure.changes]
    tokens = min(resolve(setup).max_num_batched_tokens // 2, 2048)
    return [failure.changes, {"max_num_batched_tokens": max(1, tokens)}]


def fixes(setup: Setup, hinted: Sequence[FlagOptions], started: bool) -> list[Suggestion]:
    """Ways out of a failure, the log's own hints among them.

    Each fits both with the log's weights and overhead, which `setup` carries, and without them.
    """
    estimated = replace(setup, weights_gib=None, overhead_shift_gib=None)
    failed = Plan(setup)
    own = [setup.with_flags(**hint).flags for hint in hinted]
    own = [flags for flags in own if flags != setup.flags]
    candidates = list(own)
    starts = own.copy()
    # Where the planner sees no fault of its own, only what follows the log's hint can help.
    if failed.verdict != "fits" and not started:
        starts.append(setup.flags)
    for flags in starts:
        for start in (setup, estimated):
            further = (each.setup.flags for each in Plan(replace(start, flags=flags)).suggestions)
            candidates += [each for each in further if not _undoes(each, flags, setup, started)]
    found = []
    for flags in dict.fromkeys(candidates):
        logged = Plan(reweighed(setup, replace(setup, flags=flags)))
        plain = Plan(replace(estimated, flags=flags))
        # vLLM worked its own hint out on that machine, so it needs no margin there.
        enough = ("fits", "tight") if flags in own else ("fits",)
        if logged.verdict in enough and logged.max_concurrency >= 1 and plain.verdict == "fits":
            if ruling_out(faults_of(logged)) - ruling_out(faults_of(failed)):
                continue
            found.append((sacrifice(failed, logged), describe(failed, logged)))
    needed = [
        each for each in found if not any(_does_with_less(other, each[1]) for _, other in found)
    ]
    smallest = sorted(needed, key=lambda each: len(each[1].changes))[:_MOST_FIXES]
    return [fix for _, fix in sorted(smallest, key=lambda each: each[0])]


def _does_with_less(one: Suggestion, other: Suggestion) -> bool:
    same_gpus = one.setup.flags.gpu_count == other.setup.flags.gpu_count
    return same_gpus and one.changes.items() < other.changes.items()


def _undoes(further: VllmFlags, hint: VllmFlags, failed: Setup, started: bool) -> bool:
    """Whether a further change takes back the headroom that the log asks for."""
    asked = started or hint.gpu_memory_utilization != failed.flags.gpu_memory_utilization
    names = ("gpu_memory_utilization", "kv_cache_memory_bytes", "max_num_batched_tokens")
    return asked and any(getattr(further, name) != getattr(hint, name) for name in names)
