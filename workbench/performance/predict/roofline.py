"""How long one engine step takes: the bytes that it moves, its arithmetic, and its kernels.

`constants` has those that are fitted. The others say where they come from.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.core.releases import Version
from workbench.memory.activations import expert_ranks
from workbench.memory.layers import cache_layers
from workbench.memory.plan import Plan
from workbench.memory.speculation import draft_layers
from workbench.memory.weights import Weights, weight_bytes
from workbench.performance.predict.constants import FITTED, Constants
from workbench.performance.predict.layer_work import (
    Attention,
    attention_of,
    fp8_cache_kernels_of,
    is_narrow,
    kernels_of,
)
from workbench.performance.predict.rates import Rates, sustained_rates

# The cache is read one head's row at a time, and each row costs as much as this many more bytes,
# so FP8 and small heads get less out of the bandwidth. It is from published slopes.
_ROW_COST_BYTES = 18
# Norms, activations and residuals read and write about 30 16-bit values a hidden unit and layer.
_ACTIVATION_BYTES_PER_UNIT = 60

# Assumed: without asynchronous scheduling, the GPU waits this long for each step to be prepared.
_HOST_S = 1.5e-3
# vLLM captures CUDA graphs for steps of up to this many tokens.
_GRAPH_TOKENS = 512
_ASYNCHRONOUS_BY_DEFAULT = Version(0, 14)
# Assumed: offloaded weights cross PCIe 4.0 x16 at every step.
_OFFLOAD_BYTES_PER_S = 25e9


class Step(NamedTuple):
    seconds: float
    moved_bytes: float  # weights and cache, on one GPU
    cache_seconds: float


class Correction(NamedTuple):
    """Measured over predicted times, from the user's own timings on this card."""

    decode: float
    prefill: float
    timings: int


@dataclass(frozen=True, eq=False)
class Roofline:
    plan: Plan
    rates: Rates
    weights: Weights
    attention: dict[Attention, int]  # with the number of such layers
    state_bytes: float  # of one request
    kernels: float
    fp8_cache_kernels: float
    has_draft_layers: bool
    constants: Constants = FITTED
    correction: Correction | None = None

    @property
    def has_slow_fp8_prefill(self) -> bool:
        return any(layer.slowed_by_fp8 for layer in self.attention)

    @property
    def is_asynchronous(self) -> bool:
        setup = self.plan.setup
        asked = setup.flags.async_scheduling
        return setup.version >= _ASYNCHRONOUS_BY_DEFAULT if asked is None else asked

    def step(
        self, decoding: float, context: float, prefill_tokens: float = 0, prefill_context: float = 0
    ) -> Step:
        """`decoding` requests each read `context` tokens, beside a chunk of prompts."""
        tokens = decoding * self._costs.queries + prefill_tokens
        moved = self.weights.dense + self.weights.experts * self._experts_read(tokens)
        moved += 2 * decoding * self.state_bytes
        for layer, count in self.attention.items():
            read = min(context, layer.window) * layer.read_bytes + context * layer.index_bytes
            moved += decoding * count * read
        seconds = self.step_seconds(decoding, context, prefill_tokens, prefill_context)
        factor = self.correction.decode if self.correction else 1
        return Step(seconds, moved, self._cache_seconds(decoding, context) * factor)

    def step_seconds(
        self, decoding: float, context: float, prefill_tokens: float, prefill_context: float
    ) -> float:
        seconds = self._seconds(decoding, context, prefill_tokens, prefill_context)
        if not self.correction:
            return seconds
        decode, prefill, _ = self.correction
        decoding_s = self._seconds(decoding, context, 0, 0) if decoding else 0
        return decode * decoding_s + prefill * (seconds - decoding_s)

    def _seconds(
        self, decoding: float, context: float, prefill_tokens: float, prefill_context: float
    ) -> float:
        costs = self._costs
        tokens = decoding * costs.queries + prefill_tokens
        # A rounded roofline: near the ridge, neither bytes nor arithmetic hide behind the other.
        seconds = (
            costs.fixed_s
            + math.hypot(costs.dense_read_s, tokens * costs.dense_s + decoding * costs.head_s)
            + tokens * costs.token_s
            + decoding * costs.sampling_s
            + self._cache_seconds(decoding, context)
        )
        if costs.experts_read_s:
            read_s = costs.experts_read_s * self._experts_read(tokens)
            seconds += math.hypot(read_s, tokens * costs.expert_s, costs.experts_least_s)
        if prefill_tokens:
            for layer in costs.layers:
                seconds += prefill_tokens * layer.prefill_s * min(prefill_context, layer.window)
        if tokens > costs.graph_tokens:
            # Outside a graph, the GPU works through its queue while the CPU fills it.
            seconds = max(seconds, costs.launches_s)
        return seconds + costs.host_s

    def _experts_read(self, tokens: float) -> float:
        """The share of the experts that some token chooses. Each is read once."""
        costs = self._costs
        choices = math.pow(max(tokens, 1) * costs.expert_ranks, self.constants.routing_power)
        return 1 - math.pow(costs.expert_unchosen, choices)

    def _cache_seconds(self, decoding: float, context: float) -> float:
        seconds = self._costs.state_s
        for window, read_s, index_s, compute_s, _ in self._costs.layers:
            attended = context if context < window else window
            seconds += math.hypot(attended * read_s + context * index_s, attended * compute_s)
        return decoding * seconds

    @cached_property
    def _costs(self) -> "_Costs":
        return _costs(self)


