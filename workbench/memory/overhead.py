"""The memory that is neither weights nor cache. vLLM measures it, so a plan must estimate it.

`activations` has the peak, and `constants` what is fitted to published start-ups. Non-torch memory
is library handles, what profiling the graphs leaves, and all-reduce buffers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.core import releases
from workbench.memory import old_releases
from workbench.memory.activations import expert_ranks, held_throughout, peaks, second_runner
from workbench.memory.backends import generation
from workbench.memory.constants import SHIPPED, UNEXPLAINED_SHARE_BELOW, Constants
from workbench.memory.estimate import Estimate, combined, largest
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup

_FLASHINFER_WORKSPACE_GIB = 394 / 1024  # vLLM's default, in envs.py
_LARGEST_GRAPH_TOKENS = 512
_NCCL_OVER_NVLINK_GIB = 1.0


class Overhead(NamedTuple):
    activations: Estimate
    non_torch: Estimate
    graphs: Estimate
    graphs_in_budget: bool
    peak_cause: str  # sampler, batch, vision or compilation
    sampler_gib: float
    context_gib: float  # what CUDA and NCCL take before vLLM measures, and so outside the budget


def overhead(
    setup: Setup, first_stage: bool = True, last_stage: bool = True, constants: Constants = SHIPPED
) -> Overhead:
    each = peaks(setup, constants, first_stage, last_stage)
    held = held_throughout(setup, constants, first_stage)
    profiles_graphs = setup.version >= releases.SECOND_RUNNER_FOR_ALL or not second_runner(setup)
    # 0.15 GiB on a T4 and 0.51 on an H100.
    cuda = min(0.07 + setup.gpu.memory_gib / 180, 0.7)
    linked = setup.gpu.nvlink and resolve(setup).tp * expert_ranks(setup) > 1
    nccl = _NCCL_OVER_NVLINK_GIB * linked
    counted = cuda * old_releases.counts_context(setup) + nccl * old_releases.counts_nccl(setup)
    return Overhead(
        activations=combined(largest(*each.values()), held),
        non_torch=combined(
            *_non_torch(setup, constants),
            Estimate(counted, counted / 2, counted),
            *_thin_evidence(setup),
        ),
        graphs=_graphs(setup),
        graphs_in_budget=setup.version >= releases.GRAPHS_IN_BUDGET and profiles_graphs,
        peak_cause=max(each, key=lambda name: each[name].gib),
        sampler_gib=each["sampler"].gib,
        context_gib=cuda + nccl - counted,
    )


def _non_torch(setup: Setup, constants: Constants) -> Iterator[Estimate]:
    settings = resolve(setup)
    # Kernels and library handles grow with the number of multiprocessors, as memory roughly does.
    scale = min(1, setup.gpu.memory_gib / 80) ** 0.5
    profiled = setup.version >= releases.GRAPH_PROFILING and not settings.eager
    handles = (constants.library_handles_gib + constants.graph_profiling_gib * profiled) * scale
    unexplained = constants.unexplained_gib
    yield Estimate(handles, UNEXPLAINED_SHARE_BELOW * unexplained, unexplained)
    if settings.tp > 1:
        # All-reduce buffers. Only Hopper and later map them across an NVLink switch.
        switched = setup.gpu.nvlink and generation(setup.gpu) >= 9
        if switched and setup.version >= releases.OLDEST:
            # Every start-up behind this figure had the workspace that vLLM has since replaced:
            # FlashInfer's `trtllm`, by `mnnvl`, whose size is unknown.
            size_gib = constants.switched_all_reduce_gib
            replaced = setup.version >= releases.MNNVL_ALL_REDUCE
            yield Estimate(size_gib, size_gib if replaced else 1.2, 0.4)
        else:
            yield Estimate(constants.plain_all_reduce_gib, 0.2, 0.6)
    if setup.gpu.unified_memory:
        # vLLM reads the whole machine's free memory, so what any program takes or frees counts.
        yield Estimate(constants.unified_host_gib, 3.0, 6.0)


def _thin_evidence(setup: Setup) -> Iterator[Estimate]:
    """Allowances for what few or no published start-ups show. Their sizes are a judgement."""
    if resolve(setup).pp > 1:
        yield Estimate(0, 0.3, 0.6)
    if expert_ranks(setup) > 1:
        # The buffers of the all-to-all exchange depend on its library.
        yield Estimate(0, 0, 2.0)
    if setup.model.architecture.state.chunk:
        # Mamba 2 tunes its scan kernels inside the measured step, and what they leave is counted.
        yield Estimate(0, 0, 2.5)
    if setup.model.architecture.latent.index_topk:
        # Sparse attention keeps workspaces for its index, and for the tokens that it picks.
        # The allowance was sized to hold the one published start-up.
        yield Estimate(0, 0, 4.0)
    if setup.version < releases.OLDEST:
        yield Estimate(0, 0.4, 1.0)


def _graphs(setup: Setup) -> Estimate:
    """One graph for each captured batch size, whose kernels grow with the number of layers."""
    settings, model = resolve(setup), setup.model
    if settings.eager:
        return Estimate(0)
    most = min(2 * settings.max_num_seqs * (1 + settings.speculative_tokens), _LARGEST_GRAPH_TOKENS)
    sizes = min(most, 3) + min(most, 256) // 8 + max(most - 256, 0) // 16
    layers = len(model.layers) / settings.pp * (1.3 if model.num_experts else 1)
    scale = min(1, setup.gpu.memory_gib / 80) ** 0.25
    size = 0.03 + sizes / 51 * (0.2 + 0.019 * layers) * scale
    workspace = _FLASHINFER_WORKSPACE_GIB * settings.backend.startswith("FLASHINFER")
    return combined(Estimate(size, 0.6 * size, 0.8 * size), Estimate(workspace, workspace, 0))
