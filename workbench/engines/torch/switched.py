"""Linear layers that switch between 16-bit weights and FP8, or that hold a checkpoint's FP8."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from workbench.engines.torch.fp8_weights import Activations, Fp8Weight
from workbench.engines.torch.mapped import MappedWeights
from workbench.engines.torch.matrix import Matrix

Rounded = tuple[Tensor, Tensor | float]
# A product, the scale of its weights, and how its input is rounded.
Fp8Product = tuple[Callable[[Tensor], Tensor], Tensor | float, Activations]


@dataclass
class WeightsSwitch:
    """Shared by all the linear layers of one model."""

    # What they compute in.
    dtype: torch.dtype
    fp8: bool = False
    round_inputs: bool = True
    layers: list["SwitchedLinear"] = field(default_factory=list, repr=False)
    mapped: MappedWeights = field(default_factory=MappedWeights)
    # The last input and its rounding, because fused layers get the same one.
    _last: tuple[Tensor, Activations, Rounded] | None = field(default=None, repr=False)

    def rounded(self, rows: Tensor, activations: Activations) -> Rounded:
        if not self.round_inputs:
            return rows, 1.0
        if self._last is None or self._last[0] is not rows or self._last[1] != activations:
            self._last = rows, activations, activations.rounded(rows)
        return self._last[2]

    def keep_only(self, fp8: bool) -> None:
        """Free the other kind of packed weights. They are packed again if they are needed."""
        for layer in self.layers:
            layer.keep_only(fp8)


class SwitchedLinear(nn.Module):
    def __init__(
        self,
        weight: Tensor | Fp8Weight,
        bias: Tensor | None,
        switch: WeightsSwitch,
        fused_with: list[Tensor] | None = None,
    ) -> None:
        """A 16-bit weight without `fused_with`, the members of its matrix, is never rounded."""
        super().__init__()
        self.stored = weight
        self.offset = None if bias is None else bias.to(switch.dtype)
        self.switch = switch
        self.fused_with = fused_with
        # Each is packed when it is first used.
        self._plain: Matrix | None = None
        self._fp8: Fp8Product | None = None
        switch.layers.append(self)

    @property
    def rounds(self) -> bool:
        return isinstance(self.stored, Fp8Weight) or (self.switch.fp8 and bool(self.fused_with))

    def forward(self, rows: Tensor) -> Tensor:
        if self.rounds:
            if self._fp8 is None:
                self._fp8 = self._packed_fp8()
                self.switch.mapped.release()
            multiply, weight_scale, activations = self._fp8
            values, scale = self.switch.rounded(rows, activations)
            product = multiply(values).float().mul_(scale * weight_scale).to(self.switch.dtype)
        else:
            if self._plain is None:
                assert isinstance(self.stored, Tensor)
                self._plain = Matrix(self.stored, self.switch.dtype)
                self.switch.mapped.release()
            product = self._plain(rows)
        return product if self.offset is None else product.add_(self.offset)

    def keep_only(self, fp8: bool) -> None:
        if self.fused_with and fp8:
            self._plain = None
        elif self.fused_with:
            self._fp8 = None

    def _packed_fp8(self) -> Fp8Product:
        if isinstance(self.stored, Fp8Weight):
            weight = self.stored
        else:
            weight = Fp8Weight.online(self.stored, self.fused_with or [])
        dtype = self.switch.dtype
        if weight.block is None:
            # A sum of products of codes would overflow float16.
            dtype = torch.bfloat16 if dtype == torch.float16 else dtype
            return Matrix(weight.codes, dtype), weight.scale.flatten(), weight.activations
        if weight.codes.is_cpu:
            return Matrix(weight.values(), dtype), 1.0, weight.activations

        def multiply(rows: Tensor) -> Tensor:
            # Scaled for each product, so that a GPU holds only the codes.
            return nn.functional.linear(rows.to(dtype), weight.values().to(dtype))

        return multiply, 1.0, weight.activations