class _LayerCosts(NamedTuple):
    """For each token attended to, in all the layers of one kind."""

    window: float
    read_s: float
    index_s: float
    compute_s: float
    prefill_s: float


class _Costs(NamedTuple):
    """What does not change from step to step, worked out once."""

    queries: int  # tokens of each decoding request
    fixed_s: float
    graph_tokens: int  # the most in a step that a CUDA graph covers
    launches_s: float
    host_s: float
    dense_read_s: float
    experts_read_s: float
    experts_least_s: float
    expert_ranks: int
    expert_unchosen: float  # the chance that one token passes an expert by
    # For each token.
    dense_s: float
    expert_s: float
    token_s: float
    # For each decoding request.
    head_s: float
    sampling_s: float
    state_s: float
    layers: tuple[_LayerCosts, ...]


def _costs(roofline: Roofline) -> _Costs:
    setup, settings = roofline.plan.setup, roofline.plan.settings
    model, rates, weights, fitted = (
        setup.model,
        roofline.rates,
        roofline.weights,
        roofline.constants,
    )
    layers, queries = len(model.layers), 1 + settings.speculative_tokens
    kernels = roofline.kernels + roofline.fp8_cache_kernels
    head_parameters = model.vocab_size * model.hidden_size / settings.tp
    dense_flops_per_s = rates.flops_per_s(weights.dense_format)
    dense_bytes_per_s = rates.weight_bytes_per_s(weights.dense_format)
    cache_bytes_per_s = rates.bytes_per_s * fitted.cache_share
    active = model.active_experts / model.num_experts if model.num_experts else 0
    # Under data parallelism, the experts are shared out and serve every engine's tokens.
    engines = expert_ranks(setup)
    expert_flops_per_s = rates.flops_per_s(weights.expert_format) * fitted.expert_share

    fixed_s = kernels * fitted.kernel_s
    fixed_s += weights.offloaded * settings.pp / _OFFLOAD_BYTES_PER_S
    token_s = layers * model.hidden_size * _ACTIVATION_BYTES_PER_UNIT / rates.bytes_per_s
    if (gpus := settings.tp * engines) > 1:
        # Two all-reduces a layer. In a ring, every GPU sends nearly twice the 16-bit activations.
        fixed_s += 2 * layers * rates.link_latency_s
        token_s += (
            2 * layers * 2 * (gpus - 1) / gpus * model.hidden_size * 2 / rates.link_bytes_per_s
        )
    if roofline.has_draft_layers:
        # A draft token costs about one layer and the 16-bit output head, as in MTP and EAGLE.
        read_s = (weights.dense / layers + 2 * head_parameters) / dense_bytes_per_s
        fixed_s += settings.speculative_tokens * (read_s + kernels / layers * fitted.kernel_s)

    def layer_costs(layer: Attention, count: int) -> _LayerCosts:
        byte_s = count * (1 + _ROW_COST_BYTES / layer.row_bytes) / cache_bytes_per_s
        flop_s = count / rates.bf16_flops_per_s
        return _LayerCosts(
            layer.window,
            layer.read_bytes * byte_s,
            layer.index_bytes * byte_s,
            queries * layer.decode_flops * flop_s,
            layer.prefill_flops * flop_s / fitted.prefill_attention_share,
        )

    return _Costs(
        queries=queries,
        fixed_s=fixed_s,
        graph_tokens=0 if settings.eager else _GRAPH_TOKENS,
        launches_s=(kernels if settings.eager else roofline.kernels) * rates.launch_s,
        host_s=0 if roofline.is_asynchronous else _HOST_S,
        dense_read_s=weights.dense / dense_bytes_per_s,
        experts_read_s=weights.experts / rates.weight_bytes_per_s(weights.expert_format),
        experts_least_s=layers
        * fitted.mxfp4_layer_s
        / gpus
        * (weights.expert_format.name == "mxfp4"),
        expert_ranks=engines,
        expert_unchosen=1 - active,
        # The output head sees only the positions that are sampled.
        dense_s=2 * (weights.dense_parameters - head_parameters) / dense_flops_per_s,
        expert_s=2 * weights.expert_parameters * active * engines / expert_flops_per_s,
        token_s=token_s,
        head_s=queries * 2 * head_parameters / dense_flops_per_s,
        sampling_s=queries * fitted.sampling_s,
        # A recurrent state is read and written whole.
        state_s=2 * roofline.state_bytes / cache_bytes_per_s,
        layers=tuple(layer_costs(*each) for each in roofline.attention.items()),
    )


def build_roofline(plan: Plan, constants: Constants = FITTED) -> Roofline:
    weights = weight_bytes(plan.setup)
    caches = [cache for cache in cache_layers(plan.setup) if not cache.draft]
    attending = [cache for cache in caches if cache.kind != "state"]
    # A layer that stores nothing reads the cache of the last layer with its window.
    last_with = {cache.window: cache for cache in attending}
    shared = (layer for layer in plan.setup.model.layers if layer.kind == "shared")
    attending += [last_with.get(layer.window, attending[-1]) for layer in shared]
    fp8_layers = sum(is_narrow(cache) for cache in attending)
    return Roofline(
        plan,
        sustained_rates(plan.setup.gpu, constants),
        weights,
        Counter(attention_of(plan, cache) for cache in attending),
        state_bytes=sum(cache.state_bytes for cache in caches),
        kernels=sum(
            kernels_of(layer, weights, plan, constants) for layer in plan.setup.model.layers
        ),
        fp8_cache_kernels=fp8_layers * fp8_cache_kernels_of(plan),
        has_draft_layers=bool(draft_layers(plan.setup)),
        constants=constants,
    )
