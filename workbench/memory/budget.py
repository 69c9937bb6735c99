"""From a GPU's memory to the bytes left for the cache. Source: vLLM's v1/worker/gpu_worker.py."""

from dataclasses import dataclass

from workbench.memory.overhead import Estimate, Overhead, combined, overhead
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup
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


def stage_budgets(setup: Setup) -> list[Budget]:
    stages = stage_weights(setup)
    return [
        _budget(setup, weights.total / GIB, overhead(setup, stage == 0, stage == len(stages) - 1))
        for stage, weights in enumerate(stages)
    ]


def _budget(setup: Setup, weights_gib: float, terms: Overhead) -> Budget:
    settings, total = resolve(setup), setup.gpu.memory_gib
    requested = usable = total * settings.utilization
    unsure = _UNKNOWN_TOTAL_GIB * setup.gpu.memory_estimated
    if settings.extensible:
        spare = max(_LEAST_FREE_GIB, 0.75 * terms.activations.gib)
        host = _UNIFIED_HOST_GIB * setup.gpu.unified_memory
        usable = min(requested, total - setup.others_gib - terms.context_gib - host - spare)
        unsure += 0.3 + host / 2 * (usable < requested)  # one public log shows this path
    parts = [terms.activations, terms.non_torch, *[terms.graphs] * terms.graphs_in_budget]
    shift = setup.overhead_shift_gib or 0
    if setup.overhead_shift_gib is not None:
        # A measurement settles what depends on the machine, but not what depends on the model.
        parts = [terms.activations, *(Estimate(part.gib, 0.05, 0.05) for part in parts[1:])]
    error = weights_gib * _weights_error(setup)
    used = combined(
        Estimate(weights_gib, error / 2, error), Estimate(shift, unsure, unsure), *parts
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
