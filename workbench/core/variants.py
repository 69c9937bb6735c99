"""A variant is one precision setting, written `WEIGHTS/KV` with options after commas."""

import math
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.core.arm_options import ARM_OPTIONS, without_url
from workbench.core.dtypes import KV_DTYPES, PLAIN_DTYPES, KvDtype, find_dtype, short_dtype
from workbench.core.errors import InputError

# vLLM's flags that a variant decides.
SET_BY_VARIANTS = (
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "kv_cache_dtype_skip_layers",
    "calculate_kv_scales",
)

# These name a checkpoint's own weights, which no flag converts to. `auto` is whichever it has.
CHECKPOINT_WEIGHTS = ("auto", "int8", "int4", "mxfp4", "nvfp4")
WEIGHTS_DTYPES = (*PLAIN_DTYPES, "fp8", *CHECKPOINT_WEIGHTS)
_CHOICES = {
    "granularity": ("tensor", "head"),
    "query": ("fp8",),
    "only": ("keys", "values"),
    "rounding": ("nearest", "truncate"),
}
_OPTIONS = ("scales", "skip", *_CHOICES, *ARM_OPTIONS)


@dataclass(frozen=True)
class Variant:
    weights: str
    kv: str
    # None takes the checkpoint's scales, or 1.0 without any. Else a number, "random" or "dataset".
    scales: float | str | None = None
    granularity: str = "tensor"
    # Layer indices, and "sliding_window", that keep an unquantized cache.
    skip: frozenset[int | str] = frozenset()
    query: str | None = None
    only: str | None = None
    # As it was typed. Without one, it is written from the other fields.
    name: str = field(default="", compare=False)
    # How a value enters an FP8 cache. vLLM's CPU kernel truncates toward zero.
    rounding: str = "nearest"

    # What it computes in where neither half says, as in fp8/fp8: its baseline's 16 bits.
    plain: str = field(default="bf16", compare=False)

    # Its own checkpoint and attention backend, in place of the experiment's.
    model: str | None = None
    backend: str | None = None
    # More arguments for `vllm serve`, for this variant alone, as one line for a shell.
    args: str | None = None
    # The running server that has it, and what tables and charts call it.
    url: str | None = field(default=None, compare=False)
    label: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not self.name:
            object.__setattr__(self, "name", self._written())

    def __str__(self) -> str:
        return self.name

    def changed(self, **changes: Any) -> "Variant":
        """With other fields, and the name that goes with them. Its label no longer holds."""
        changes.setdefault("label", None)
        return replace(self, name="", **changes)

    @property
    def name_without_url(self) -> str:
        return ",".join(part for part in _parts(self.name) if _key(part) != "url")

    def with_model(self, model: str) -> "Variant":
        """With its checkpoint spelt another way, and the rest of its name as it was typed."""
        parts = (f"model={model}" if p.startswith("model=") else p for p in _parts(self.name))
        return replace(self, model=model, name=",".join(parts))

    @property
    def short_name(self) -> str:
        """Its name without the checkpoint, the server and the label."""
        parts = _parts(self.name)
        return ",".join(p for p in parts if not p.startswith(("model=", "url=", "label=")))

    @property
    def arg_words(self) -> list[str]:
        return shlex.split(self.args or "")

    def on_checkpoint(self, checkpoint_quantization: str | None) -> "Variant":
        """Named by the weights that vLLM serves: a checkpoint's own, if they are quantized."""
        kept = checkpoint_quantization not in (None, "fp8") and self.weights in PLAIN_DTYPES
        if self.weights != "auto" and not kept:
            return self
        weights = checkpoint_quantization or self.model_dtype
        return self.changed(weights=weights, plain=self.model_dtype)

    def _written(self) -> str:
        options = {
            "scales": f"{self.scales:g}" if isinstance(self.scales, float) else self.scales,
            "granularity": self.granularity != "tensor" and self.granularity,
            "query": self.query,
            "only": self.only,
            "rounding": self.rounding != "nearest" and self.rounding,
            "skip": "+".join(self.skip_words),
            **{key: getattr(self, key) for key in ARM_OPTIONS},
        }
        given = (f"{key}={value}" for key, value in options.items() if value)
        return ",".join([f"{self.weights}/{self.kv}", *given])

    @property
    def kv_dtype(self) -> KvDtype:
        row = find_dtype(self.kv)
        assert row, "parse_variant takes only known dtypes"
        return row

    @property
    def kv_quantized(self) -> bool:
        return not self.kv_dtype.plain

    @property
    def calibrated(self) -> bool:
        return self.scales in ("random", "dataset")

    @property
    def model_dtype(self) -> str:
        """The dtype of activations and of whatever stays unquantized."""
        if self.weights in PLAIN_DTYPES:
            return self.weights
        return self.kv if self.kv in PLAIN_DTYPES else self.plain

    @property
    def skip_words(self) -> list[str]:
        """The skipped layers as `--kv-cache-dtype-skip-layers` takes them."""
        return sorted(map(str, self.skip), key=lambda word: (len(word), word))

    @property
    def scale_source(self) -> str | None:
        """Where the scales come from, unless a checkpoint brings its own."""
        if not self.kv_quantized:
            return None
        if self.kv_dtype.scale_bytes:
            return "dynamic, per token and head"
        if self.calibrated:
            source = "random tokens" if self.scales == "random" else "calibration set"
            return f"{source}, per {self.granularity}"
        return "none (1.0)" if self.scales in (None, 1.0) else f"fixed ({self.scales:g})"

    def check_skip(self, layer_count: int, has_windows: bool) -> None:
        """Refuse a skip that matches nothing, which vLLM would pass over in silence."""
        if any(isinstance(layer, int) and layer >= layer_count for layer in self.skip):
            raise InputError(f"Variant {self.name}: the model's layers are 0 to {layer_count - 1}.")
        if "sliding_window" in self.skip and not has_windows:
            raise InputError(f"Variant {self.name}: the model has no sliding-window layers.")


