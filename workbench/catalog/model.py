"""A model as the planners see it: layers that cache, and matrices that take memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from workbench.catalog.architecture import Architecture
from workbench.catalog.quantization import PLAIN, Format

LayerKind = Literal["full", "sliding", "chunked", "latent", "state", "shared", "none"]
Role = Literal["dense", "experts", "embedding", "head", "vision", "draft"]


class Matrix(NamedTuple):
    name: str
    rows: int
    columns: int
    # What tensor parallelism divides. KV heads are divided until each GPU has one.
    split: Literal["rows", "columns", "kv_heads", "none"] = "rows"
    role: Role = "dense"
    copies: int = 1
    linear: bool = True  # false for what quantization leaves alone unless told otherwise
    format: Format = PLAIN

    @property
    def parameters(self) -> int:
        return self.rows * self.columns * self.copies


@dataclass(frozen=True)
class Layer:
    """A latent layer has one KV head, whose `head_dim` values serve as both key and value."""

    kind: LayerKind
    heads: int = 0
    kv_heads: int = 0
    head_dim: int = 0
    value_dim: int = 0
    window: int = 0
    index_dim: int = 0
    index_topk: int = 0
    has_state: bool = False  # also true where a Mamba mixer runs beside attention
    matrices: tuple[Matrix, ...] = ()
    compression: int = 0  # tokens in one entry beyond the window; 1 keeps only the window
    packed_bytes: int = 0  # for each token, where no cache dtype changes them


class Stored(NamedTuple):
    """Tensors of one part of a checkpoint, from its safetensors headers."""

    plain_values: int = 0  # cast to the model's dtype when loaded
    packed_bytes: int = 0  # loaded as they are


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    name: str
    architecture: Architecture
    layers: tuple[Layer, ...]
    mtp_layers: tuple[Layer, ...]
    outer_matrices: tuple[Matrix, ...]  # embeddings, the output head and towers
    hf_id: str | None = None
    source: str = ""
    stored: dict[str, Stored] | None = None  # by part: layers, embeddings, vision, draft

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.parameters / 1e9:.3g}B parameters)"

    @property
    def max_model_len(self) -> int:
        return self.architecture.max_model_len

    @property
    def vocab_size(self) -> int:
        return self.architecture.vocab_size

    @property
    def hidden_size(self) -> int:
        return self.architecture.hidden_size

    @property
    def dtype(self) -> str:
        return self.architecture.dtype

    @property
    def num_heads(self) -> int:
        return self.architecture.attention.heads

    @property
    def num_experts(self) -> int:
        return self.architecture.experts.count

    @property
    def active_experts(self) -> int:
        return self.architecture.experts.active

    @property
    def checkpoint_quantization(self) -> str | None:
        """The format of most quantized weights: fp8, int8, int4, mxfp4 or nvfp4."""
        return None if self.main_format == PLAIN else self.main_format.name

    @property
    def checkpoint_kv_fp8(self) -> bool:
        quantization = self.architecture.quantization
        return bool(quantization and quantization.kv_fp8) or self.has_compressed_attention

    @cached_property
    def has_compressed_attention(self) -> bool:
        return any(layer.compression for layer in self.layers)

    @cached_property
    def has_latent_attention(self) -> bool:
        return any(layer.kind == "latent" for layer in self.layers)

    @cached_property
    def has_recurrent_layers(self) -> bool:
        return any(layer.has_state for layer in self.layers)

    @cached_property
    def main_format(self) -> Format:
        sizes: dict[Format, int] = {}
        for matrix in self.matrices():
            if matrix.format != PLAIN:
                sizes[matrix.format] = sizes.get(matrix.format, 0) + matrix.parameters
        return max(sizes, key=sizes.__getitem__, default=PLAIN)

    @cached_property
    def parameters(self) -> int:
        """Without the layers that only speculation loads."""
        tied = self.vocab_size * self.hidden_size * self.architecture.tied_embeddings
        return sum(matrix.parameters for matrix in self.matrices()) - tied

    def matrices(self) -> Iterator[Matrix]:
        yield from self.outer_matrices
        for layer in self.layers:
            yield from layer.matrices
