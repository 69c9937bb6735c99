"""From a GPU's memory to the bytes left for the cache. Source: vLLM's v1/worker/gpu_worker.py."""

from dataclasses import dataclass, replace

from workbench.memory.constants import SHIPPED, Constants
from workbench.memory.estimate import Estimate, combined
from workbench.memory.overhead import Overhead, overhead
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup
from workbench.memory.stage_tables import unused_tables_gib
from workbench.memory.weights import converted_format, stage_weights

# The extensible cache leaves free the larger of this and three quarters of the activation peak.
_LEAST_FREE_GIB = 1.0
_UNKNOWN_TOTAL_GIB = 0.25
_UNIFIED_HOST_GIB = 6.0


@dataclass(frozen=True)
class Budget:
    """One GPU of one pipeline stage, in GiB."""

    total_gib: float
    requested_gib: float
    weights_gib: float
    overhead: Overhead
    shift_gib: float  # learnt from imported start-ups
    pool: Estimate  # below zero where the rest does not fit

    @property
    def overhead_gib(self) -> float:
        """All that vLLM counts against the budget beside weights and cache."""
        terms = self.overhead
        counted = terms.graphs.gib * terms.graphs_in_budget + self.shift_gib
        return terms.activations.gib + terms.non_torch.gib + counted

    @property
    def free_gib(self) -> float:
        """What is left on the card when all is in place."""
        terms = self.overhead
        outside = terms.context_gib + terms.graphs.gib * (not terms.graphs_in_budget)
        used = self.weights_gib + self.overhead_gib + max(self.pool.gib, 0) + outside
        return self.total_gib - used


def stage_budgets(setup: Setup, constants: Constants = SHIPPED) -> list[Budget]:
    stages = _stage_weights_gib(setup)
    return [
        _budget(setup, gib, overhead(setup, stage == 0, stage == len(stages) - 1, constants))
        for stage, gib in enumerate(stages)
    ]


def _stage_weights_gib(setup: Setup) -> list[float]:
    """With the tables that a stage loads and never reads. Given weights already hold those."""
    stages = stage_weights(setup)
    unused = [unused_tables_gib(setup, n == 0, n == len(stages) - 1) for n in range(len(stages))]
    if not any(unused):
        return [stage.total / GIB for stage in stages]
    estimated = stage_weights(replace(setup, weights_gib=None))
    sizes = [stage.total / GIB + gib for stage, gib in zip(estimated, unused, strict=True)]
    return [gib * (setup.weights_gib or max(sizes)) / max(sizes) for gib in sizes]


def _budget(setup: Setup, weights_gib: float, terms: Overhead) -> Budget:
    settings, total = resolve(setup), setup.gpu.memory_gib
    requested = usable = total * settings.utilization
    unsure = _UNKNOWN_TOTAL_GIB * setup.gpu.memory_estimated
    growth = 0.0
    if settings.extensible:
        # It also keeps back what the allocator grew by in the warm-up, where that passes the peak.
        growth = 0.4 * terms.activations.gib
        spare = max(_LEAST_FREE_GIB, 0.75 * terms.activations.gib)
        host = _UNIFIED_HOST_GIB * setup.gpu.unified_memory
        usable = min(requested, total - setup.others_gib - terms.context_gib - host - spare)
        unsure += 0.3 + host / 2 * (usable < requested)  # two public logs show this path
    parts = [terms.activations, terms.non_torch, *[terms.graphs] * terms.graphs_in_budget]
    shift = setup.overhead_shift_gib or 0
    if setup.overhead_shift_gib is not None:
        # A measurement settles what depends on the machine, but not what depends on the model.
        parts = [terms.activations, *(Estimate(part.gib, 0.05, 0.05) for part in parts[1:])]
    error = weights_gib * _weights_error(setup)
    used = combined(
        Estimate(weights_gib, error / 2, error), Estimate(shift, unsure, unsure + growth), *parts
    )
    pool = Estimate(usable - used.gib, used.above, used.below)
    if setup.flags.kv_cache_memory_bytes:
        pool = Estimate(setup.flags.kv_cache_memory_bytes / GIB)
    return Budget(total, requested, weights_gib, terms, shift, pool)


def _weights_error(setup: Setup) -> float:
    """Kernels repack quantized weights, and keep workspaces beside them."""
    if setup.weights_gib is not None:
        return 0
    return 0.02 if setup.model.checkpoint_quantization or converted_format(setup) else 0.005
