"""The bytes that one matrix takes once vLLM has loaded it."""

from typing import NamedTuple

from workbench.catalog import Format, Model
from workbench.catalog.model import Matrix
from workbench.catalog.quantization import PLAIN

_MIB = 2**20
_FUSED = {
    "k_proj": "q_proj",
    "v_proj": "q_proj",
    "up_proj": "gate_proj",
    "in_proj_z": "in_proj_qkv",
}


class Loading(NamedTuple):
    tp: int
    plain_bytes: int
    converted_to: Format | None = None
    # MXFP4 kernels pad each expert to whole tiles. Hopper's are narrower than the others'.
    mxfp4_columns: int | None = None
    dp: int = 1  # data-parallel engines share the experts, and copy all else
    whole_experts: bool = False

    def format_of(self, matrix: Matrix) -> Format:
        return self.converted_to if self.converted_to and matrix.linear else matrix.format

    def share_of(self, model: Model, matrix: Matrix) -> float:
        """The part of a matrix that one GPU holds."""
        if matrix.copies > 1 and ".experts." in matrix.name:
            gpus = self.tp * self.dp
            return -(-matrix.copies // gpus) / matrix.copies if self.whole_experts else 1 / gpus
        if "shared_experts" in matrix.name and self.whole_experts and self.dp > 1:
            return 1
        if matrix.split == "kv_heads":
            attention = model.architecture.attention
            wide = attention.full_kv_heads * attention.full_head_dim == matrix.rows
            return 1 / min(self.tp, (attention.full_kv_heads if wide else attention.kv_heads) or 1)
        return 1 if matrix.split == "none" else 1 / self.tp

    def bytes_of(self, matrix: Matrix, share: float) -> float:
        stored = self.format_of(matrix)
        if stored == PLAIN:
            return matrix.parameters * share * self.plain_bytes
        if stored.name != "mxfp4" or matrix.role != "experts" or not self.mxfp4_columns:
            return matrix.parameters * share * stored.bits / 8
        cut, copies = (1.0, matrix.copies * share) if self.whole_experts else (share, matrix.copies)
        if matrix.split == "rows":
            values = _padded(matrix.rows * cut, 128) * _padded(matrix.columns, self.mxfp4_columns)
        else:
            values = _padded(matrix.rows, 256) * _padded(matrix.columns * cut, 128)
        return values * copies * stored.bits / 8


def fused_name(matrix: Matrix) -> str:
    """Matrices with one input are loaded as one tensor."""
    module, _, name = matrix.name.rpartition(".")
    return f"{module}.{_FUSED.get(name, name)}"


def allocated_bytes(size: float, unsplit: bool) -> float:
    """PyTorch rounds a tensor of 10 MiB or more up to 2 MiB, and reuses a rest above 1 MiB.

    Recent releases forbid that reuse from 20 MiB while they load (`max_split_size_mb`).
    """
    rounded = _padded(round(size), 2 * _MIB)
    kept = rounded - size <= _MIB or (unsplit and size >= 20 * _MIB)
    return rounded if size >= 10 * _MIB and kept else size


def _padded(size: float, step: int) -> float:
    return -(-size // step) * step
