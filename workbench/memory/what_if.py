"""The same plan with one thing changed: precision, attention, allocation or GPU."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from workbench.catalog import Gpu, Layer, Model
from workbench.catalog.architecture import Latent
from workbench.catalog.shapes import build_model
from workbench.core.dtypes import PLAIN_DTYPES, is_plain
from workbench.core.errors import InputError
from workbench.core.variants import Variant
from workbench.memory.layers import cache_layers
from workbench.memory.pairs import pairs_of, setup_for, variant_of
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.memory.splitting import splits
from workbench.memory.weights import reweighed

_USUAL_KV_HEADS = 8
_DEEPSEEK_LATENT_WIDTH = 576


def four_pairs(setup: Setup) -> dict[Variant, Plan]:
    """Weights × KV. For a quantized checkpoint, 16-bit weights are those of its original.

    The planned precision is one of them, or else is added as a fifth.
    """
    pairs = dict.fromkeys(pairs_of(setup), setup)
    if not any(pair.weights in PLAIN_DTYPES for pair in pairs):
        stored = setup.model.checkpoint_quantization
        original = replace(setup, model=_unquantized(setup.model) if stored else setup.model)
        original = reweighed(setup, original.with_flags(quantization=None))
        pairs = dict.fromkeys(pairs_of(original)[:2], original) | pairs
    skip, plans = variant_of(setup).skip, {}
    for pair, start in pairs.items():
        variant = pair.changed(skip=skip) if pair.kv_quantized else pair
        plans[variant] = Plan(setup_for(start, variant))
    if all(variant_of(plan.setup) != variant_of(setup) for plan in plans.values()):
        plans[variant_of(setup)] = Plan(setup)
    return plans


@functools.lru_cache(maxsize=16)
def _unquantized(model: Model) -> Model:
    return build_model(model.name, replace(model.architecture, quantization=None))


def attention_kinds(plan: Plan) -> dict[str, Plan]:
    """The model with other attention. The weights are held fixed, so only the cache differs."""
    setup = plan.setup
    if not setup.model.num_heads:
        raise InputError(f"{setup.model.name} has no attention layers to change.")
    kv_dtype = plan.settings.kv_dtype
    flags = replace(setup.flags, kv_cache_dtype=None if is_plain(kv_dtype) else "fp8")
    fixed = replace(setup, flags=flags, weights_gib=plan.weights_gib)
    return {
        kind: Plan(replace(fixed, model=_with_attention(setup.model, kind)))
        for kind in ("Multi-head", "Grouped-query", "Latent")
    }


@functools.lru_cache(maxsize=16)
def _with_attention(model: Model, kind: str) -> Model:
    latent = model.architecture.latent

    def changed(layer: Layer) -> Layer:
        if not layer.kv_heads or (kind == "Latent" and layer.kind == "latent"):
            return layer
        if kind == "Latent":
            name = "latent" if layer.kind == "full" else layer.kind
            return replace(
                layer, kind=name, kv_heads=1, head_dim=_DEEPSEEK_LATENT_WIDTH, value_dim=0
            )
        if layer.kind == "latent":
            dim = latent.value_dim
            layer = Layer("full", layer.heads, layer.heads, dim, dim, matrices=layer.matrices)
        if kind == "Multi-head":
            return replace(layer, kv_heads=layer.heads)
        grouped = layer.kv_heads < layer.heads
        return layer if grouped else replace(layer, kv_heads=min(layer.heads, _USUAL_KV_HEADS))

    shape = replace(model.architecture, latent=latent if kind == "Latent" else Latent())
    return replace(model, architecture=shape, layers=tuple(map(changed, model.layers)))


class Allocation(NamedTuple):
    requests: float
    used_share: float  # of the allocated cache, the part that holds real tokens or state


def usual_mix(max_model_len: int) -> dict[int, float]:
    """A mix to start from: mostly short requests, and a few of the maximum length."""
    return {max(1, max_model_len // 8): 60, max(1, max_model_len // 2): 30, max_model_len: 10}


def allocations(plan: Plan, mix: Mapping[int, float]) -> dict[str, Allocation]:
    """Paging against reserving the maximum length, for requests in a mix of length to share."""
    total = sum(mix.values())
    if not total > 0 or min(mix) < 1 or min(mix.values()) < 0:
        raise InputError("Give at least one request length, with a share above zero.")
    if max(mix) > plan.max_model_len:
        raise InputError(f"A request of {max(mix):,} tokens exceeds the maximum context.")
    layout, caches = plan.layout, cache_layers(plan.setup)
    held = sum(share * sum(c.bytes_at(n) for c in caches) for n, share in mix.items()) / total
    paged = sum(share * layout.request_blocks(n) for n, share in mix.items()) / total
    blocks = {"Paged": paged, "Reserve the maximum": layout.request_blocks(plan.max_model_len)}
    return {
        name: Allocation(plan.num_blocks / each, held / (each * sum(layout.stage_block_bytes)))
        for name, each in blocks.items()
    }


def fewest_gpus(setup: Setup, gpu: Gpu, users: int) -> Plan | None:
    """The plan with the fewest of these cards, up to eight, that holds this many full requests."""
    alone = replace(setup, gpu=gpu, overhead_shift_gib=None).with_flags(data_parallel_size=None)
    for tp, way in splits(alone.model, alone.flags, alone.version).items():
        if tp > 8:
            break
        changed = alone.with_flags(**way).with_flags(
            tensor_parallel_size=tp if tp > 1 else None,
            pipeline_parallel_size=None,
            max_num_seqs=users,
            kv_cache_memory_bytes=None,
            num_gpu_blocks_override=None,
        )
        plan = Plan(reweighed(setup, changed))
        if plan.verdict != "fails" and plan.max_concurrency >= users:
            return plan
    return None
