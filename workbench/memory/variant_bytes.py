"""The cache that one token takes under a variant, whatever the card."""

from workbench.catalog import Model
from workbench.core.variants import Variant
from workbench.memory.layers import token_bytes


def cache_bytes_per_token(model: Model, variant: Variant) -> int | None:
    """Over every attention layer and GPU, before blocks and padding. None without one."""
    row, plain = variant.kv_dtype, variant.changed(kv=variant.model_dtype).kv_dtype
    skipped = variant.skip | row.skipped_layers(len(model.layers), model.has_recurrent_layers)
    total = 0
    for index, layer in enumerate(model.layers):
        if layer.kind in ("state", "shared", "none"):
            continue
        narrow, wide = (token_bytes(layer, layer.kv_heads, each.name) for each in (row, plain))
        if index in skipped or (layer.kind == "sliding" and "sliding_window" in skipped):
            total += wide
        else:
            total += (narrow + wide) // 2 if variant.only else narrow
    return total or None
