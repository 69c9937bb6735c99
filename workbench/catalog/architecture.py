"""A model's architecture in the workbench's own terms, whichever family's config it came from."""

from dataclasses import dataclass, field

from workbench.catalog.quantization import Quantization
from workbench.core.notes import Note

# One letter a layer in `Architecture.mixers`.
FULL, SLIDING, CHUNKED, LATENT = "F", "S", "C", "L"
DELTA_NET, KIMI_DELTA, MAMBA2, MAMBA1, CONVOLUTION = "G", "K", "M", "m", "V"
MAMBA2_BESIDE_FULL = "P"
INDEXED = "I"  # full attention that picks what to read with a second cache of 16-bit keys
# DeepSeek-V4 keeps a window, and in most layers one entry for every 4 or 128 older tokens.
COMPRESSION = {"w": 1, "c": 4, "h": 128}
# One letter a layer in `Architecture.feed_forwards`.
DENSE, EXPERTS, DENSE_AND_EXPERTS = "D", "E", "B"
NOTHING = "-"


@dataclass(frozen=True)
class Attention:
    heads: int = 0
    kv_heads: int = 0
    head_dim: int = 0
    window: int = 0  # of sliding or chunked layers
    full_kv_heads: int = 0  # where full layers differ from sliding ones
    full_head_dim: int = 0
    full_keys_are_values: bool = False  # saves a matrix, but both are still cached
    output_gate: bool = False
    shared_layers: int = 0  # this many last layers read an earlier layer's cache
    value_dim: int = 0  # where values are narrower than keys
    sliding_heads: int = 0  # where sliding layers have more query heads
    index_dim: int = 0
    index_heads: int = 0
    block_size: int = 0  # where the kernels take only one


@dataclass(frozen=True)
class Latent:
    kv_rank: int = 0
    query_rank: int = 0
    rope_dim: int = 0
    plain_dim: int = 0
    value_dim: int = 0
    index_dim: int = 0  # sparse attention keeps a second cache of index keys
    index_heads: int = 0
    index_topk: int = 0
    indexed: str = "y"  # a pattern of y and n: the layers that have their own index
    output_rank: int = 0  # of each group's output projection
    output_groups: int = 0


@dataclass(frozen=True)
class State:
    """Linear-attention and Mamba layers. A delta net's key heads are its groups."""

    heads: int = 0
    head_dim: int = 0
    groups: int = 0
    dim: int = 0
    kernel: int = 0
    dtype: str | None = None
    chunk: int = 0  # tokens that a Mamba 2 layer scans at once
    full_gate: bool = False  # Kimi's output gate, where it is not of low rank


@dataclass(frozen=True)
class Experts:
    count: int = 0
    active: int = 0
    size: int = 0
    shared_size: int = 0
    latent_size: int = 0  # where experts work in a narrower space than the model


@dataclass(frozen=True)
class Tower:
    """A vision or audio encoder."""

    layers: int
    hidden_size: int
    mlp_size: int
    gated_mlp: bool = False
    projector_parameters: int = 0
    largest_item_tokens: int = 0
    patches_per_token: int = 1


@dataclass(frozen=True)
class Architecture:
    """Patterns repeat until they cover `num_layers`."""

    family: str
    num_layers: int
    hidden_size: int
    vocab_size: int
    max_model_len: int
    length_is_limit: bool = True  # false where the config names none, and vLLM takes any
    dtype: str = "bfloat16"
    tied_embeddings: bool = False
    other_embedding_parameters: int = 0  # learned positions, per-layer embeddings
    mixers: str = FULL
    feed_forwards: str = DENSE
    mlp_size: int = 0
    mlp_sizes: tuple[int, ...] = ()  # where each layer has its own
    gated_mlp: bool = True
    double_mlp_in_shared_layers: bool = False
    mtp_layers: int = 0
    attention: Attention = field(default_factory=Attention)
    latent: Latent = field(default_factory=Latent)
    state: State = field(default_factory=State)
    experts: Experts = field(default_factory=Experts)
    towers: tuple[Tower, ...] = ()
    quantization: Quantization | None = None
    notes: tuple[Note, ...] = ()  # whatever was assumed, for the user to see


def letter_at(pattern: str, index: int) -> str:
    return pattern[index % len(pattern)]
