"""The memory that is neither weights nor cache. vLLM measures it, so a plan must estimate it.

docs/memory.md gives each term's reason and the published start-ups that its size comes from.
"""

import math
from typing import NamedTuple

from workbench.core import releases
from workbench.core.dtypes import plain_bytes
from workbench.memory.backends import generation
from workbench.memory.settings import Settings, resolve
from workbench.memory.setup import GIB, Setup

# The sampler's bytes for each logit: a 16-bit logit, a float32 copy, and what top-k and top-p need.
_SORTING_SAMPLER_BYTES = 38
_LEAN_SAMPLER_BYTES = 14.25
_SECOND_RUNNER_SAMPLER_BYTES = 11
_GREEDY_SAMPLER_BYTES = 6
_INPUT_BUFFERS_GIB = 0.08
_LIBRARY_HANDLES_GIB = 0.13
_GRAPH_PROFILING_GIB = 0.12
_FLASHINFER_WORKSPACE_GIB = 394 / 1024  # vLLM's default, in envs.py
_LARGEST_GRAPH_TOKENS = 512


class Estimate(NamedTuple):
    """GiB, and how far below and above that the truth may lie."""

    gib: float
    below: float = 0
    above: float = 0


def combined(*parts: Estimate) -> Estimate:
    """The sum. The parts err independently, so their spreads add in quadrature."""
    sizes, below, above = zip(*parts, strict=True)
    return Estimate(sum(sizes), math.hypot(*below), math.hypot(*above))


def _around(gib: float, share: float) -> Estimate:
    return Estimate(gib, gib * share, gib * share)


class Overhead(NamedTuple):
    activations: Estimate
    non_torch: Estimate
    graphs: Estimate
    graphs_in_budget: bool
    peak_cause: str  # sampler, batch, vision or compilation
    sampler_gib: float
    context_gib: float  # CUDA and NCCL start before vLLM measures, so this is outside the budget


def overhead(setup: Setup, first_stage: bool = True, last_stage: bool = True) -> Overhead:
    settings = resolve(setup)
    peaks = {
        "sampler": _sampler(setup, settings) if last_stage else Estimate(0),
        "batch": _batch(setup, settings),
        "vision": _vision(setup, settings) if first_stage else Estimate(0),
        "compilation": _compilation(setup, settings) if first_stage else Estimate(0),
    }
    # The four happen one after another, so only the largest counts.
    cause = max(peaks, key=lambda name: peaks[name].gib)
    peak = peaks[cause].gib
    low = max(each.gib - each.below for each in peaks.values())
    high = max(each.gib + each.above for each in peaks.values())
    activations = combined(
        Estimate(peak, peak - low, high - peak),
        Estimate(_INPUT_BUFFERS_GIB, 0.08, 0.15),
        _expert_workspace(setup, settings),
    )
    profiles_graphs = setup.version >= releases.SECOND_RUNNER_FOR_ALL or not _second_runner(setup)
    linked = settings.tp > 1 and setup.gpu.nvlink
    return Overhead(
        activations=activations,
        non_torch=_non_torch(setup, settings),
        graphs=_graphs(setup, settings),
        graphs_in_budget=setup.version >= releases.GRAPHS_IN_BUDGET and profiles_graphs,
        peak_cause=cause,
        sampler_gib=peaks["sampler"].gib,
        # 0.15 GiB on a T4 and 0.51 on an H100, where NCCL over NVLink adds 1.0.
        context_gib=min(0.07 + setup.gpu.memory_gib / 180, 0.7) + 1.0 * linked,
    )


def _second_runner(setup: Setup) -> bool:
    dense = not setup.model.num_experts and not setup.model.has_recurrent_layers
    since = releases.SECOND_RUNNER_FOR_DENSE if dense else releases.SECOND_RUNNER_FOR_ALL
    early = {"qwen3": releases.SECOND_RUNNER_FOR_QWEN3, "llama": releases.SECOND_RUNNER_FOR_LLAMA}
    return setup.version >= early.get(setup.model.architecture.family, since)


def _rows_gib(setup: Setup, rows: float, width: float) -> float:
    return rows * width * plain_bytes(resolve(setup).dtype) / GIB


def _sampler(setup: Setup, settings: Settings) -> Estimate:
    """Every GPU holds the whole vocabulary's logits for every sequence."""
    each, spread = _LEAN_SAMPLER_BYTES, 0.05
    if setup.version < releases.LEAN_SAMPLER:
        each = _SORTING_SAMPLER_BYTES
    elif _second_runner(setup):
        full = setup.version >= releases.FULL_SAMPLER_WARMUP
        each, spread = _SECOND_RUNNER_SAMPLER_BYTES if full else _GREEDY_SAMPLER_BYTES, 0.4
    if settings.speculative_tokens:
        # Checking drafts takes a float32 logit for each of them too.
        each, spread = each + 4 * settings.speculative_tokens, 0.5
    sequences = min(settings.max_num_seqs, settings.max_num_batched_tokens)
    logits_gib = sequences * setup.model.vocab_size / GIB
    outputs = _rows_gib(setup, settings.max_num_batched_tokens, setup.model.hidden_size)
    return _around(logits_gib * each + outputs, spread)


