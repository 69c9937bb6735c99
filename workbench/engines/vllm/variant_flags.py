"""The flags that give a variant on vLLM, and the variants that no flags give."""

import argparse
from dataclasses import replace
from typing import NoReturn

from workbench.catalog import Model
from workbench.core import releases
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags, add_flag_arguments, for_variant, option
from workbench.core.releases import Version
from workbench.core.variants import CHECKPOINT_WEIGHTS, Variant
from workbench.engines.spec import EngineSpec


def precision_flags(
    spec: EngineSpec, variant: Variant, release: Version, model: Model | None
) -> VllmFlags:
    """Raises InputError, with the way forward, for a variant that this vLLM cannot run."""
    checkpoint = model.checkpoint_quantization if model else None
    if model:
        variant = replace(variant.on_checkpoint(checkpoint), name=variant.name)
    flags = for_variant(spec.flags, variant, release, checkpoint)
    flags = replace(flags, attention_backend=variant.backend or flags.attention_backend)
    if model and variant.weights in CHECKPOINT_WEIGHTS and variant.weights != checkpoint:
        raise InputError(
            f"Variant {variant.name}: the weights of {spec.model} are {checkpoint or '16-bit'}. "
            f"vLLM cannot convert them to {variant.weights}. Name a checkpoint in that format."
        )
    obstacle = _weights_obstacle(spec.model, variant, checkpoint)
    if obstacle := obstacle or _cache_obstacle(spec.model, variant, release, model):
        raise InputError(f"Variant {variant.name}: {obstacle}")
    if unknown := flags.unknown_to(release):
        raise InputError(f"vLLM {release} has no {option(unknown[0])}.")
    if model:
        windowed = any(layer.kind == "sliding" for layer in model.layers)
        variant.check_skip(len(model.layers), has_windows=windowed)
    return flags


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def with_extra_flags(spec: EngineSpec) -> EngineSpec:
    """Moves the extra arguments that the planner understands into the flags, where they count."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_flag_arguments(parser)
    # vLLM reads `--a_b=c` as `--a-b=c`.
    parts = (word.partition("=") for word in spec.extra_args)
    words = [
        (name.replace("_", "-") if name.startswith("--") and "." not in name else name)
        + sign
        + rest
        for name, sign, rest in parts
    ]
    try:
        found, rest = parser.parse_known_args(words)
        flags = replace(spec.flags, **VllmFlags.from_mapping(vars(found)).given())
    except InputError:
        return spec  # vLLM knows more spellings than we do, so it is the judge.
    return spec.model_copy(update={"flags": flags, "extra_args": rest})


def _weights_obstacle(name: str, variant: Variant, checkpoint: str | None) -> str | None:
    if checkpoint == "fp8" and variant.weights != "fp8":
        return (
            f"{name} is an FP8 checkpoint, so its baseline is fp8/bf16. "
            "Compare fp8/bf16 with fp8/fp8."
        )
    if checkpoint not in (None, "fp8") and variant.weights == "fp8":
        return f"this checkpoint's weights are {checkpoint} already. Vary the cache alone."
    if not variant.kv_quantized and variant.kv != variant.model_dtype:
        return "vLLM keeps a 16-bit or 32-bit cache in the model's own dtype."
    return None


def _cache_obstacle(
    name: str, variant: Variant, release: Version, model: Model | None
) -> str | None:
    calibrate = f"run a checkpoint made by `kv-workbench calibrate {name} FOLDER`"
    has_scales = model is not None and model.checkpoint_kv_fp8
    if variant.only or variant.query:
        return (
            "vLLM has no switch for this: it rounds keys and values alike, and the backend "
            "decides about the query. Use the torch engine."
        )
    if variant.rounding == "truncate":
        return "vLLM has no switch for rounding=truncate: its kernel decides. Use the torch engine."
    if variant.scales == "dataset" and not has_scales:
        return f"vLLM reads data-set scales from the checkpoint, so {calibrate}."
    if variant.scales == "random":
        if release >= releases.NO_WARMUP_SCALES or variant.granularity == "head":
            return f"vLLM {release} cannot take these scales from a warm-up; {calibrate}."
        if model and model.has_recurrent_layers:
            return f"warm-up scales silently corrupt models with recurrent layers; {calibrate}."
    if isinstance(variant.scales, float) and (variant.scales != 1 or has_scales):
        return f"vLLM has no flag for a fixed scale. Use the torch engine, or {calibrate}."
    return None
