"""Where an FP8 cache's scales come from, and how a variant rounds what enters its cache."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from workbench.core.errors import InputError
from workbench.core.variants import Variant
from workbench.engines.torch.rounding import Format, format_of
from workbench.engines.torch.support import torch_dtype

# By layer and by "q", "k" or "v": one number, or one for each head.
Scales = dict[tuple[int, str], Tensor]

# `--calculate-kv-scales` divides the largest magnitude by these (vLLM 0.20, envs.py).
_WARM_UP_RANGE = {"q": 200.0, "k": 200.0, "v": 100.0}
_SCALE_NAME = re.compile(r"\.(\d+)\.(?:\w+\.)+([qkv])_scale$")


@dataclass
class CacheRounding:
    variant: Variant
    skipped_layers: set[int]
    scales: Scales
    # By layer and part. Looking them up at every step would cost as much as the rounding.
    _known: dict[tuple[int, str], tuple[Format, Tensor]] = field(default_factory=dict, repr=False)

    @cached_property
    def _quantized(self) -> bool:
        return self.variant.kv_quantized

    @cached_property
    def _plain(self) -> torch.dtype:
        return torch_dtype(self.variant.model_dtype if self._quantized else self.variant.kv)

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        variant = self.variant
        # In float32 arithmetic, keys and values still arrive as a 16-bit model would hand them on.
        key, value = key.to(self._plain).to(query.dtype), value.to(self._plain).to(query.dtype)
        if not self._quantized or layer in self.skipped_layers:
            return query, key, value
        return (
            self._round(query, layer, "q") if variant.query else query,
            self._round(key, layer, "k") if variant.only != "values" else key,
            self._round(value, layer, "v") if variant.only != "keys" else value,
        )

    def scale(self, layer: int, part: str, head_count: int) -> Tensor:
        """One for each head, on the CPU."""
        # A format that scales each vector by itself ignores a checkpoint's scales.
        fitted = None if self.variant.kv_dtype.scale_bytes else self.scales.get((layer, part))
        if fitted is not None:
            return fitted.repeat_interleave(head_count // len(fitted))
        fixed = self.variant.scales if isinstance(self.variant.scales, float) else 1.0
        return torch.full([head_count], fixed)

    def _round(self, heads: Tensor, layer: int, part: str) -> Tensor:
        if (layer, part) not in self._known:
            scale = self.scale(layer, part, len(heads)).to(heads.device)[:, None, None]
            self._known[layer, part] = format_of(self.variant.kv_dtype, part), scale
        stored, scale = self._known[layer, part]
        # Queries never pass through the kernel that writes the cache.
        return stored.read_back(heads, scale, "nearest" if part == "q" else self.variant.rounding)


class RangeWatcher:
    """Stands in for the rounding, and notes what an FP8 cache with scale 1 would be given."""

    def __init__(self) -> None:
        self.largest: Scales = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        for part, heads in zip("qkv", (query, key, value), strict=True):
            # Query heads that share a KV head share its scale.
            self.note((layer, part), heads.float().abs().reshape(len(key), -1))
        return query, key, value

    def note(self, where: tuple[int, str], magnitudes: Tensor) -> None:
        largest = magnitudes.amax(-1)
        self.largest[where] = torch.maximum(largest, self.largest.get(where, largest))

    def scales(self, variant: Variant) -> Scales:
        """A data set's largest value goes to the format's limit, as in llm-compressor."""
        scales, saturation = {}, format_of(variant.kv_dtype).largest
        for (layer, part), largest in self.largest.items():
            limit = _WARM_UP_RANGE[part] if variant.scales == "random" else saturation
            pooled = largest if variant.granularity == "head" else largest.amax(0, keepdim=True)
            scales[layer, part] = (pooled / limit).clamp(min=1e-12).cpu()
        return scales


def checkpoint_scales(folder: Path, layers: int | Iterable[int]) -> Scales:
    """The `k_scale`, `v_scale` and `q_scale` tensors of a compressed-tensors checkpoint.

    `layers` is their count, or for a hybrid the indices of those with attention.
    """
    scales: Scales = {}
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118 - not a dict
                if found := _SCALE_NAME.search(name):
                    scales[int(found[1]), found[2]] = tensors.get_tensor(name).float().flatten()
    for layer in range(layers) if isinstance(layers, int) else layers:
        if not all((layer, part) in scales and scales[layer, part].min() > 0 for part in "kv"):
            raise InputError(
                f"{folder} declares KV scales, but has no usable ones for layer {layer}."
            )
        if (layer, "q") in scales and len(scales[layer, "q"]) > 1:
            scales[layer, "q"] = scales[layer, "q"].view(len(scales[layer, "k"]), -1).amax(-1)
    return scales
