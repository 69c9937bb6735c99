"""One row for each dtype that a cache can have. Source: vLLM's config/cache.py.

tests/engines/test_against_kernels.py holds the sizes to vLLM's own cache specs. Those of the two
`_swa_fp8` dtypes were only read from the source. For TurboQuant, vLLM may choose a larger block
than a plan shows.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class KvDtype:
    name: str  # as `--kv-cache-dtype` takes it
    value_bytes: float
    # Beside each key and each value vector, where every token and head has a scale of its own.
    scale_bytes: int = 0
    # For each token and layer, where a latent cache is packed in rows of a fixed size.
    latent_row_bytes: int = 0
    # The one attention backend that reads it, if only one does. On NVIDIA cards, the backend
    # table says what is accepted.
    backend: str | None = None
    # How the torch engine emulates it: a key of `engines.torch.rounding.ROUNDINGS`.
    rounding: str | None = None
    # How vLLM or torch may also spell it.
    aliases: tuple[str, ...] = ()
    # The spelling in a variant, where it is not vLLM's.
    short_name: str | None = None
    # One of the dtypes that a model computes in.
    plain: bool = False
    # The number format of a quantized value, which decides the kernels that can read it.
    encoding: Literal["e4m3", "e5m2", "nvfp4", "integer", "packed"] | None = None
    # The maker of the only cards that run it.
    vendor: str | None = None
    # For sparse latent attention alone.
    sparse_latent: bool = False
    # A head's key and value share one slot, which is rounded up to a multiple of this.
    slot_step_bytes: int = 1
    # vLLM leaves this many layers unquantized at each end of a model that is not a hybrid.
    plain_edge_layers: int = 0
    # Where the name stands for two dtypes: that of full layers, and that of sliding ones.
    recipe: tuple[str, str] | None = None

    @property
    def short(self) -> str:
        return self.short_name or self.name

    def in_layer(self, sliding: bool) -> str:
        return self.recipe[sliding] if self.recipe else self.name

    def skipped_layers(self, layer_count: int, hybrid: bool) -> set[int]:
        """The layers that vLLM keeps in 16 bits without being asked."""
        edge = 0 if hybrid else min(self.plain_edge_layers, layer_count // 2)
        return {*range(edge), *range(layer_count - edge, layer_count)}


def _turboquant(preset: str, key_bits: int, value_bits: int) -> KvDtype:
    """Keys and values differ in size, so the row holds their mean."""
    # In float16: a norm for a rotated key, and a step and a minimum for a value.
    beside_bytes = (0 if key_bits == 8 else 2) + 4
    return KvDtype(
        f"turboquant_{preset}",
        (key_bits + value_bits) / 16,
        beside_bytes // 2,
        backend="TURBOQUANT",
        rounding=f"turboquant_k{key_bits}v{value_bits}",
        encoding="packed",
        slot_step_bytes=2,
        plain_edge_layers=2,
    )


def _octave(preset: str, value_bits: int, compact: bool = False) -> KvDtype:
    """A key takes 4 bits in rotary channels and 3 elsewhere. All are counted as rotary."""
    # Scales are float16: one for a value, and one for a compact key or for every 64 of another.
    key_bits = 3 if compact else 4 + 16 / 64
    return KvDtype(
        f"octave_{preset}",
        (key_bits + value_bits) / 16,
        2 if compact else 1,
        backend="ROCM_OCTAVE",
        encoding="packed",
        vendor="amd",
        slot_step_bytes=4 if compact else 8,
    )


def _with_fp8_windows(full: str) -> KvDtype:
    return KvDtype(
        f"{full}_swa_fp8",
        0.5625,
        encoding="nvfp4",
        backend="FLASHINFER",
        vendor="nvidia",
        recipe=(full, "fp8"),
    )


_TRITON = "TRITON_ATTN"
_ROWS = (
    KvDtype("bfloat16", 2, short_name="bf16", plain=True),
    KvDtype("float16", 2, short_name="fp16", aliases=("half",), plain=True),
    KvDtype("float32", 4, short_name="fp32", aliases=("float",), plain=True),
    KvDtype("fp8", 1, encoding="e4m3", rounding="e4m3", aliases=("fp8_e4m3", "float8_e4m3fn")),
    KvDtype("fp8_e5m2", 1, encoding="e5m2", rounding="e5m2", aliases=("float8_e5m2",)),
    KvDtype("fp8_inc", 1, encoding="e4m3", vendor="intel"),
    KvDtype(
        "fp8_per_token_head",
        1,
        4,
        encoding="e4m3",
        backend=_TRITON,
        rounding="e4m3_per_head",
    ),
    KvDtype(
        "int8_per_token_head",
        1,
        4,
        backend=_TRITON,
        encoding="integer",
        rounding="int8",
        short_name="int8",
    ),
    KvDtype(
        "int4_per_token_head",
        0.5,
        4,
        encoding="integer",
        backend=_TRITON,
        rounding="int4",
    ),
    KvDtype(
        "nvfp4",
        0.5625,
        encoding="nvfp4",
        backend="FLASHINFER",
        rounding="nvfp4",
        vendor="nvidia",
    ),
    KvDtype(
        "nvfp4_4over6",
        0.5625,
        encoding="nvfp4",
        backend="FLASHINFER",
        vendor="nvidia",
    ),
    _with_fp8_windows("nvfp4"),
    _with_fp8_windows("nvfp4_4over6"),
    KvDtype(
        "fp8_ds_mla",
        1,
        encoding="e4m3",
        latent_row_bytes=656,
        sparse_latent=True,
    ),
    KvDtype(
        "nvfp4_ds_mla",
        0.5625,
        encoding="nvfp4",
        latent_row_bytes=352,
        sparse_latent=True,
        vendor="nvidia",
    ),
    _turboquant("k8v4", 8, 4),
    _turboquant("4bit_nc", 4, 4),
    _turboquant("k3v4_nc", 3, 4),
    _turboquant("3bit_nc", 3, 3),
    KvDtype(
        "ultraquant_4bit",
        0.5 + 1 / 32,
        backend="ULTRAQUANT",
        encoding="packed",
        vendor="amd",
        plain_edge_layers=2,
    ),
    _octave("k3v4", 4),
    _octave("k3v3", 3),
    _octave("k3v3_compact", 3, compact=True),
    KvDtype(
        "mxfp4_mla",
        0.5 + 1 / 32,
        encoding="packed",
        vendor="amd",
        sparse_latent=True,
    ),
)
KV_DTYPES = {row.name: row for row in _ROWS}
# vLLM's name for each dtype that a model computes in, by its spelling in a variant.
PLAIN_DTYPES = {row.short: row.name for row in _ROWS if row.plain}


def find_dtype(word: str | None) -> KvDtype | None:
    """By vLLM's, torch's or a variant's spelling."""
    word = (word or "").removeprefix("torch.")
    spelt = (row for row in KV_DTYPES.values() if word in (row.short, *row.aliases))
    return KV_DTYPES.get(word) or next(spelt, None)


def short_dtype(word: str) -> str:
    """As a variant spells it. An unknown word stays as it is."""
    return row.short if (row := find_dtype(word)) else word.removeprefix("torch.")


def is_plain(word: str | None) -> bool:
    """Whether a cache is left unquantized. `auto` is, unless a checkpoint says otherwise."""
    row = find_dtype(word)
    return row.plain if row else word in (None, "auto")


def is_fp8(word: str | None) -> bool:
    row = find_dtype(word)
    return row is not None and row.encoding in ("e4m3", "e5m2")


def plain_bytes(word: str) -> int:
    """The size of one value in a dtype that a model computes in."""
    return int(KV_DTYPES[PLAIN_DTYPES.get(word, word)].value_bytes)
