"""The bytes of weights that each GPU holds."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from workbench.catalog import Format, Model
from workbench.catalog.model import Matrix
from workbench.catalog.quantization import FP8, FP8_BLOCK, MXFP4, NVFP4, PLAIN, integers
from workbench.core import releases
from workbench.core.dtypes import plain_bytes
from workbench.core.flags import ONLINE_FP8
from workbench.memory.backends import generation
from workbench.memory.layers import stage_layers
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup
from workbench.memory.speculation import draft_layers
from workbench.memory.tensors import Loading, allocated_bytes, fused_name

# What `--quantization` means for a config that describes 16-bit weights.
_NAMED_FORMATS = {
    **dict.fromkeys(ONLINE_FP8, FP8),
    "fp8_per_block": FP8_BLOCK,
    **dict.fromkeys(("awq", "awq_marlin", "moe_wna16"), integers(4, 128, zero_points=True)),
    **dict.fromkeys(("gptq", "gptq_marlin"), integers(4, 128, zero_points=False)),
    "bitsandbytes": Format("int4", 4.5),
    "modelopt_fp4": NVFP4,
    "mxfp4": MXFP4,
}
_ROLES = ("dense", "experts", "embedding", "vision", "draft")
_PART_OF_ROLE = {"dense": "layers", "experts": "layers", "embedding": "embeddings"}


@dataclass(frozen=True)
class Weights:
    dense: float  # read at every step, the output head included
    experts: float  # all routed experts
    embedding: float  # tables that are looked up: input embeddings and rotary angles
    vision: float
    draft: float
    dense_parameters: float
    expert_parameters: float
    dense_format: Format
    expert_format: Format
    offloaded: float = 0  # the part of the layers that stays in CPU memory

    @property
    def total(self) -> float:
        """What is on the GPU."""
        whole = self.dense + self.experts + self.embedding + self.vision + self.draft
        return whole - self.offloaded


def converted_format(setup: Setup) -> Format | None:
    """The format that `--quantization` gives to a checkpoint with 16-bit weights."""
    if setup.model.checkpoint_quantization:
        return None
    return _NAMED_FORMATS.get(setup.flags.quantization or "")


def converts_while_loading(setup: Setup) -> bool:
    return setup.flags.online_fp8 and not setup.model.checkpoint_quantization


def weight_bytes(setup: Setup) -> Weights:
    """One GPU of each pipeline stage, added up: what a token passes through."""
    stages = stage_weights(setup)
    sums: dict[str, Any] = {
        name: sum(getattr(stage, name) for stage in stages)
        for name in (*_ROLES, "offloaded", "dense_parameters", "expert_parameters")
    }
    return replace(stages[-1], **sums)


def stage_weights(setup: Setup) -> list[Weights]:
    # Only these flags matter, so a search over the others finds the answer cached.
    flags, settings = setup.flags, resolve(setup)
    bare = replace(setup, weights_gib=None, flags=type(flags)()).with_flags(
        tensor_parallel_size=settings.tp,
        pipeline_parallel_size=settings.pp,
        dtype=settings.dtype,
        quantization=flags.quantization,
        speculative_config=flags.speculative_config,
        language_model_only=flags.language_model_only,
        data_parallel_size=flags.data_parallel_size,
        enable_expert_parallel=flags.enable_expert_parallel,
        cpu_offload_gb=flags.cpu_offload_gb,
        hf_overrides=flags.hf_overrides,
        rope_scaling=flags.rope_scaling,
    )
    stages = _estimate(bare)
    if setup.weights_gib is None:
        return list(stages)
    factor = setup.weights_gib * GIB / max(stage.total for stage in stages)
    scaled = (*_ROLES, "offloaded")
    return [replace(s, **{part: getattr(s, part) * factor for part in scaled}) for s in stages]


def reweighed(old: Setup, new: Setup) -> Setup:
    """`new`, with weights that were given for `old` changed as much as their estimate changes."""
    if old.weights_gib is None:
        return new
    before, after = (
        max(stage.total for stage in stage_weights(replace(each, weights_gib=None)))
        for each in (old, new)
    )
    return replace(new, weights_gib=old.weights_gib * after / before)


@functools.lru_cache(maxsize=64)
def _estimate(setup: Setup) -> tuple[Weights, ...]:
    model, settings = setup.model, resolve(setup)
    loading = Loading(
        settings.tp,
        plain_bytes(settings.dtype),
        converted_format(setup),
        mxfp4_columns=128 if generation(setup.gpu) == 9 else 256,
        dp=settings.dp,
        whole_experts=bool(setup.flags.enable_expert_parallel),
    )
    embedding, head, vision = (
        tuple(matrix for matrix in model.outer_matrices if matrix.role == role)
        for role in ("embedding", "head", "vision")
    )
    if model.architecture.tied_embeddings and settings.pp == 1:
        embedding = embedding[1:]
    stages = []
    for stage, layers in enumerate(stage_layers(len(model.layers), settings.pp)):
        blocks = [model.layers[index].matrices for index in layers]
        offloaded = _offloaded(setup, blocks, loading)
        blocks += [vision] * settings.vision + [embedding] * (stage == 0)
        if stage == settings.pp - 1:
            blocks += [head, *((matrix,) for matrix in _draft_matrices(setup))]
        stages.append(replace(_weigh(setup, Counter(blocks), loading), offloaded=offloaded))
    return tuple(stages)


def _offloaded(setup: Setup, layers: list[tuple[Matrix, ...]], loading: Loading) -> float:
    """vLLM offloads only decoder layers, and not those that it quantizes as it loads them."""
    if not setup.flags.cpu_offload_gb or converts_while_loading(setup):
        return 0
    weights = _weigh(setup, Counter(layers), loading)
    return min(setup.flags.cpu_offload_gb * GIB, weights.dense + weights.experts)


def _draft_matrices(setup: Setup) -> list[Matrix]:
    matrices = [matrix for layer in draft_layers(setup) for matrix in layer.matrices]
    if setup.draft:
        tied = setup.draft.architecture.tied_embeddings
        matrices += [m for m in setup.draft.outer_matrices if not (tied and m.role == "head")]
    return [matrix._replace(role="draft") for matrix in matrices]


def _weigh(setup: Setup, blocks: Counter[tuple[Matrix, ...]], loading: Loading) -> Weights:
    model = setup.model
    corrections, unlisted_vision = _header_corrections(model, loading.plain_bytes)
    unsplit = setup.version >= releases.UNSPLIT_WEIGHT_BLOCKS
    sizes = dict.fromkeys(_ROLES, 0.0)
    parameters: dict[str, dict[Format, float]] = {"dense": {PLAIN: 0}, "experts": {PLAIN: 0}}
    for matrices, count in blocks.items():
        tensors: dict[tuple[str, str], float] = defaultdict(float)
        for matrix in matrices:
            role: str = "dense" if matrix.role == "head" else matrix.role
            stored, share = loading.format_of(matrix), loading.share_of(model, matrix)
            size = loading.bytes_of(matrix, share) * corrections.get(_part(matrix), 1.0)
            sizes[role] += count * size
            # Kernels repack quantized matrices, so their final tensors are not known.
            tensors[role, fused_name(matrix)] += size * (stored == PLAIN)
            if role in parameters:
                held = parameters[role]
                held[stored] = held.get(stored, 0) + count * matrix.parameters * share
        for (role, _), size in tensors.items():
            sizes[role] += count * (allocated_bytes(size, unsplit) - size)
    sizes["vision"] += unlisted_vision * resolve(setup).vision / loading.tp
    sizes["embedding"] += _rotary_values(setup) * loading.plain_bytes
    dense, experts = parameters["dense"], parameters["experts"]
    return Weights(
        dense_parameters=sum(dense.values()),
        expert_parameters=sum(experts.values()),
        dense_format=max(dense, key=dense.__getitem__),
        expert_format=max(experts, key=experts.__getitem__),
        **sizes,
    )


def _rotary_values(setup: Setup) -> int:
    """vLLM keeps a table of angles for every position, and logs it among the weights."""
    shape = setup.model.architecture
    if setup.model.has_recurrent_layers or shape.family in ("gpt2", "gpt_bigcode", "opt"):
        return 0
    width = shape.latent.rope_dim or shape.attention.head_dim + shape.attention.full_head_dim
    return resolve(setup).limit.encoded_tokens * width


def _part(matrix: Matrix) -> str:
    return "embeddings" if matrix.role == "head" else _PART_OF_ROLE.get(matrix.role, matrix.role)


@functools.lru_cache(maxsize=64)
def _header_corrections(model: Model, plain_bytes: int) -> tuple[dict[str, float], float]:
    """Each part's stored size over its estimate, and the bytes of a tower that the config omits."""
    if not model.stored:
        return {}, 0
    stored = {
        part: size.plain_values * plain_bytes + size.packed_bytes
        for part, size in model.stored.items()
    }
    estimates = estimated_parts(model, plain_bytes)
    factors = {part: size / estimates[part] for part, size in stored.items() if estimates.get(part)}
    # An MTP layer's checkpoint repeats the embeddings, which vLLM shares instead.
    factors.pop("draft", None)
    return factors, 0 if estimates.get("vision") else stored.get("vision", 0)


def estimated_parts(model: Model, plain_bytes: int = 2) -> dict[str, float]:
    """The checkpoint's bytes from its config alone, by the parts that its headers are summed in."""
    tied = model.architecture.tied_embeddings
    matrices: Iterable[Matrix] = (m for m in model.matrices() if not (tied and m.role == "head"))
    parts: dict[str, float] = {}
    for matrix in matrices:
        size = Loading(1, plain_bytes).bytes_of(matrix, 1)
        parts[_part(matrix)] = parts.get(_part(matrix), 0) + size
    return parts
