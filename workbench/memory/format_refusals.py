"""Weights formats that vLLM refuses. Source: its config/model.py and config/vllm.py."""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.settings import resolve_dtype

# What `--quantization` may say for a checkpoint's method. Other methods overrule the flag.
_NAMES = {
    "fp8": ("fp8", "deepseek_v4_fp8", "humming"),
    "awq": ("awq", "awq_marlin", "auto_awq", "marlin", "moe_wna16", "humming"),
    "gptq": ("gptq", "gptq_marlin", "auto_gptq", "marlin", "moe_wna16", "humming"),
    "compressed-tensors": ("compressed-tensors", "humming"),
}
_FIRST_RELEASE = {
    "fp8_per_block": releases.NAMED_FP8_RECIPES,
    "fp8_per_channel": releases.FP8_PER_CHANNEL,
}
_ONLY_16_BIT = ("fp8", "awq", "gptq", "modelopt")


def format_refusals(
    model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> Iterator[Note]:
    stored = model.architecture.quantization
    method = stored.method if stored else "fp8" if flags.online_fp8 else flags.quantization
    asked = flags.quantization_in(version)
    if stored and asked and asked not in _NAMES.get(stored.method, (asked,)):
        yield notes.stop(
            "other_format",
            "This checkpoint is stored as {stored}, and vLLM refuses --quantization {asked} for "
            "it. Drop the flag: vLLM reads the format from the checkpoint.",
            stored=stored.method,
            asked=asked,
        )
    elif asked and version < _FIRST_RELEASE.get(asked, version):
        yield notes.stop(
            "unknown_recipe",
            "vLLM {version} has no --quantization {asked}. Use fp8.",
            version=version,
            asked=asked,
        )
    if method in _ONLY_16_BIT and resolve_dtype(model, gpu, flags) == "float32":
        yield notes.stop(
            "float32_weights",
            "vLLM runs {method} weights in 16 bits only, and not in float32.",
            method=method,
        )
    if method and gpu and gpu.vendor == "nvidia" and gpu.compute_capability:
        least = _least_capability(method, version)
        if gpu.compute_capability < least:
            yield notes.stop(
                "old_card",
                "The {gpu} is too old for {method} weights: vLLM {version} needs a compute "
                "capability of {least} or more.",
                method=method,
                version=version,
                gpu=gpu.name,
                least=least,
            )


def _least_capability(method: str, version: Version) -> float:
    if method == "fp8" or method.startswith("modelopt"):
        return 7.5 if version >= releases.FP8_ON_TURING else 8.0
    return 7.5 if method == "awq" else 0
