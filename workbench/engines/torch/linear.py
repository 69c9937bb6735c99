"""Linear layers that switch between the checkpoint's weights and vLLM's online FP8 recipe.

The recipe: one e4m3 scale for each fused matrix, and one dynamic scale for each token's
activations. Embeddings, norms and the output head are left alone.
"""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from workbench.engines.torch.rounding import dynamic_scale, to_fp8, widen

# vLLM loads each of these groups as one matrix, so its members share a scale.
_FUSED = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "gate_proj": "mlp", "up_proj": "mlp"}
# oneDNN picks a weight layout for a typical number of rows.
_TYPICAL_ROWS = 16


class Matrix:
    """A weight matrix in the form that multiplies fastest on its device."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.packed = (
            weight.is_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available()
        )
        if weight.is_cpu:
            # On a GPU, FP8 codes stay 8-bit to save memory; widening them there is cheap.
            weight = (widen(weight) if weight.itemsize == 1 else weight).to(dtype)
        if self.packed:
            # Packing once halves the time of a decoding step, where MKL would repack every call.
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self.weight = weight

    def __call__(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.dtype)
        if self.packed:
            product: Tensor = torch.ops.mkldnn._linear_pointwise(
                rows, self.weight, None, "none", [], ""
            )
            return product
        return nn.functional.linear(rows, self.weight.to(self.dtype))


@dataclass
class WeightsSwitch:
    """Shared by all the linear layers of one model."""

    fp8: bool = False
    # The last input with its codes and scales, because fused layers get the same one.
    _rounded: tuple[Tensor, Tensor, Tensor] | None = field(default=None, repr=False)

    def rounded(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self._rounded is None or self._rounded[0] is not rows:
            scale = dynamic_scale(rows.abs().amax(-1, keepdim=True))
            self._rounded = rows, widen(to_fp8(rows, scale)), scale
        return self._rounded[1:]


class SwitchedLinear(nn.Module):
    def __init__(
        self, weight: Tensor, bias: Tensor | None, switch: WeightsSwitch, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.stored = weight
        self.offset = None if bias is None else bias.to(dtype)
        self.switch = switch
        self.dtype = dtype
        self.fused_with = [weight]

    def forward(self, rows: Tensor) -> Tensor:
        if self.switch.fp8:
            matrix, weight_scale = self._fp8
            codes, scale = self.switch.rounded(rows)
            product = matrix(codes).float().mul_(scale * weight_scale).to(self.dtype)
        else:
            product = self._plain(rows)
        return product if self.offset is None else product.add_(self.offset)

    @cached_property
    def _plain(self) -> Matrix:
        return Matrix(self.stored, self.dtype)

    @cached_property
    def _fp8(self) -> tuple[Matrix, Tensor]:
        scale = dynamic_scale(torch.stack([part.abs().max() for part in self.fused_with]).max())
        # A sum of products of codes would overflow float16.
        dtype = torch.bfloat16 if self.dtype == torch.float16 else self.dtype
        return Matrix(to_fp8(self.stored, scale), dtype), scale


def install(decoder: nn.Module, dtype: torch.dtype) -> WeightsSwitch:
    """Replace the decoder's linear layers. They compute in `dtype`."""
    switch = WeightsSwitch()
    for parent in list(decoder.modules()):
        groups: dict[str, list[Tensor]] = {}
        for name, child in list(parent.named_children()):
            if type(child) not in (nn.Linear, Conv1D):
                continue
            weight = child.get_parameter("weight").detach()
            weight = weight.T if isinstance(child, Conv1D) else weight
            bias = child.bias.detach() if isinstance(child.bias, Tensor) else None
            layer = SwitchedLinear(weight, bias, switch, dtype)
            layer.fused_with = groups.setdefault(_FUSED.get(name, name), [])
            layer.fused_with.append(weight)
            setattr(parent, name, layer)
    return switch
