"""From a set-up to its variants, and back. Every page and command takes its pairs from here."""

from dataclasses import replace

from workbench.core.dtypes import short_dtype
from workbench.core.flags import for_variant
from workbench.core.variants import Variant, parse_variant, precision_pairs
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup
from workbench.memory.weights import converted_format, reweighed


def variant_of(setup: Setup) -> Variant:
    """The precision that vLLM would run with these very flags."""
    settings = resolve(setup)
    plain = short_dtype(settings.dtype)
    weights = _fixed_weights(setup) or ("fp8" if setup.flags.online_fp8 else plain)
    variant = replace(parse_variant(f"{weights}/{settings.kv_dtype}"), plain=plain)
    skipped = setup.flags.kv_cache_dtype_skip_layers if variant.kv_quantized else None
    skip = frozenset(int(word) if word.isdigit() else word for word in skipped or ())
    return variant.changed(skip=skip)


def baseline_of(setup: Setup) -> Variant:
    """The same checkpoint and dtype, with nothing quantized that need not be."""
    return precision_pairs(short_dtype(resolve(setup).dtype), _fixed_weights(setup))[0]


def to_compare(setup: Setup) -> list[Variant]:
    """The baseline, then the planned precision, or an FP8 cache where that is the baseline."""
    baseline, planned = baseline_of(setup), variant_of(setup)
    return [baseline, baseline.changed(kv="fp8") if planned == baseline else planned]


def pairs_of(setup: Setup, skip_windows: bool = False) -> list[Variant]:
    """The weights × cache pairs that this checkpoint allows on this card, baseline first.

    `skip_windows` adds an FP8 cache that leaves sliding-window layers alone, where there are any.
    """
    as_run = setup.flags.dtype not in (None, "auto") or not setup.gpu.has_bf16
    plain = short_dtype(resolve(setup).dtype) if as_run else "bf16"
    pairs = precision_pairs(plain, _fixed_weights(setup))
    if skip_windows and {"sliding", "full"} <= {layer.kind for layer in setup.model.layers}:
        pairs.insert(2, pairs[1].changed(skip=frozenset(["sliding_window"])))
    return pairs


def setup_for(setup: Setup, variant: Variant) -> Setup:
    """The set-up under another precision. Weights that the user entered change along with it."""
    fixed = _fixed_weights(setup)
    flags = for_variant(setup.flags, variant, setup.version, fixed)
    if fixed:
        flags = replace(flags, quantization=setup.flags.quantization)
    return reweighed(setup, replace(setup, flags=flags))


def _fixed_weights(setup: Setup) -> str | None:
    """The format of weights that come quantized, by the config or by a flag such as awq."""
    if setup.model.checkpoint_quantization or setup.flags.online_fp8:
        return setup.model.checkpoint_quantization
    converted = converted_format(setup)
    return converted.name if converted else setup.flags.quantization and "auto"
