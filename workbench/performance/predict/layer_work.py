"""What one layer does in a step: the cache that it reads, and the kernels that it runs.

The counts of kernels are estimates, not traces. An FP8 cache's are from published intercepts on an
H100, a B200 and an L4. Those of FP8 weights are from RTX 5090 and H100 runs, and assumed for block
scales. The slowdown of wide heads is from vLLM's blog on FP8 caches, of 2026-04-22.
"""

import math
from dataclasses import dataclass

from workbench.catalog import Format, Layer
from workbench.core.dtypes import is_plain
from workbench.memory.layers import CacheLayer
from workbench.memory.plan import Plan
from workbench.memory.weights import Weights
from workbench.performance.predict.constants import Constants

# Norm, QKV, rotary embedding, cache write, attention and its reduction, output projection.
_ATTENTION_KERNELS = 7
# Added by two low-rank projections with their norms, and absorbing one into the query.
_LATENT_KERNELS = 5
# Norm, two projections in, split, convolution, gates, recurrence, gated norm, projection out.
_STATE_KERNELS = 9
# Norm, gate and up, activation, down.
_MLP_KERNELS = 4
# One for each of a layer's four matmuls. Compilation fuses them all when a tensor has one scale,
# and half of them when each group has its own.
_QUANTIZE_KERNELS = 4

# FlashAttention 3 accumulates FP8 in two levels, which overflows its registers at this head size.
WIDE_HEAD = 256
WIDE_HEAD_PREFILL_SLOWDOWN = 1.6


@dataclass(frozen=True)
class Attention:
    """What one layer does for each token that it attends to, on one GPU."""

    read_bytes: float
    row_bytes: float
    decode_flops: float
    prefill_flops: float
    window: float
    # Sparse attention scans an index of the whole context to choose its window.
    index_bytes: float = 0
    slowed_by_fp8: bool = False


def is_narrow(cache: CacheLayer) -> bool:
    return not is_plain(cache.kv_dtype)


def _on_flash_attention_3(plan: Plan) -> bool:
    return plan.setup.gpu.compute_capability == 9.0 and plan.settings.backend == "FLASH_ATTN"


def attention_of(plan: Plan, cache: CacheLayer) -> Attention:
    layer, latent = cache.layer, plan.setup.model.architecture.latent
    heads = layer.heads / plan.settings.tp
    read_bytes = cache.bytes_per_token - layer.index_dim
    if layer.kind == "latent":
        # Prefill expands the latent into ordinary heads, which are narrower.
        prefill_flops = 2 * heads * (latent.plain_dim + latent.rope_dim + latent.value_dim)
        # The values are part of the key, so they add arithmetic but no bytes.
        flops = 2 * heads * (layer.head_dim + latent.kv_rank)
        window = layer.index_topk or math.inf
        return Attention(read_bytes, read_bytes, flops, prefill_flops, window, layer.index_dim)
    flops = 2 * heads * (layer.head_dim + layer.value_dim)
    row_bytes = read_bytes / cache.kv_heads / 2
    slowed = is_narrow(cache) and layer.head_dim >= WIDE_HEAD and _on_flash_attention_3(plan)
    prefill_flops = flops * (WIDE_HEAD_PREFILL_SLOWDOWN if slowed else 1)
    # A token sees half of its chunk on average.
    window = layer.window / (2 if layer.kind == "chunked" else 1) or math.inf
    return Attention(read_bytes, row_bytes, flops, prefill_flops, window, slowed_by_fp8=slowed)


def kernels_of(layer: Layer, weights: Weights, plan: Plan, constants: Constants) -> float:
    has_experts = any(matrix.role == "experts" for matrix in layer.matrices)
    has_mlp = any(matrix.name.startswith("mlp") for matrix in layer.matrices)
    return (
        _ATTENTION_KERNELS * (layer.kind not in ("state", "none"))
        + _LATENT_KERNELS * (layer.kind == "latent")
        + _STATE_KERNELS * layer.has_state
        + _MLP_KERNELS * has_mlp
        + constants.expert_kernels * has_experts
        + _QUANTIZE_KERNELS * _unfused_share(weights.dense_format, plan)
    )


def _unfused_share(weights: Format, plan: Plan) -> float:
    if weights.activation_bits == 16 or not plan.setup.gpu.has_fp8:
        return 0.0
    has_group_scales = not float(weights.bits).is_integer()
    return 1.0 if plan.settings.eager else 0.5 * has_group_scales


def fp8_cache_kernels_of(plan: Plan) -> float:
    """What an FP8 cache adds to a layer, in kernels.

    FlashAttention 3 quantizes the query first. Blackwell's data-centre kernels fuse most of that.
    Elsewhere FP8 moves attention to another backend, which also converts the cache back.
    """
    if int(plan.setup.gpu.compute_capability or 0) == 10:
        return 0.2
    return 1.0 if _on_flash_attention_3(plan) else 2.0
