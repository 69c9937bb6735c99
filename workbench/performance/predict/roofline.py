"""How long one engine step takes: the bytes that it moves, its arithmetic, and its kernels.

docs/speed-and-cost.md gives the evidence for each constant.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from workbench.catalog import Format, Layer
from workbench.core.dtypes import is_plain
from workbench.memory.layers import CacheLayer, cache_layers
from workbench.memory.plan import Plan
from workbench.memory.speculation import draft_layers
from workbench.memory.weights import Weights, weight_bytes
from workbench.performance.predict.rates import Rates, sustained_rates

# Shares of the bandwidth. Weights stream in long runs. The cache is read one head's row at a time,
# and each row costs as much as this many more bytes, so FP8 and small heads get less out of it.
_WEIGHTS_SHARE = 0.93
_CACHE_SHARE = 0.965
_ROW_COST_BYTES = 18
# Norms, activations and residuals read and write about 30 16-bit values a hidden unit and layer.
_ACTIVATION_BYTES_PER_UNIT = 60

# What a kernel costs beyond its bytes, inside a CUDA graph and when Python launches it.
_KERNEL_S = 5e-6
_EAGER_LAUNCH_S = 31e-6
_SAMPLING_S_PER_TOKEN = 5e-6

# Norm, QKV, rotary embedding, cache write, attention and its reduction, output projection.
_ATTENTION_KERNELS = 7
# Added by two low-rank projections with their norms, and absorbing one into the query.
_LATENT_KERNELS = 5
# Norm, two projections in, split, convolution, gates, recurrence, gated norm, projection out.
_STATE_KERNELS = 9
# Norm, gate and up, activation, down.
_MLP_KERNELS = 4
# Added by the router, top-k, two for sorting tokens by expert, and the weighted sum.
_EXPERT_KERNELS = 5
# Added where experts are packed in 4 bits: padding, rescaling and reordering around two matmuls.
_PACKED_EXPERT_KERNELS = 6
# One for each of a layer's four matmuls. Compilation fuses them all when a tensor has one scale,
# and half of them when each group has its own.
_QUANTIZE_KERNELS = 4

# FlashAttention 3 accumulates FP8 in two levels, which overflows its registers at this head size.
WIDE_HEAD = 256
WIDE_HEAD_PREFILL_SLOWDOWN = 1.6


class Step(NamedTuple):
    seconds: float
    moved_bytes: float  # weights and cache, on one GPU
    cache_seconds: float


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


@dataclass(frozen=True)
class Roofline:
    plan: Plan
    rates: Rates
    weights: Weights
    attention: dict[Attention, int]  # with the number of such layers
    state_bytes: float  # of one request
    kernels: float
    fp8_cache_kernels: float
    has_draft_layers: bool

    @property
    def has_slow_fp8_prefill(self) -> bool:
        return any(layer.slowed_by_fp8 for layer in self.attention)

    def step(
        self, decoding: float, context: float, prefill_tokens: float = 0, prefill_context: float = 0
    ) -> Step:
        """`decoding` requests each read `context` tokens, beside a chunk of prompts."""
        settings, model, rates = self.plan.settings, self.plan.setup.model, self.rates
        sampled = decoding * (1 + settings.speculative_tokens)
        tokens = sampled + prefill_tokens
        weights_s, weights_read = self._matmuls(tokens, sampled)
        cache_s, cache_read = self._cache(decoding, sampled, context)
        prefill_flops = prefill_tokens * sum(
            count * layer.prefill_flops * min(prefill_context, layer.window)
            for layer, count in self.attention.items()
        )
        layer_units = len(model.layers) * model.hidden_size
        kernels = self.kernels + self.fp8_cache_kernels
        seconds = (
            weights_s
            + cache_s
            + prefill_flops / rates.bf16_flops_per_s
            + tokens * layer_units * _ACTIVATION_BYTES_PER_UNIT / rates.bytes_per_s
            + kernels * _KERNEL_S
            + sampled * _SAMPLING_S_PER_TOKEN
            + self._all_reduces(tokens)
            + self._drafting()
        )
        if settings.eager:
            # The GPU works through its queue while the CPU fills it, so the slower one counts.
            seconds = max(seconds, kernels * _EAGER_LAUNCH_S)
        return Step(seconds, weights_read + cache_read, cache_s)

    @property
    def _head_parameters(self) -> float:
        model = self.plan.setup.model
        return model.vocab_size * model.hidden_size / self.plan.settings.tp

    def _matmuls(self, tokens: float, sampled: float) -> tuple[float, float]:
        weights, rates, model = self.weights, self.rates, self.plan.setup.model
        active = model.active_experts / model.num_experts if model.num_experts else 0
        # Tokens choose their experts independently and evenly; each chosen one is read once.
        expert_bytes = weights.experts * (1 - (1 - active) ** max(tokens, 1))
        # The output head sees only the positions that are sampled.
        dense_flops = 2 * (
            tokens * weights.dense_parameters - (tokens - sampled) * self._head_parameters
        )
        expert_flops = 2 * tokens * weights.expert_parameters * active
        bytes_per_s = rates.bytes_per_s * _WEIGHTS_SHARE
        seconds = _overlapped(
            weights.dense / bytes_per_s, dense_flops / rates.flops_per_s(weights.dense_format)
        ) + _overlapped(
            expert_bytes / bytes_per_s, expert_flops / rates.flops_per_s(weights.expert_format)
        )
        return seconds, weights.dense + expert_bytes

    def _cache(self, requests: float, queries: float, context: float) -> tuple[float, float]:
        bytes_per_s = self.rates.bytes_per_s * _CACHE_SHARE
        # A recurrent state is read and written whole.
        moved = 2 * requests * self.state_bytes
        seconds = moved / bytes_per_s
        for layer, count in self.attention.items():
            attended = count * min(context, layer.window)
            read = requests * (attended * layer.read_bytes + count * context * layer.index_bytes)
            moved += read
            seconds += _overlapped(
                read * (1 + _ROW_COST_BYTES / layer.row_bytes) / bytes_per_s,
                queries * attended * layer.decode_flops / self.rates.bf16_flops_per_s,
            )
        return seconds, moved

    def _all_reduces(self, tokens: float) -> float:
        """Two in each layer. In a ring, every GPU sends nearly twice the 16-bit activations."""
        gpus, model, rates = self.plan.settings.tp, self.plan.setup.model, self.rates
        if gpus == 1:
            return 0.0
        sent_bytes = 2 * (gpus - 1) / gpus * tokens * model.hidden_size * 2
        return 2 * len(model.layers) * (rates.link_latency_s + sent_bytes / rates.link_bytes_per_s)

    def _drafting(self) -> float:
        """A draft token costs about one layer and the 16-bit output head, as in MTP and EAGLE."""
        if not self.has_draft_layers:
            return 0.0
        layers = len(self.plan.setup.model.layers)
        read_bytes = self.weights.dense / layers + 2 * self._head_parameters
        each_s = read_bytes / (self.rates.bytes_per_s * _WEIGHTS_SHARE)
        return self.plan.settings.speculative_tokens * (each_s + self.kernels / layers * _KERNEL_S)


def build_roofline(plan: Plan) -> Roofline:
    weights = weight_bytes(plan.setup)
    caches = [cache for cache in cache_layers(plan.setup) if not cache.draft]
    attending = [cache for cache in caches if cache.kind != "state"]
    # A layer that stores nothing reads the cache of the last layer with its window.
    last_with = {cache.window: cache for cache in attending}
    shared = (layer for layer in plan.setup.model.layers if layer.kind == "shared")
    attending += [last_with.get(layer.window, attending[-1]) for layer in shared]
    fp8_layers = sum(_is_narrow(cache) for cache in attending)
    return Roofline(
        plan,
        sustained_rates(plan.setup.gpu),
        weights,
        Counter(_attention(plan, cache) for cache in attending),
        state_bytes=sum(cache.state_bytes for cache in caches),
        kernels=sum(_kernels(layer, weights, plan) for layer in plan.setup.model.layers),
        fp8_cache_kernels=fp8_layers * _fp8_cache_kernels(plan),
        has_draft_layers=bool(draft_layers(plan.setup)),
    )


def _overlapped(memory_s: float, compute_s: float) -> float:
    """A rounded roofline: near the ridge, neither hides wholly behind the other."""
    return math.hypot(memory_s, compute_s)


def _is_narrow(cache: CacheLayer) -> bool:
    return not is_plain(cache.kv_dtype)


def _on_flash_attention_3(plan: Plan) -> bool:
    return plan.setup.gpu.compute_capability == 9.0 and plan.settings.backend == "FLASH_ATTN"


def _attention(plan: Plan, cache: CacheLayer) -> Attention:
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
    slowed = _is_narrow(cache) and layer.head_dim >= WIDE_HEAD and _on_flash_attention_3(plan)
    prefill_flops = flops * (WIDE_HEAD_PREFILL_SLOWDOWN if slowed else 1)
    # A token sees half of its chunk on average.
    window = layer.window / (2 if layer.kind == "chunked" else 1) or math.inf
    return Attention(read_bytes, row_bytes, flops, prefill_flops, window, slowed_by_fp8=slowed)


def _kernels(layer: Layer, weights: Weights, plan: Plan) -> float:
    has_experts = any(matrix.role == "experts" for matrix in layer.matrices)
    has_mlp = any(matrix.name.startswith("mlp") for matrix in layer.matrices)
    return (
        _ATTENTION_KERNELS * (layer.kind not in ("state", "none"))
        + _LATENT_KERNELS * (layer.kind == "latent")
        + _STATE_KERNELS * layer.has_state
        + _MLP_KERNELS * has_mlp
        + _EXPERT_KERNELS * has_experts
        + _PACKED_EXPERT_KERNELS * (has_experts and weights.expert_format.bits < 8)
        + _QUANTIZE_KERNELS * _unfused_share(weights.dense_format, plan)
    )


def _unfused_share(weights: Format, plan: Plan) -> float:
    if weights.activation_bits == 16 or not plan.setup.gpu.has_fp8:
        return 0.0
    has_group_scales = not float(weights.bits).is_integer()
    return 1.0 if plan.settings.eager else 0.5 * has_group_scales


def _fp8_cache_kernels(plan: Plan) -> float:
    """What an FP8 cache adds to a layer, in kernels.

    FlashAttention 3 quantizes the query first. Blackwell's data-centre kernels fuse most of that.
    Elsewhere FP8 moves attention to another backend, which also converts the cache back.
    """
    if int(plan.setup.gpu.compute_capability or 0) == 10:
        return 0.2
    return 1.0 if _on_flash_attention_3(plan) else 2.0
