"""How much of a card a server gets, given what is free on it."""

import math
from dataclasses import replace
from typing import NamedTuple

from workbench.catalog import Gpu
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version
from workbench.memory.layout import cache_bytes_needed
from workbench.memory.settings import default_utilization, is_extensible
from workbench.memory.setup import GIB, Setup
from workbench.memory.sizing import Sizing

# Prompt logprobs hold 16-bit logits, a float32 copy and its log-softmax, outside vLLM's budget.
_BYTES_PER_LOGIT = 10
_PLANNED_UTILIZATION = 0.9
# vLLM compares its budget with what is free after its own CUDA context has started.
_CONTEXT_GIB = 0.75
_LEAST_UTILIZATION = 0.01


class FixedCache(NamedTuple):
    size_bytes: int
    utilization: float


def logprob_gib(step_tokens: int, vocab_size: int) -> float:
    return step_tokens * vocab_size * _BYTES_PER_LOGIT / GIB


def fixed_cache(setup: Setup, logprobs_gib: float) -> FixedCache | None:
    """A cache just large enough, so that several variants can stay on the card.

    None where the fit is too close to trust a prediction.
    """
    ceiling = min(_PLANNED_UTILIZATION, _free_share(setup.gpu, setup.others_gib))
    setup = setup.with_flags(gpu_memory_utilization=ceiling)
    plan = Sizing(setup)
    room_bytes = int((plan.kv_pool_gib - logprobs_gib) * GIB)
    if room_bytes < cache_bytes_needed(setup, 2, plan.max_model_len):
        return None
    size_bytes = min(load_bytes(setup), room_bytes)
    share = ceiling - (room_bytes - size_bytes) / (setup.gpu.memory_gib * GIB)
    # With a fixed cache, utilization only sets how much must be free at the start.
    fixed = FixedCache(size_bytes, min(ceiling, math.ceil(share * 100) / 100))
    sized = setup.with_flags(kv_cache_memory_bytes=size_bytes, gpu_memory_utilization=ceiling)
    return fixed if Sizing(sized).surely_fits else None


def load_bytes(setup: Setup) -> int:
    """One request more than the load covers the reserved block and the planner's error."""
    settings = Sizing(setup).settings
    return cache_bytes_needed(setup, settings.max_num_seqs + 1, settings.max_model_len)


def measured_cache(
    flags: VllmFlags, gpu: Gpu, release: Version, others_gib: float, logprobs_gib: float
) -> VllmFlags:
    """Flags under which vLLM sizes the cache itself, and leaves what else is needed."""
    # The extensible cache measures free memory, after a warm-up that asks for prompt logprobs.
    if is_extensible(flags, release):
        return flags
    share = _free_share(gpu, others_gib + logprobs_gib)
    if share >= default_utilization(release) or not (others_gib or logprobs_gib):
        return flags
    return replace(flags, gpu_memory_utilization=share)


def _free_share(gpu: Gpu, taken_gib: float) -> float:
    share = 1 - (taken_gib + _CONTEXT_GIB) / gpu.memory_gib
    return max(_LEAST_UTILIZATION, math.floor(share * 100) / 100)
