"""Whether a model's matrices can be shared out among these GPUs.

Source: vLLM's quantization/utils/fp8_utils.py, fused_moe/oracle/fp8.py, moe_wna16.py and the
models' own checks.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.catalog import Model
from workbench.catalog.model import Matrix
from workbench.core import notes, releases
from workbench.core.flags import FlagOptions, VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version

_VOCABULARY_STEP = 64
_FP8_BLOCK = 128
# vLLM can split an expert's blocks or groups into smaller ones, down to this size.
_FINEST_GROUP = 32
_GROUPED_METHODS = ("awq", "gptq", "compressed-tensors")


def split_refusals(model: Model, flags: VllmFlags, version: Version) -> Iterator[Note]:
    tp, pp = flags.tensor_parallel_size or 1, flags.pipeline_parallel_size or 1
    experts, shards = model.architecture.experts, _expert_shards(flags)
    if what := _indivisible(model, tp):
        sizes = tuple(valid_tensor_parallel_sizes(model))
        yield notes.stop(
            "tensor_parallel",
            "A tensor-parallel size of {tp} is invalid: it does not divide the model's {what}. "
            "Valid sizes are {sizes:commas}. Pipeline parallelism takes any number of GPUs.",
            tp=tp,
            what=what,
            sizes=sizes,
        )
    elif experts.size % shards:
        yield notes.stop(
            "expert_width",
            "Each expert is {width:,} wide, which {gpus} GPUs cannot share evenly. Use "
            "--enable-expert-parallel, which keeps each expert whole.",
            width=experts.size,
            gpus=shards,
        )
    elif cut := next(_cut_scales(model, flags, version), None):
        yield cut
    if pp > len(model.layers):
        yield notes.stop(
            "pipeline_parallel", "{pp} pipeline stages are more than the model has layers.", pp=pp
        )
    if flags.enable_expert_parallel and not experts.count:
        yield notes.stop(
            "no_experts", "vLLM refuses --enable-expert-parallel for a model without experts."
        )


def valid_tensor_parallel_sizes(model: Model) -> list[int]:
    """By the model's shape. Its weights format may rule out more: see `splits`."""
    return [size for size in range(1, 65) if not _indivisible(model, size)]


def splits(model: Model, flags: VllmFlags, version: Version) -> dict[int, FlagOptions]:
    """The tensor-parallel sizes that load, each with expert parallelism where it needs that."""
    found: dict[int, FlagOptions] = {}
    flags = replace(flags, pipeline_parallel_size=None)
    if not model.num_experts:
        flags = replace(flags, enable_expert_parallel=None)
    for size in valid_tensor_parallel_sizes(model):
        plain: FlagOptions = {"tensor_parallel_size": size}
        for way in (plain, plain | {"enable_expert_parallel": True}):
            tried = replace(flags, **dict[str, Any](way))
            if not any(split_refusals(model, tried, version)):
                found[size] = way
                break
    return found


def _expert_shards(flags: VllmFlags) -> int:
    """The pieces that each expert is cut into."""
    return 1 if flags.enable_expert_parallel else flags.expert_gpus


def _indivisible(model: Model, tp: int) -> Note | None:
    """What this many GPUs cannot share out, or nothing."""
    shape = model.architecture
    kv_heads = 1 if model.has_latent_attention else shape.attention.kv_heads
    if shape.attention.heads % tp:
        return notes.info(
            "indivisible.heads", "{count} attention heads", count=shape.attention.heads
        )
    if kv_heads and max(kv_heads, tp) % min(kv_heads, tp):
        return notes.info("indivisible.kv_heads", "{count} KV heads", count=kv_heads)
    if shape.state.heads % tp:
        return notes.info("indivisible.state_heads", "{count} state heads", count=shape.state.heads)
    if shape.state.groups > 1 and shape.state.groups % tp:
        return notes.info(
            "indivisible.state_groups", "{count} groups of state heads", count=shape.state.groups
        )
    if -(-shape.vocab_size // _VOCABULARY_STEP) * _VOCABULARY_STEP % tp:
        return notes.info(
            "indivisible.vocabulary", "vocabulary of {count:,}", count=shape.vocab_size
        )
    return (
        notes.info("indivisible.mlp", "MLP width of {count:,}", count=shape.mlp_size)
        if shape.mlp_size % tp
        else None
    )


def _cut_scales(model: Model, flags: VllmFlags, version: Version) -> Iterator[Note]:
    """Weights that share a scale must stay on one GPU."""
    tp = flags.tensor_parallel_size or 1
    # With both kinds of parallelism, each GPU keeps the shared experts whole.
    whole_shared = flags.enable_expert_parallel and (flags.data_parallel_size or 1) > 1
    for matrix in _scaled_matrices(model):
        routed = matrix.role == "experts"
        gpus = _expert_shards(flags) if routed else tp
        width = matrix.columns if matrix.split == "columns" else matrix.rows
        step = _step(model, matrix, version)
        if gpus == 1 or not width // gpus % step or (whole_shared and "shared" in matrix.name):
            continue
        yield notes.stop(
            "cut_scales",
            _say_cut_scales,
            version=version,
            experts=routed,
            fp8=matrix.format.has_fp8_blocks,
            width=width,
            gpus=gpus,
            step=step,
        )


@functools.lru_cache(maxsize=64)
def _scaled_matrices(model: Model) -> tuple[Matrix, ...]:
    """A fused matrix is as wide as the one that reads its output, which is the one checked."""
    matrices = dict.fromkeys(matrix for layer in model.layers for matrix in layer.matrices)
    method = _method(model)
    return tuple(
        matrix
        for matrix in matrices
        if (matrix.format.has_fp8_blocks and matrix.name.endswith(("q_b_proj", "kv_b_proj")))
        or (matrix.format.has_fp8_blocks and matrix.split == "columns")
        or (matrix.format.group_size and matrix.split == "columns" and method in _GROUPED_METHODS)
    )


def _step(model: Model, matrix: Matrix, version: Version) -> int:
    """What each GPU's part of the matrix must be a multiple of."""
    stored, method = matrix.format, _method(model)
    if stored.has_fp8_blocks:
        size, refined = _FP8_BLOCK, method == "fp8" and version >= releases.REFINED_FP8_BLOCKS
    else:
        strict = method == "compressed-tensors" and version >= releases.WHOLE_EXPERT_GROUPS
        size, refined = stored.group_size, not strict
    return math.gcd(size, _FINEST_GROUP) if refined and matrix.role == "experts" else size


def _method(model: Model) -> str | None:
    quantization = model.architecture.quantization
    return quantization.method if quantization else None


def _say_cut_scales(
    version: Version, experts: bool, fp8: bool, width: int, gpus: int, step: int
) -> str:
    what, unit = "Each expert" if experts else "A layer", "FP8 block" if fp8 else "weight group"
    remedy = ", or use --enable-expert-parallel, which keeps each expert whole" * experts
    return (
        f"{what} is {width:,} wide, and {width:,} ÷ {gpus} GPUs is no multiple of {step}, the "
        f"smallest {unit} that vLLM {version} can load there. Split it among fewer GPUs{remedy}."
    )