def _batch(setup: Setup, settings: Settings) -> Estimate:
    """A full step holds an MLP's gate, up and product, beside four copies of the hidden state."""
    shape = setup.model.architecture
    inner = max(3 * shape.mlp_size, 3 * shape.experts.shared_size) / settings.tp
    # A chunked scan keeps a dozen tensors of the state's width.
    inner = max(inner, 12 * shape.state.heads * shape.state.head_dim / settings.tp)
    size = _rows_gib(setup, settings.max_num_batched_tokens, inner + 4 * shape.hidden_size)
    return Estimate(size, 0.25 * size, 0.5 * size)


def _vision(setup: Setup, settings: Settings) -> Estimate:
    """The encoder is profiled on the largest image, or on a step's worth of images."""
    sizes = [0.0]
    for tower in setup.model.architecture.towers * settings.vision:
        tokens = max(tower.largest_item_tokens, settings.max_num_batched_tokens)
        width = 2 * tower.mlp_size / settings.tp + 6 * tower.hidden_size
        sizes.append(_rows_gib(setup, tokens * tower.patches_per_token, width))
    return Estimate(max(sizes), 0.6 * max(sizes), 0.3 * max(sizes))


def _compilation(setup: Setup, settings: Settings) -> Estimate:
    """A first start times the embedding kernel on a copy of its table. A warm start does not."""
    embeds_outside = settings.vision and setup.model.architecture.towers
    if settings.eager or embeds_outside or setup.version < releases.COMPILE_BENCHMARKS:
        return Estimate(0)
    table = _rows_gib(setup, setup.model.vocab_size / settings.tp, setup.model.hidden_size)
    # Across GPUs an all-reduce parts that kernel from the next, and no log shows the copy.
    return Estimate(table, table, 0) if settings.tp == 1 else Estimate(0, 0, table)


def _expert_workspace(setup: Setup, settings: Settings) -> Estimate:
    """Two buffers with a row for each token and active expert. MXFP4 kernels keep none."""
    model, experts = setup.model, setup.model.architecture.experts
    if model.checkpoint_quantization == "mxfp4":
        return Estimate(0)
    size = experts.size / settings.tp
    width = max(2 * size, model.hidden_size) + max(size, model.hidden_size)
    return _around(_rows_gib(setup, settings.max_num_batched_tokens * experts.active, width), 0.4)


def _non_torch(setup: Setup, settings: Settings) -> Estimate:
    # Kernels and library handles grow with the number of multiprocessors, as memory roughly does.
    scale = min(1, setup.gpu.memory_gib / 80) ** 0.5
    profiled = setup.version >= releases.GRAPH_PROFILING and not settings.eager
    handles = (_LIBRARY_HANDLES_GIB + _GRAPH_PROFILING_GIB * profiled) * scale
    parts = [Estimate(handles, 0.1, 0.2)]
    if settings.tp > 1:
        # All-reduce buffers. Only Hopper and later map them across an NVLink switch.
        switched = setup.gpu.nvlink and generation(setup.gpu) >= 9
        parts.append(Estimate(1.8, 1.2, 0.4) if switched else Estimate(0.2, 0.2, 0.6))
    if setup.gpu.unified_memory:
        # The host's own allocations come out of the same memory.
        parts.append(Estimate(2.0, 2.0, 2.5))
    return combined(*parts)


def _graphs(setup: Setup, settings: Settings) -> Estimate:
    """One graph for each captured batch size, whose kernels grow with the number of layers."""
    if settings.eager:
        return Estimate(0)
    model = setup.model
    largest = min(
        2 * settings.max_num_seqs * (1 + settings.speculative_tokens), _LARGEST_GRAPH_TOKENS
    )
    sizes = min(largest, 3) + min(largest, 256) // 8 + max(largest - 256, 0) // 16
    layers = len(model.layers) / settings.pp * (1.3 if model.num_experts else 1)
    scale = min(1, setup.gpu.memory_gib / 80) ** 0.25
    size = 0.03 + sizes / 51 * (0.2 + 0.019 * layers) * scale
    workspace = _FLASHINFER_WORKSPACE_GIB * settings.backend.startswith("FLASHINFER")
    return combined(Estimate(size, 0.6 * size, 0.8 * size), Estimate(workspace, workspace, 0))
