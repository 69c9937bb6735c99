"""Linear layers that switch between 16-bit weights and FP8, or that hold a checkpoint's FP8."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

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
    _last_parts: tuple[Tensor, "SwitchedLinear", Sequence[Tensor]] | None = field(
        default=None, repr=False
    )

    def rounded(self, rows: Tensor, activations: Activations) -> Rounded:
        if not self.round_inputs:
            return rows, 1.0
        if self._last is None or self._last[0] is not rows or self._last[1] != activations:
            self._last = rows, activations, activations.rounded(rows)
        return self._last[2]

    def parts(self, whole: "SwitchedLinear", rows: Tensor, widths: list[int]) -> Sequence[Tensor]:
        """The outputs of the layers that are stacked in `whole`, computed once for all of them."""
        last = self._last_parts
        if last is None or last[0] is not rows or last[1] is not whole:
            last = self._last_parts = rows, whole, whole.forward(rows).split_with_sizes(widths, -1)
        return last[2]

    def keep_only(self, fp8: bool) -> None:
        """Free the other kind of packed weights. They are packed again if they are needed."""
        for layer in self.layers:
            layer.keep_only(fp8)


class SwitchedLinear(nn.Module):
    def __init__(
        self,
        weight: list[Tensor] | Fp8Weight,
        bias: Tensor | None,
        switch: WeightsSwitch,
        fused_with: list[Tensor] | None = None,
    ) -> None:
        """16-bit weights are stacked into one matrix.

        Without `fused_with`, the members of vLLM's matrix, they are never rounded.
        """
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
                self._plain = Matrix(self._stacked(), self.switch.dtype)
                self.switch.mapped.release()
            product = self._plain(rows)
        return product if self.offset is None else product.add_(self.offset)

    def keep_only(self, fp8: bool) -> None:
        if self.fused_with and fp8:
            self._plain = None
        elif self.fused_with:
            self._fp8 = None

    def _stacked(self) -> Tensor:
        assert isinstance(self.stored, list)
        return self.stored[0] if len(self.stored) == 1 else torch.cat(self.stored)

    def _packed_fp8(self) -> Fp8Product:
        if isinstance(self.stored, Fp8Weight):
            weight = self.stored
        else:
            weight = Fp8Weight.online(self._stacked(), self.fused_with or [])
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


class StackedPart(nn.Module):
    """One of the layers that get the same input, and so share one product."""

    def __init__(
        self, whole: SwitchedLinear, widths: list[int], index: int, bias: Tensor | None
    ) -> None:
        super().__init__()
        self.outputs = partial(whole.switch.parts, whole, widths=widths)
        self.index = index
        self.offset = None if bias is None else bias.to(whole.switch.dtype)

    def forward(self, rows: Tensor) -> Tensor:
        product = self.outputs(rows)[self.index]
        return product if self.offset is None else product + self.offset
