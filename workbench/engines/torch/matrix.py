"""A weight matrix in the form that multiplies fastest on its device."""

import math

import torch
from torch import Tensor, nn

from workbench.engines.torch.rounding import widen

# oneDNN picks a weight layout for a typical number of rows.
_TYPICAL_ROWS = 16


def _onednn_multiplies(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    native_bf16 = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32 or bool(native_bf16)


def holds_float16() -> bool:
    """Whether this CPU can multiply float32 rows by weights that stay in 16 bits."""
    return torch.backends.quantized.engine in ("x86", "fbgemm")


class Matrix:
    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.form = "dense"
        self.factor = 1.0
        # On a GPU, FP8 codes stay 8-bit to save memory; widening them there is cheap.
        self.weight = weight
        if not weight.is_cpu:
            return
        wide = (widen(weight) if weight.itemsize == 1 else weight).to(dtype)
        if dtype == torch.float32 and weight.itemsize < 4 and holds_float16():
            # FBGEMM keeps weights in float16 and computes in float32, so a decoding step reads
            # half as much. Moved to the top of float16's range, a BF16 weight is held exactly
            # unless it is under 2^-31 of the largest.
            if weight.dtype == torch.bfloat16:
                low, high = wide.aminmax()
                self.factor = 2.0 ** (math.frexp(max(-float(low), float(high)))[1] - 15)
                wide.div_(self.factor)
            self.form = "fbgemm"
            self.weight = torch.ops.quantized.linear_prepack_fp16(wide.contiguous(), None)
        elif _onednn_multiplies(dtype):
            # Packed once, where a plain product would repack at every call.
            self.form = "onednn"
            self.weight = torch.ops.mkldnn._reorder_linear_weight(wide.contiguous(), _TYPICAL_ROWS)
        else:
            self.weight = wide

    def __call__(self, rows: Tensor) -> Tensor:
        if rows.dtype != self.dtype:
            rows = rows.to(self.dtype)
        product: Tensor
        if self.form == "fbgemm":
            # A power of two gives the same result on either side, and the rows are mostly narrower.
            rows = rows if self.factor == 1 else rows * self.factor
            # `_op` skips a search of the arguments in Python at every call.
            product = torch.ops.quantized.linear_dynamic_fp16.default._op(rows, self.weight)
        elif self.form == "onednn":
            product = torch.ops.mkldnn._linear_pointwise(rows, self.weight, None, "none", [], "")
        else:
            product = nn.functional.linear(rows, self.weight.to(self.dtype))
        return product
