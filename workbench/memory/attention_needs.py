"""What a model's layers ask of vLLM's attention selector, in the terms of the backend table.

Source: vLLM's model_executor/layers/attention, config/model.py and v1/spec_decode.

Assumed: every DFlash or DSpark draft is non-causal, only gpt-oss has sinks, and latent attention of
other dimensions is treated as DeepSeek-V3's.
"""

import functools
from typing import NamedTuple

from workbench.catalog import Layer, Model
from workbench.catalog.backend_table import Need
from workbench.core import releases
from workbench.core.dtypes import find_dtype
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version

_IMAGES_BOTH_WAYS = ("gemma3", "gemma4", "paligemma", "molmo2")
_KERNEL_HEAD_SIZES = (64, 128, 256, 512)
# By head size and the width of a query's part without positions.
_LATENT_SHAPES = {
    "latent": ((576, 128), (576, 192), (320, 64)),
    "sparse": ((576, 128), (576, 192)),
}
_FEW_HEADS = 16
# Of an unknown model, and of the published DFlash drafts.
_USUAL_HEAD_SIZE = 128


class Ask(NamedTuple):
    need: Need
    named: str | None  # the backend that the flags give this layer
    draft: bool = False


def asks(model: Model | None, flags: VllmFlags, version: Version, kv_dtype: str) -> list[Ask]:
    """One for each kind of layer. The first stands for the model, as it holds the most cache."""
    needs: tuple[Need, ...] = (Need("standard", _USUAL_HEAD_SIZE, 0, _in_layer(kv_dtype)),)
    if model:
        text_only = flags.language_model_only and version >= releases.TEXT_ONLY_FREES_BACKENDS
        skipped = tuple(flags.kv_cache_dtype_skip_layers or ())
        tp = flags.tensor_parallel_size or 1
        needs = _layer_needs(model, kv_dtype, skipped, not text_only and masks_images(model), tp)
    named, speculation = flags.attention_backend, flags.speculation
    if not has_non_causal_draft(model, flags):
        return [Ask(need, named) for need in needs]
    if version < releases.DRAFT_HAS_OWN_BACKEND:
        return [Ask(need._replace(non_causal=True), named) for need in needs]
    own_dtype = find_dtype(str(speculation.get("kv_cache_dtype")))
    if version >= releases.DRAFT_HAS_OWN_CACHE_DTYPE and speculation.get("kv_cache_dtype"):
        kv_dtype = own_dtype.name if own_dtype else "auto"
    draft = Need("standard", _USUAL_HEAD_SIZE, 0, _in_layer(kv_dtype), non_causal=True)
    own_backend = str(speculation.get("attention_backend") or "").upper() or None
    return [*(Ask(need, named) for need in needs), Ask(draft, own_backend, draft=True)]


def has_non_causal_draft(model: Model | None, flags: VllmFlags) -> bool:
    """Whether the draft writes a block of tokens at once, each of which sees the others."""
    settings = flags.speculation
    method = str(settings.get("method") or settings.get("model")).lower()
    # A latent model's DSpark draft has that model's kind of attention.
    latent = model is not None and model.has_latent_attention
    return "dflash" in method or ("dspark" in method and not latent)


def masks_images(model: Model) -> bool:
    """Whether image tokens attend in both directions. In the small Gemma 4 models they do not."""
    shape = model.architecture
    small = shape.attention.shared_layers > 0
    return bool(shape.towers) and shape.family in _IMAGES_BOTH_WAYS and not small


def has_listed_shape(model: Model) -> bool:
    """Whether the table was asked about attention of this model's dimensions."""
    if model.has_compressed_attention or not model.has_latent_attention:
        return not model.has_compressed_attention
    latent = model.architecture.latent
    listed = _LATENT_SHAPES["sparse" if latent.index_topk else "latent"]
    return (latent.kv_rank + latent.rope_dim, latent.plain_dim) in listed


@functools.lru_cache(maxsize=256)
def _layer_needs(
    model: Model, kv_dtype: str, skipped: tuple[str, ...], images: bool, tp: int
) -> tuple[Need, ...]:
    row = find_dtype(kv_dtype)
    edges = row.skipped_layers(len(model.layers), model.has_recurrent_layers) if row else set()
    sizes = {layer.head_dim for layer in model.layers if layer.kv_heads}
    mixed = model.architecture.family == "gemma4" and sizes == {256, 512}
    needs = {}
    for index, layer in enumerate(model.layers):
        if not layer.kv_heads:
            continue
        windowed = layer.kind != "chunked" and layer.window > 0
        plain = index in edges or str(index) in skipped
        plain |= windowed and "sliding_window" in skipped
        own = "auto" if plain else _in_layer(kv_dtype, windowed)
        needs[plain, windowed, layer.head_dim] = (
            _latent(model, layer, own, tp)
            if layer.kind == "latent"
            else Need(
                "mixed" if mixed else "standard",
                _listed_head_size(layer.head_dim),
                0,
                own,
                sinks=model.architecture.family == "gpt_oss",
                window=windowed,
                images=images,
            )
        )
    return tuple(needs[key] for key in sorted(needs))


def _in_layer(kv_dtype: str, windowed: bool = False) -> str:
    return row.in_layer(windowed) if (row := find_dtype(kv_dtype)) else kv_dtype


def _latent(model: Model, layer: Layer, kv_dtype: str, tp: int) -> Need:
    sparse = model.architecture.latent.index_topk > 0
    listed = _LATENT_SHAPES["sparse" if sparse else "latent"]
    shape = (layer.head_dim, model.architecture.latent.plain_dim)
    head_size, nope_dim = shape if shape in listed else listed[0]
    few_heads = sparse and layer.heads // tp <= _FEW_HEADS
    return Need(
        "sparse" if sparse else "latent", head_size, nope_dim, kv_dtype, few_heads=few_heads
    )


def _listed_head_size(size: int) -> int:
    """The size in the table that every backend treats as it does this one."""
    if size in _KERNEL_HEAD_SIZES:
        return size
    if size < 32:
        return 16
    if size % 8 or size > 512:
        return 100
    return 96 if size < 128 else 192 if size < 256 else 320
