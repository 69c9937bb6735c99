"""Rounding to 8 bits and back, as vLLM's kernels do it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.core.dtypes import KvDtype

FP8_TYPES = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
FP8_MAX = {"fp8": 448.0, "fp8_e5m2": 57344.0}
# vLLM's floor for a dynamic scale (`_FP8_MIN_SCALING_FACTOR` in input_quant_fp8.py).
_MIN_DYNAMIC_SCALE = 1 / (448 * 512)


def to_fp8(
    values: Tensor, scale: Tensor | float, kind: str = "fp8", rounding: str = "nearest"
) -> Tensor:
    """`fp8(values / scale)`. vLLM saturates, where a bare cast could give NaN or infinity."""
    limit = FP8_MAX[kind]
    scaled = (values.float() / scale).clamp_(-limit, limit)
    codes = scaled.to(FP8_TYPES[kind])
    if rounding == "truncate":
        # Codes count up with the magnitude, through the subnormals too, so one less undoes a
        # rounding away from zero.
        rounded_up = widen(codes).abs_() > scaled.abs_()
        codes.view(torch.uint8).sub_(rounded_up.to(torch.uint8))
    return codes


def widen(codes: Tensor) -> Tensor:
    """Finite FP8 values as float32.

    Equal to `codes.float()`, which on a CPU goes element by element and is several times slower.
    Both formats fit in float16's bit layout.
    """
    bits = codes.view(torch.int8).to(torch.int16)
    if codes.dtype == torch.float8_e5m2:
        return bits.mul_(256).view(torch.float16).float()
    # Clear the sign's copy from the exponent's top bit; 256 is the gap between exponent biases.
    return bits.mul_(128).bitwise_and_(~0x4000).view(torch.float16).float().mul_(256)


def through_fp8(
    values: Tensor, scale: Tensor | float, kind: str = "fp8", rounding: str = "nearest"
) -> Tensor:
    """What attention reads back from an FP8 cache."""
    return widen(to_fp8(values, scale, kind, rounding)).mul_(scale).to(values.dtype)


def through_int8(values: Tensor) -> Tensor:
    """An integer cache with one scale for each token and head, like `int8_per_token_head`."""
    wide = values.float()
    scale = (wide.abs().amax(-1, keepdim=True) / 127).clamp_(min=1e-6)
    return (wide / scale).round_().clamp_(-128, 127).mul_(scale).to(values.dtype)


def dynamic_scale(largest: Tensor) -> Tensor:
    """The scale that puts the largest magnitude at e4m3's limit."""
    return (largest.float() / FP8_MAX["fp8"]).clamp_(min=_MIN_DYNAMIC_SCALE)


@dataclass(frozen=True)
class Format:
    # From values, their scale and a variant's `rounding` to what attention reads back.
    read_back: Callable[[Tensor, Tensor | float, str], Tensor]
    # The magnitude at which it saturates. Calibration scales the largest value to this.
    largest: float


def _fp8(kind: str) -> Format:
    return Format(lambda values, scale, mode: through_fp8(values, scale, kind, mode), FP8_MAX[kind])


# By `KvDtype.rounding`.
ROUNDINGS = {
    "e4m3": _fp8("fp8"),
    "e5m2": _fp8("fp8_e5m2"),
    "int8": Format(lambda values, _scale, _mode: through_int8(values), 127),
}


def format_of(dtype: KvDtype) -> Format:
    assert dtype.rounding, "`Blueprint.check_variant` refuses a cache that is not emulated"
    return ROUNDINGS[dtype.rounding]