def precision_pairs(
    plain: str = "bf16", checkpoint_quantization: str | None = None
) -> list[Variant]:
    """The weights × cache pairs, baseline first: four, or two for a quantized checkpoint."""
    weights = [checkpoint_quantization] if checkpoint_quantization else [plain, "fp8"]
    return [Variant(each, kv, plain=plain) for each in weights for kv in (plain, "fp8")]


def parse_variants(names: Iterable[str]) -> list[Variant]:
    """The variants of one experiment, which share their baseline's 16-bit dtype."""
    variants = [*map(parse_variant, names)]
    plain = "fp16" if variants and variants[0].model_dtype == "fp16" else "bf16"
    return [replace(variant, plain=plain) for variant in variants]


def parse_variant(text: str) -> Variant:
    """Read a variant such as `bf16/fp8,skip=0+1` or `auto/bf16,model=Qwen/Qwen3-8B-AWQ`."""
    try:
        pair, *options = map(_tidied, _parts(text))
        weights, _, kv = pair.partition("/")
        if not kv:
            raise InputError("write it as WEIGHTS/KV, such as bf16/fp8")
        settings = dict(map(_option, options))
        if len(settings) < len(options):
            raise InputError("an option is given twice")
        variant = Variant(
            _one_of(short_dtype(weights), WEIGHTS_DTYPES, "the weights dtype"),
            _one_of(
                short_dtype(kv), tuple(row.short for row in KV_DTYPES.values()), "the KV dtype"
            ),
            name=",".join([pair, *options]),
            **settings,
        )
        _check_options(variant, has_options=bool(settings.keys() - ARM_OPTIONS.keys()))
    except InputError as problem:
        raise InputError(f"Variant {without_url(text)!r}: {problem}.") from None
    return variant


def _parts(text: str) -> list[str]:
    """A comma belongs to a label, a folder, a URL or arguments unless another option follows it."""
    parts: list[str] = []
    for piece in text.split(","):
        last = _key(parts[-1]) if len(parts) > 1 else None
        free_text = last in ("label", "model", "url") and not re.match(r"\s*\w+\s*=", piece)
        # Arguments have keys of their own, as in --limit-mm-per-prompt image=1,video=0.
        if free_text or (last == "args" and _key(piece) not in _OPTIONS):
            parts[-1] += f",{piece}"
        else:
            parts.append(piece)
    return parts


def _key(part: str) -> str:
    return part.partition("=")[0].strip().lower()


def _tidied(part: str) -> str:
    if read := ARM_OPTIONS.get(key := _key(part)):
        return f"{key}={read(part.partition('=')[2])}"
    if "://" in part:
        raise InputError("give a server as url=http://HOST:PORT, after a comma")
    return "".join(part.lower().split())


def _check_options(variant: Variant, has_options: bool) -> None:
    if has_options and not variant.kv_quantized:
        raise InputError(
            f"options apply to a quantized cache, and this one is {variant.kv}. It takes only "
            f"{', '.join(ARM_OPTIONS)}"
        )
    if variant.granularity == "head" and not variant.calibrated:
        raise InputError("granularity=head needs scales=dataset or scales=random")
    if variant.kv_dtype.scale_bytes and variant.scales is not None:
        raise InputError(
            f"an {variant.kv} cache scales each token and head by itself, so it takes no scales"
        )
    if variant.query and variant.kv != "fp8":
        raise InputError("query=fp8 needs an fp8 cache")
    if variant.rounding == "truncate" and variant.kv not in ("fp8", "fp8_e5m2"):
        raise InputError("rounding=truncate needs an fp8 or fp8_e5m2 cache")


def _option(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    _one_of(key, _OPTIONS, "an option")
    if key in ARM_OPTIONS:
        return key, value
    if key == "scales":
        return key, _scales(value)
    if key == "skip":
        return key, frozenset(map(_layer, value.split("+")))
    return key, _one_of(value, _CHOICES[key], key)


def _scales(value: str) -> float | str:
    if value in ("random", "dataset"):
        return value
    try:
        scale = 1.0 if value == "none" else float(value)
    except ValueError:
        scale = math.nan
    # Beyond this range a scale or its inverse overflows the float32 that holds it.
    if not 1e-30 <= scale <= 1e30:
        raise InputError(
            f"scales must be none, random, dataset or a positive number, not {value!r}"
        )
    return scale


def _layer(word: str) -> int | str:
    if word == "sliding_window":
        return word
    if not word.isdecimal() or len(word) > 6:
        raise InputError(f"skip takes layer indices or sliding_window joined by +, not {word!r}")
    return int(word)


def _one_of(value: str, choices: tuple[str, ...], what: str) -> str:
    if value not in choices:
        raise InputError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return value


FOUR_PAIRS = tuple(pair.name for pair in precision_pairs())
DEFAULT_VARIANTS = FOUR_PAIRS[:2]
