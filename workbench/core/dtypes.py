"""One row for each dtype that a cache can have. Source: vLLM's config/cache.py."""

from dataclasses import dataclass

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

    @property
    def short(self) -> str:
        return self.short_name or self.name


_TRITON = "TRITON_ATTN"
_ROWS = (
    KvDtype("bfloat16", 2, short_name="bf16", plain=True),
    KvDtype("float16", 2, short_name="fp16", aliases=("half",), plain=True),
    KvDtype("float32", 4, short_name="fp32", aliases=("float",), plain=True),
    KvDtype("fp8", 1, rounding="e4m3", aliases=("fp8_e4m3", "float8_e4m3fn")),
    KvDtype("fp8_e5m2", 1, rounding="e5m2", aliases=("float8_e5m2",)),
    KvDtype("fp8_inc", 1),
    KvDtype("fp8_per_token_head", 1, 4, since=Version(0, 20), backend=_TRITON),
    KvDtype(
        "int8_per_token_head",
        1,
        4,
        since=Version(0, 20),
        backend=_TRITON,
        rounding="int8",
        short_name="int8",
    ),
    KvDtype("int4_per_token_head", 0.5, 4, since=Version(0, 32), backend=_TRITON),
    KvDtype("nvfp4", 0.5625, since=Version(0, 20)),
    KvDtype("nvfp4_4over6", 0.5625, since=Version(0, 32)),
    KvDtype("fp8_ds_mla", 1, latent_row_bytes=656),
    KvDtype("nvfp4_ds_mla", 0.5625, latent_row_bytes=352, since=Version(0, 32)),
)
KV_DTYPES = {row.name: row for row in _ROWS}
# vLLM's name for each dtype that a model computes in, by its spelling in a variant.
PLAIN_DTYPES = {row.short: row.name for row in _ROWS if row.plain}
_SPELLINGS = {word: row for row in _ROWS for word in (row.name, row.short, *row.aliases)}


def find_dtype(word: str | None) -> KvDtype | None:
    """By vLLM's, torch's or a variant's spelling."""
    return _SPELLINGS.get((word or "").removeprefix("torch."))


def short_dtype(word: str) -> str:
    """As a variant spells it. An unknown word stays as it is."""
    return row.short if (row := find_dtype(word)) else word.removeprefix("torch.")


def is_plain(word: str | None) -> bool:
    """Whether a cache is left unquantized. `auto` is, unless a checkpoint says otherwise."""
    row = find_dtype(word)
    return row.plain if row else word in (None, "auto")


def plain_bytes(word: str) -> int:
    """The size of one value in a dtype that a model computes in."""
    return int(_SPELLINGS[word].value_bytes)
