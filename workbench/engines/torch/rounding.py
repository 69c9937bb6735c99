"""Rounding to a cache's format and back, as vLLM's kernels do it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.core.dtypes import KvDtype
from workbench.core.variants import Variant
from workbench.engines.torch import four_bit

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


def through_fp8_per_head(values: Tensor) -> Tensor:
    """An e4m3 cache with one scale for each token and head, like `fp8_per_token_head`."""
    largest = values.float().abs().amax(-1, keepdim=True)
    return through_fp8(values, (largest / FP8_MAX["fp8"]).clamp_(min=1e-6))


def dynamic_scale(largest: Tensor) -> Tensor:
    """The scale that puts the largest magnitude at e4m3's limit."""
    return (largest.float() / FP8_MAX["fp8"]).clamp_(min=_MIN_DYNAMIC_SCALE)


# From vectors, their scale and a variant's `rounding` to what attention reads back.
ReadBack = Callable[[Tensor, Tensor | float, str], Tensor]


@dataclass(frozen=True)
class Format:
    read_back: ReadBack
    # The magnitude at which it saturates. Calibration scales the largest value to this.
    largest: float = math.inf
    # Where keys are stored in another way than values.
    keys: "Format | None" = None
    # The head size must be a multiple of this.
    head_step: int = 1
    power_of_two_heads: bool = False


def _fp8(kind: str) -> Format:
    return Format(lambda values, scale, mode: through_fp8(values, scale, kind, mode), FP8_MAX[kind])


def _self_scaled(through: Callable[[Tensor], Tensor]) -> ReadBack:
    return lambda values, _scale, _mode: through(values)


def _turboquant(key_bits: int, value_bits: int) -> Format:
    if key_bits == 8:
        keys = Format(_self_scaled(lambda each: through_fp8(each, 1.0)), FP8_MAX["fp8"])
    else:
        keys = Format(_self_scaled(lambda each: four_bit.through_turboquant_key(each, key_bits)))
    values = _self_scaled(lambda each: four_bit.through_turboquant_value(each, value_bits))
    return Format(values, keys=keys, power_of_two_heads=key_bits != 8)


# By `KvDtype.rounding`.
ROUNDINGS = {
    "e4m3": _fp8("fp8"),
    "e5m2": _fp8("fp8_e5m2"),
    "e4m3_per_head": Format(_self_scaled(through_fp8_per_head)),
    "int8": Format(_self_scaled(through_int8)),
    "int4": Format(_self_scaled(four_bit.through_int4), head_step=2),
    "nvfp4": Format(
        lambda values, scale, _mode: four_bit.through_nvfp4(values, scale),
        four_bit.NVFP4_MAX,
        head_step=four_bit.NVFP4_GROUP,
    ),
    "turboquant_k8v4": _turboquant(8, 4),
    "turboquant_k4v4": _turboquant(4, 4),
    "turboquant_k3v4": _turboquant(3, 4),
    "turboquant_k3v3": _turboquant(3, 3),
}


def format_of(dtype: KvDtype, part: str = "v") -> Format:
    """How "q", "k" or "v" is stored."""
    assert dtype.rounding, "`Blueprint.check_variant` refuses a cache that is not emulated"
    stored = ROUNDINGS[dtype.rounding]
    return stored.keys if stored.keys and part == "k" else stored


def obstacle(variant: Variant, head_dim: int) -> str | None:
    """Why this variant's cache cannot be emulated, as a clause to follow the variant's name."""
    if not variant.kv_quantized:
        return None
    if variant.kv_dtype.rounding not in ROUNDINGS:
        return f"the torch engine has no {variant.kv} cache"
    stored = format_of(variant.kv_dtype)
    needs = f"{variant.kv} needs a head size that is"
    if head_dim % stored.head_step:
        return f"{needs} a multiple of {stored.head_step}, and this model's is {head_dim}"
    if stored.power_of_two_heads and head_dim.bit_count() != 1:
        return f"{needs} a power of two, and this model's is {head_dim}"
    if variant.kv_dtype.encoding == "nvfp4" and variant.granularity == "head":
        return f"{variant.kv} has one scale for each layer, so it takes no granularity=head"
    return None
