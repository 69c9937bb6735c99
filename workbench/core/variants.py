"""A variant is one precision setting, written `WEIGHTS/KV` with options after commas."""

import math
from dataclasses import dataclass, field
from typing import Any

from workbench.core.errors import InputError

DEFAULT_VARIANTS = ("bf16/bf16", "bf16/fp8")
FOUR_PAIRS = ("bf16/bf16", "bf16/fp8", "fp8/bf16", "fp8/fp8")
# vLLM's flags that a variant decides.
SET_BY_VARIANTS = (
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "kv_cache_dtype_skip_layers",
    "calculate_kv_scales",
)

PLAIN_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
WEIGHTS_DTYPES = (*PLAIN_DTYPES, "fp8")
KV_DTYPES = (*PLAIN_DTYPES, "fp8", "fp8_e5m2", "int8")
_ALIASES = {long: short for short, long in PLAIN_DTYPES.items()} | {
    "fp8_e4m3": "fp8",
    "int8_per_token_head": "int8",
}
_CHOICES = {
    "granularity": ("tensor", "head"),
    "query": ("fp8",),
    "only": ("keys", "values"),
    "rounding": ("nearest", "truncate"),
}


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
    name: str = field(default="", compare=False)
    # How a value enters an FP8 cache. vLLM's CPU kernel truncates toward zero.
    rounding: str = "nearest"

    @property
    def kv_quantized(self) -> bool:
        return self.kv not in PLAIN_DTYPES

    @property
    def calibrated(self) -> bool:
        return self.scales in ("random", "dataset")

    @property
    def model_dtype(self) -> str:
        """The dtype of activations and of whatever stays unquantized."""
        if self.weights in PLAIN_DTYPES:
            return self.weights
        return self.kv if self.kv in PLAIN_DTYPES else "bf16"

    @property
    def skip_words(self) -> list[str]:
        """The skipped layers as `--kv-cache-dtype-skip-layers` takes them."""
        return sorted(map(str, self.skip), key=lambda word: (len(word), word))

    @property
    def scale_source(self) -> str | None:
        """Where the scales come from, unless a checkpoint brings its own."""
        if not self.kv_quantized:
            return None
        if self.kv == "int8":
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


def precision_pairs(plain: str, checkpoint_quantization: str | None) -> list[str]:
    """The weights × cache pairs, baseline first: four, or two for a quantized checkpoint."""
    weights = {None: [plain, "fp8"], "fp8": ["fp8"]}.get(checkpoint_quantization, [plain])
    return [f"{each}/{kv}" for each in weights for kv in (plain, "fp8")]


def short_dtype(name: str) -> str:
    """A dtype as variants spell it, from vLLM's or torch's spelling."""
    name = name.removeprefix("torch.")
    return _ALIASES.get(name, name)


def parse_variant(text: str) -> Variant:
    """Read a variant such as `bf16/fp8,scales=dataset,skip=0+1`."""
    name = "".join(text.lower().split())
    pair, *options = name.split(",")
    weights, _, kv = pair.partition("/")
    try:
        if not kv:
            raise InputError("write it as WEIGHTS/KV, such as bf16/fp8")
        settings = dict(map(_option, options))
        if len(settings) < len(options):
            raise InputError("an option is given twice")
        variant = Variant(
            _one_of(short_dtype(weights), WEIGHTS_DTYPES, "the weights dtype"),
            _one_of(short_dtype(kv), KV_DTYPES, "the KV dtype"),
            name=name,
            **settings,
        )
        _check_options(variant, has_options=bool(options))
    except InputError as problem:
        raise InputError(f"Variant {text!r}: {problem}.") from None
    return variant


def _check_options(variant: Variant, has_options: bool) -> None:
    if has_options and not variant.kv_quantized:
        raise InputError(f"options apply to an 8-bit cache, and this one is {variant.kv}")
    if variant.granularity == "head" and not variant.calibrated:
        raise InputError("granularity=head needs scales=dataset or scales=random")
    if variant.kv == "int8" and variant.scales is not None:
        raise InputError(
            "an int8 cache scales each token and head by itself, so it takes no scales"
        )
    if variant.query and variant.kv != "fp8":
        raise InputError("query=fp8 needs an fp8 cache")
    if variant.rounding == "truncate" and variant.kv not in ("fp8", "fp8_e5m2"):
        raise InputError("rounding=truncate needs an fp8 or fp8_e5m2 cache")


def _option(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    _one_of(key, ("scales", "skip", *_CHOICES), "an option")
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
