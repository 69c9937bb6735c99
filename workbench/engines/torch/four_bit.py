"""What attention reads back from caches of four bits or fewer. A vector is the last dimension.

Sources in vLLM: v1/attention/ops/int4_per_token_head.py, triton_turboquant_store.py beside it, and
model_executor/layers/quantization/utils/nvfp4_emulation_utils.py.
"""

import functools
import math

import torch
from torch import Tensor

NVFP4_GROUP = 16
_E2M1_MAX = 6.0
_E4M3_MAX = 448.0
NVFP4_MAX = _E2M1_MAX * _E4M3_MAX
# vLLM draws the signs of its rotation from this seed.
_SIGN_SEED = 0x9E3779B9


def through_int4(values: Tensor) -> Tensor:
    """`int4_per_token_head`: 16 even steps over a rotated vector's range, one of them at zero."""
    # The largest power of two that divides the head size.
    width = values.shape[-1] & -values.shape[-1]
    rotation = _signed_hadamard(width).to(values.device)
    rotated = (values.float().unflatten(-1, (-1, width)) @ rotation).flatten(-2)
    rotated = rotated.to(values.dtype).float()
    low, high = rotated.aminmax(dim=-1, keepdim=True)
    step = ((high - low) / 15).clamp_(min=1e-6)
    zero = _nearest_code(-low / step, 15)
    read: Tensor = (_nearest_code(rotated * step.reciprocal() + zero, 15) - zero) * step
    read = read.unflatten(-1, (-1, width)) @ rotation.T / width
    return read.flatten(-2).to(values.dtype)


def through_nvfp4(values: Tensor, scale: Tensor | float) -> Tensor:
    """4-bit floats, with an e4m3 scale for every 16 under the layer's own scale."""
    groups = (values.float() / scale).unflatten(-1, (-1, NVFP4_GROUP))
    wanted = (groups.abs().amax(-1, keepdim=True) / _E2M1_MAX).clamp_(max=_E4M3_MAX)
    group_scale = wanted.to(torch.float8_e4m3fn).float()
    scaled = torch.where(group_scale > 0, groups / group_scale, 0).clamp_(-_E2M1_MAX, _E2M1_MAX)
    # The magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. A tie goes to the even code.
    gap = torch.where(scaled.abs() < 2, 0.5, torch.where(scaled.abs() < 4, 1.0, 2.0))
    read: Tensor = (scaled / gap).round_() * gap * group_scale
    return (read.flatten(-2) * scale).to(values.dtype)


def through_turboquant_key(keys: Tensor, bits: int) -> Tensor:
    """A key's length in float16, and its rotated direction at levels that suit a bell curve."""
    width = keys.shape[-1]
    rotation = _hadamard(width).to(keys.device) / math.sqrt(width)
    levels = _normal_levels(bits).to(keys.device) / math.sqrt(width)
    length = keys.float().norm(dim=-1, keepdim=True)
    direction = keys.float() / (length + 1e-8) @ rotation
    read: Tensor = levels[torch.bucketize(direction, (levels[1:] + levels[:-1]) / 2, right=True)]
    # Every preset that rotates keys also restores their length.
    read = read / read.norm(dim=-1, keepdim=True) * length.half().float()
    return (read @ rotation).to(keys.dtype)


def through_turboquant_value(values: Tensor, bits: int) -> Tensor:
    """Even steps from a vector's minimum to its maximum. Step and minimum are kept in float16."""
    wide, top = values.float(), 2**bits - 1
    low, high = wide.aminmax(dim=-1, keepdim=True)
    step = ((high - low) / top).clamp_(min=1e-8)
    codes = _nearest_code((wide - low) / step, top)
    read: Tensor = codes * step.half().float() + low.half().float()
    return read.to(values.dtype)


def _nearest_code(positions: Tensor, top: int) -> Tensor:
    """A tie goes up, as in the kernels."""
    return (positions + 0.5).floor_().clamp_(0, top)


@functools.cache
def _hadamard(width: int) -> Tensor:
    """Entries of ±1, for a width that is a power of two."""
    if width == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), _hadamard(width // 2))


@functools.cache
def _signed_hadamard(width: int) -> Tensor:
    generator = torch.Generator().manual_seed(_SIGN_SEED)
    signs = 2 * torch.bernoulli(torch.full([width], 0.5), generator=generator) - 1
    return signs[:, None] * _hadamard(width)


@functools.cache
def _normal_levels(bits: int) -> Tensor:
    """Lloyd's levels for a standard normal.

    The start, the bounds, the grid and the rounds are vLLM's, as its levels stop short of the best.
    """
    count = 2**bits
    levels: Tensor = (torch.arange(count, dtype=torch.float64) + 0.5) * 7 / count - 3.5
    grid = torch.linspace(0, 1, 201, dtype=torch.float64)
    bound = torch.tensor([10.5], dtype=torch.float64)
    for _ in range(200):
        edges = torch.cat([-bound, (levels[1:] + levels[:-1]) / 2, bound])
        points = edges[:-1, None] + edges.diff()[:, None] * grid
        density = (-(points**2) / 2).exp()
        levels = torch.trapezoid(points * density) / torch.trapezoid(density)
    return levels.float()
