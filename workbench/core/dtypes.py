"""One row for each dtype that a cache can have. Source: vLLM's config/cache.py."""

from dataclasses import dataclass
from typing import Literal

from workbench.core.releases import OLDEST, Version


@dataclass(frozen=True)
class KvDtype:
    name: str  # as `--kv-cache-dtype` takes it
    value_bytes: float
    # Beside each key and each value vector, where every token and head has a scale of its own.
    scale_bytes: int = 0
    # For each token and layer, where a latent cache is packed in rows of a fixed size.
    latent_row_bytes: int = 0
    # The first release that was seen to have it.
    since: Version = OLDEST
    # The one attention backend that reads it, if only one does.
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
    encoding: Literal["e4m3", "e5m2", "nvfp4", "integer"] | None = None
    # Only the kernels for compute capability 10 write it.
    blackwell_only: bool = False

    @property
    def short(self) -> str:
        return self.short_name or self.name


_TRITON = "TRITON_ATTN"
_ROWS = (
    KvDtype("bfloat16", 2, short_name="bf16", plain=True),
    KvDtype("float16", 2, short_name="fp16", aliases=("half",), plain=True),
    KvDtype("float32", 4, short_name="fp32", aliases=("float",), plain=True),
    KvDtype("fp8", 1, encoding="e4m3", rounding="e4m3", aliases=("fp8_e4m3", "float8_e4m3fn")),
    KvDtype("fp8_e5m2", 1, encoding="e5m2", rounding="e5m2", aliases=("float8_e5m2",)),
    KvDtype("fp8_inc", 1, encoding="e4m3"),
    KvDtype("fp8_per_token_head", 1, 4, encoding="e4m3", since=Version(0, 20), backend=_TRITON),
    KvDtype(
        "int8_per_token_head",
        1,
        4,
        since=Version(0, 20),
        backend=_TRITON,
        encoding="integer",
        rounding="int8",
        short_name="int8",
    ),
    KvDtype(
        "int4_per_token_head", 0.5, 4, encoding="integer", since=Version(0, 32), backend=_TRITON
    ),
    KvDtype("nvfp4", 0.5625, encoding="nvfp4", since=Version(0, 20)),
    KvDtype("nvfp4_4over6", 0.5625, blackwell_only=True, encoding="nvfp4", since=Version(0, 32)),
    KvDtype("fp8_ds_mla", 1, encoding="e4m3", latent_row_bytes=656),
    KvDtype("nvfp4_ds_mla", 0.5625, encoding="nvfp4", latent_row_bytes=352, since=Version(0, 32)),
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
