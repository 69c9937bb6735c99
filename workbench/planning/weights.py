"""The bytes of weights that each GPU holds."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.catalog import Format, Model
from workbench.catalog.model import Matrix
from workbench.catalog.quantization import FP8, FP8_BLOCK, MXFP4, NVFP4, PLAIN, integers
from workbench.flags import ONLINE_FP8
from workbench.planning.backends import generation
from workbench.planning.layers import stage_layers
from workbench.planning.settings import DTYPE_BYTES, resolve
from workbench.planning.setup import GIB, Setup
from workbench.planning.speculation import draft_layers, method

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

    @property
    def total(self) -> float:
        return self.dense + self.experts + self.embedding + self.vision + self.draft


class _Loading(NamedTuple):
    """All that the size of a matrix depends on."""

    tp: int
    plain_bytes: int
    converted_to: Format | None = None
    mxfp4_tile: tuple[int, int] | None = None


def converted_format(setup: Setup) -> Format | None:
    """The format that `--quantization` gives to a checkpoint with 16-bit weights."""
    if setup.model.checkpoint_quantization:
        return None
    return _NAMED_FORMATS.get(setup.flags.quantization or "")


def weight_bytes(setup: Setup) -> Weights:
    """One GPU of each pipeline stage, added up: what a token passes through."""
    stages = stage_weights(setup)
    sums = {
        name: sum(getattr(stage, name) for stage in stages)
        for name in (*_ROLES, "dense_parameters", "expert_parameters")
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
    )
    stages = _estimate(bare)
    if setup.weights_gib is None:
        return list(stages)
    factor = setup.weights_gib * GIB / max(stage.total for stage in stages)
    return [replace(s, **{role: getattr(s, role) * factor for role in _ROLES}) for s in stages]


@functools.lru_cache(maxsize=64)
def _estimate(setup: Setup) -> tuple[Weights, ...]:
    model, settings = setup.model, resolve(setup)
    # MXFP4 kernels pad each expert's matrices: Hopper's Triton kernel less than the others.
    tile = (256, 128) if generation(setup.gpu) == 9 else (128, 256)
    loading = _Loading(settings.tp, DTYPE_BYTES[settings.dtype], converted_format(setup), tile)
    outer = {role: [] for role in ("embedding", "head", "vision")}  # type: dict[str, list[Matrix]]
    for matrix in model.outer_matrices:
        outer[matrix.role].append(matrix)
    if model.architecture.tied_embeddings and settings.pp == 1:
        del outer["embedding"][0]
    stages = []
    for stage, layers in enumerate(stage_layers(len(model.layers), settings.pp)):
        matrices = [matrix for index in layers for matrix in model.layers[index].matrices]
        matrices += outer["vision"] * settings.vision + outer["embedding"] * (stage == 0)
        if stage == settings.pp - 1:
            matrices += outer["head"] + _draft_matrices(setup)
        stages.append(_weigh(setup, Counter(matrices), loading))
    return tuple(stages)


def _draft_matrices(setup: Setup) -> list[Matrix]:
    matrices = [matrix for layer in draft_layers(setup) for matrix in layer.matrices]
    if setup.draft:
        tied = setup.draft.architecture.tied_embeddings
        matrices += [m for m in setup.draft.outer_matrices if not (tied and m.role == "head")]
    return [matrix._replace(role="draft") for matrix in matrices]


def _weigh(setup: Setup, matrices: Counter[Matrix], loading: _Loading) -> Weights:
    model = setup.model
    corrections, unlisted_vision = _header_corrections(model, loading.plain_bytes)
    sizes = dict.fromkeys(_ROLES, 0.0)
    parameters: dict[str, dict[Format, float]] = {"dense": {PLAIN: 0}, "experts": {PLAIN: 0}}
    for matrix, count in matrices.items():
        role = "dense" if matrix.role == "head" else matrix.role
        own = matrix.role != "draft" or method(setup) == "mtp"
        correction = corrections.get(_part(matrix), 1.0) if own else 1.0
        stored, share = _format(matrix, loading), _share(model, matrix, loading.tp)
        sizes[role] += count * correction * _matrix_bytes(matrix, share, loading)
        if role in parameters:
            held = parameters[role]
            held[stored] = held.get(stored, 0) + count * matrix.parameters * share
    sizes["vision"] += unlisted_vision * resolve(setup).vision / loading.tp
    sizes["embedding"] += _rotary_values(model) * loading.plain_bytes
    dense, experts = parameters["dense"], parameters["experts"]
    return Weights(
        dense_parameters=sum(dense.values()),
        expert_parameters=sum(experts.values()),
        dense_format=max(dense, key=dense.__getitem__),
        expert_format=max(experts, key=experts.__getitem__),
        **sizes,
    )


def _format(matrix: Matrix, loading: _Loading) -> Format:
    return loading.converted_to if loading.converted_to and matrix.linear else matrix.format


def _share(model: Model, matrix: Matrix, tp: int) -> float:
    """The part of a matrix that one GPU holds."""
    if matrix.split == "kv_heads":
        attention = model.architecture.attention
        wide = attention.full_kv_heads * attention.full_head_dim == matrix.rows
        return 1 / min(tp, (attention.full_kv_heads if wide else attention.kv_heads) or 1)
    return 1 if matrix.split == "none" else 1 / tp


def _matrix_bytes(matrix: Matrix, share: float, loading: _Loading) -> float:
    stored = _format(matrix, loading)
    if stored == PLAIN:
        return matrix.parameters * share * loading.plain_bytes
    if stored.name != "mxfp4" or matrix.role != "experts" or not loading.mxfp4_tile:
        return matrix.parameters * share * stored.bits / 8
    rows, columns = loading.mxfp4_tile
    if matrix.split == "rows":  # Gate and up are padded as one matrix.
        values = _padded(2 * matrix.rows * share, 256) / 2 * _padded(matrix.columns, columns)
    else:
        values = _padded(matrix.rows, max(rows, columns)) * _padded(matrix.columns * share, 128)
    return values * matrix.copies * stored.bits / 8


def _padded(size: float, step: int) -> float:
    return -(-size // step) * step


def _rotary_values(model: Model) -> int:
    """vLLM keeps a table of angles for every position, and logs it among the weights."""
    shape = model.architecture
    if model.has_recurrent_layers or shape.family in ("gpt2", "gpt_bigcode", "opt"):
        return 0
    width = shape.latent.rope_dim or shape.attention.head_dim + shape.attention.full_head_dim
    return shape.max_model_len * width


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
        size = _matrix_bytes(matrix, 1, _Loading(1, plain_bytes))
        parts[_part(matrix)] = parts.get(_part(matrix), 0) + size
    return parts
