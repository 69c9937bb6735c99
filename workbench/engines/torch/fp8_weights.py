"""FP8 weights and their activations, by vLLM's rules.

Sources, in vLLM 0.35's model_executor/layers/quantization: fp8.py, online/fp8.py,
input_quant_fp8.py, utils/w8a8_utils.py and compressed_tensors/schemes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from workbench.engines.torch.rounding import FP8_MAX, dynamic_scale, to_fp8, widen

_EXPONENT_BITS = 0x7F800000
_SMALLEST_NORMAL = 2.0**-6
# Adding this many times a float32's power of two pushes all but three mantissa bits out.
_SHIFT = 1.5 * 2**20
# Weights are converted this many at a time, so that no matrix is copied whole in float32.
_WEIGHTS_AT_ONCE = 2**19


def nearest_e4m3(scaled: Tensor) -> Tensor:
    """`widen(to_fp8(scaled, 1))` in place, at a fraction of the cost on a CPU."""
    scaled.clamp_(-FP8_MAX["fp8"], FP8_MAX["fp8"])
    power = (scaled.view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
    power.clamp_(min=_SMALLEST_NORMAL)
    return scaled.add_(power, alpha=_SHIFT).sub_(power, alpha=_SHIFT)


@dataclass(frozen=True)
class Activations:
    """Where the scale of a layer's input comes from. With `none`, the input is not rounded."""

    scaled_by: Literal["token", "group", "checkpoint", "none"] = "token"
    group_size: int = 0
    stored_scale: float = 1.0

    def rounded(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """Values, and the factor for each row that gives what the kernel multiplies."""
        if self.scaled_by == "none":
            return rows, 1.0
        wide = rows.float()
        if self.scaled_by == "checkpoint":
            return nearest_e4m3(wide / self.stored_scale), self.stored_scale
        if self.scaled_by == "token":
            scale = dynamic_scale(wide.abs().amax(-1, keepdim=True))
            return nearest_e4m3(wide / scale), scale
        width = rows.shape[-1]
        padded = nn.functional.pad(wide, (0, -width % self.group_size))
        groups = padded.unflatten(-1, (-1, self.group_size))
        scale = dynamic_scale(groups.abs().amax(-1, keepdim=True))
        return nearest_e4m3(groups / scale).mul_(scale).flatten(-2)[..., :width], 1.0


@dataclass(frozen=True)
class Fp8Weight:
    # Outputs × inputs.
    codes: Tensor
    # One number, one for each output, or with `block`, one for each block.
    scale: Tensor
    block: tuple[int, int] | None = None
    activations: Activations = Activations()

    @classmethod
    def online(cls, weight: Tensor, fused_with: Sequence[Tensor]) -> "Fp8Weight":
        """As `--quantization fp8` converts it, with one scale for the fused matrix."""
        extremes = torch.stack([extreme for part in fused_with for extreme in part.aminmax()])
        scale = dynamic_scale(extremes.abs().max())
        codes = weight.new_empty(weight.shape, dtype=torch.float8_e4m3fn)
        rows = max(1, _WEIGHTS_AT_ONCE // weight.shape[1])
        for source, target in zip(weight.split(rows), codes.split(rows), strict=True):
            target.copy_(nearest_e4m3(source.float() / scale))
        return cls(codes, scale)

    def values(self) -> Tensor:
        """In float32."""
        wide = widen(self.codes) if self.codes.is_cpu else self.codes.float()
        if self.block is None:
            return wide.mul_(self.scale.reshape(-1, 1))
        scale = self.scale.repeat_interleave(self.block[0], 0).repeat_interleave(self.block[1], 1)
        return wide.mul_(scale[: wide.shape[0], : wide.shape[1]])

    def to(self, device: torch.device) -> "Fp8Weight":
        return replace(self, codes=self.codes.to(device), scale=self.scale.to(device))


def fuse(parts: list[Fp8Weight]) -> list[Fp8Weight]:
    """Matrices that vLLM loads as one. If each has one scale, all are rounded to the largest."""
    parts = share_input_scale(parts)
    by_tensor = all(part.block is None and part.scale.numel() == 1 for part in parts)
    if not by_tensor or parts[0].activations.scaled_by == "none":
        return parts
    scale = torch.cat([part.scale.flatten() for part in parts]).max()
    return [
        # vLLM's `per_tensor_dequantize` computes in float16.
        replace(part, codes=to_fp8(part.codes.half() * part.scale.reshape(()), scale), scale=scale)
        if part.scale != scale
        else part
        for part in parts
    ]


def share_input_scale(parts: list[Fp8Weight]) -> list[Fp8Weight]:
    """One kernel takes one stored scale for its input: the largest."""
    shared = max((part.activations for part in parts), key=lambda each: each.stored_scale)
    return [replace(part, activations=shared) for part in parts]
