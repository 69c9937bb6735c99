"""What this machine and this engine can run, judged from a model's config alone."""

import os
import sys
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from workbench import catalog
from workbench.core import remedies
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.errors import InputError
from workbench.core.variants import CHECKPOINT_WEIGHTS, Variant
from workbench.engines.hub import load_errors
from workbench.engines.torch import experts, recurrent
from workbench.engines.torch.checkpoint import Fp8Scheme, format_name, fp8_scheme
from workbench.engines.torch.matrix import holds_float16
from workbench.engines.torch.rounding import obstacle

ARITHMETIC_VARIABLE = "KV_WORKBENCH_ARITHMETIC"
_GIB = 2**30
# A batch's cache, activations and a few rows of logits.
_WORKING_BYTES = _GIB
_USE_VLLM = "Use the vllm engine for it."


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, PLAIN_DTYPES[name])
    return dtype


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fallback_warning(device: torch.device) -> str | None:
    """Why the engine is on the CPU of a machine that has a GPU."""
    if device.type != "cpu":
        return None
    if fault := catalog.driver_fault():
        why = f"the NVIDIA driver does not answer ({fault}). {remedies.NO_GPU}"
    elif not (gpus := catalog.detect_gpus()):
        return None
    elif torch.version.cuda is None:
        why = f"this torch cannot use the {gpus[0].name}. {remedies.CPU_TORCH}"
    else:
        why = f"CUDA {torch.version.cuda} did not start on the {gpus[0].name}. {remedies.DRIVER}"
    return f"The torch engine runs on the CPU, which is far slower, because {why}"


def arithmetic_dtype(model_dtype: str, device: torch.device) -> torch.dtype:
    """The model's own dtype where the device computes in it natively, else float32."""
    chosen = os.environ.get(ARITHMETIC_VARIABLE, "auto")
    if chosen not in ("auto", "float32", "model"):
        raise InputError(f"{ARITHMETIC_VARIABLE} must be auto, float32 or model, not {chosen!r}.")
    if device.type == "cuda":
        native = model_dtype == "fp16" or torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = model_dtype == "bf16" and torch.cpu._is_avx512_bf16_supported()
    use_model_dtype = native if chosen == "auto" else chosen == "model"
    return torch_dtype(model_dtype) if use_model_dtype else torch.float32


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return int(torch.cuda.mem_get_info()[0] + cached)
    return int(psutil.virtual_memory().available)


def _auto_class(config: Any) -> Any:
    """Some multimodal models have no class for their text side alone."""
    kind = type(config)
    whole = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and kind not in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForImageTextToText if whole else AutoModelForCausalLM


class Blueprint:
    """A model without its weights. Building one refuses what the engine cannot emulate."""

    def __init__(self, name: str, folder: Path, remote_code: bool) -> None:
        self.name = name
        self.remote_code = remote_code
        with load_errors(name):
            self.config: Any = AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
        self.text_config = self.config.get_text_config()
        self._stored_dtype = self.config.dtype
        self.fp8, self.has_kv_scales = self._take_quantization()
        self._check_cache()
        self.auto_class = _auto_class(self.config)
        with load_errors(name), torch.device("meta"):
            model = self.auto_class.from_config(self.config, trust_remote_code=remote_code)
        self.model_class, self.model_config = type(model), model.config
        decoder = model.get_decoder()
        delta_nets = sum(map(recurrent.is_delta_net, decoder.modules()))
        # Qwen's hybrids use the interface without declaring it.
        if not model.is_backend_compatible() and not delta_nets:
            raise self.refusal("its attention does not go through transformers' interface")
        if delta_nets + len(self.attention_layers) != self.layer_count:
            raise self.refusal("its linear_attention layers are not Qwen's gated DeltaNet")
        text_side = {*decoder.parameters(), *model.get_output_embeddings().parameters()}
        self.parameter_count: int = sum(weight.numel() for weight in text_side)
        self._can_round_experts = experts.can_round(decoder)
        self._dense = self._can_round_experts and not any(
            map(experts.is_experts, decoder.modules())
        )

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"The torch engine cannot intercept the cache of {self.name}: {cause}. {_USE_VLLM}"
        )

    @property
    def layer_count(self) -> int:
        return int(self.text_config.num_hidden_layers)

    @property
    def attention_layers(self) -> list[int]:
        """Those that cache keys and values."""
        kinds = getattr(self.text_config, "layer_types", None)
        return [i for i in range(self.layer_count) if not kinds or kinds[i] != "linear_attention"]

    @property
    def head_dim(self) -> int:
        config = self.text_config
        named = getattr(config, "head_dim", None)
        return int(named or config.hidden_size // config.num_attention_heads)

    @property
    def sliding_layers(self) -> set[int]:
        kinds = getattr(self.text_config, "layer_types", None)
        if kinds:
            return {index for index, kind in enumerate(kinds) if kind == "sliding_attention"}
        windowed = getattr(self.text_config, "sliding_window", None)
        return set(range(self.layer_count)) if windowed else set()

    @property
    def max_len_tokens(self) -> int | None:
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            # Past this, transformers changes its rotary factors mid-sequence and vLLM does not.
            return int(rope["original_max_position_embeddings"])
        return getattr(self.text_config, "max_position_embeddings", None)

    def skipped_layers(self, variant: Variant) -> set[int]:
        windowed = self.sliding_layers if "sliding_window" in variant.skip else set()
        hybrid = len(self.attention_layers) < self.layer_count
        by_vllm = variant.kv_dtype.skipped_layers(self.layer_count, hybrid)
        return windowed | by_vllm | {layer for layer in variant.skip if isinstance(layer, int)}

    def weights_of(self, variant: Variant) -> str:
        return variant.on_checkpoint("fp8" if self.fp8 else None).weights

    def converts(self, variant: Variant) -> bool:
        """Whether the variant rounds 16-bit weights to FP8."""
        return variant.weights == "fp8" and not self.fp8

    def check_variant(self, variant: Variant) -> None:
        variant.check_skip(self.layer_count, has_windows=bool(self.sliding_layers))
        weights = self.weights_of(variant)
        if cause := obstacle(variant, self.head_dim):
            raise InputError(f"Variant {variant.name}: {cause}. {_USE_VLLM}")
        if self.fp8 and weights != "fp8":
            raise InputError(
                f"Variant {variant.name}: {self.name} has FP8 weights, and no {weights} ones. "
                f"Write fp8/{variant.kv}, or name another checkpoint with model=."
            )
        if weights in CHECKPOINT_WEIGHTS:
            raise InputError(
                f"Variant {variant.name}: {self.name} has 16-bit weights, which the torch engine "
                f"cannot round to {variant.weights}."
            )
        if weights == "fp8" and not self._can_round_experts:
            raise InputError(
                f"Variant {variant.name}: the torch engine cannot round this model's kind of "
                f"experts. {_USE_VLLM}"
            )

    def fits(self, variants: list[Variant], device: torch.device) -> bool:
        return self._needed_bytes(variants, device) <= free_bytes(device)

    def check_fits(self, variants: list[Variant], device: torch.device) -> None:
        needed = self._needed_bytes(variants, device)
        if needed > (free := free_bytes(device)):
            raise InputError(
                f"{self.name} will not fit: its {self.parameter_count / 1e9:.1f} billion "
                f"parameters need about {needed / _GIB:.0f} GiB in the torch engine, and "
                f"{free / _GIB:.0f} GiB of {device.type.upper()} memory is free. "
                f"{fallback_warning(device) or 'Choose a smaller model, or use vLLM.'}"
            )

    def _needed_bytes(self, variants: list[Variant], device: torch.device) -> int:
        stored = max(torch_dtype(variant.model_dtype).itemsize for variant in variants)
        working = max(arithmetic_dtype(v.model_dtype, device).itemsize for v in variants)
        if self.fp8:
            bytes_each = 1 + (max(working, stored) if device.type == "cpu" else 0)
            # Embeddings and the output head are not FP8.
            tables = 2 * self.text_config.vocab_size * self.text_config.hidden_size
            return int(self.parameter_count * bytes_each + tables * working + _WORKING_BYTES)
        if device.type == "cpu" and self._dense:
            # A chat holds 16-bit and FP8 weights at once. The check of the attention packs 16-bit.
            kinds = 2 if any(variant.weights == "fp8" for variant in variants) else 1
            packed = stored if holds_float16() else working
            as_stored = all(torch_dtype(v.model_dtype) == self._stored_dtype for v in variants)
            bytes_each = kinds * packed + (0 if as_stored and sys.platform == "linux" else stored)
            # While it loads, the output head is also held in the arithmetic's dtype.
            head = self.text_config.vocab_size * self.text_config.hidden_size
            return int(self.parameter_count * bytes_each + head * working + _WORKING_BYTES)
        bytes_each = stored + (working if working > stored or device.type == "cpu" else 0)
        if any(variant.weights == "fp8" for variant in variants):
            bytes_each += 1 if device.type == "cuda" else working
        return self.parameter_count * bytes_each + _WORKING_BYTES

    def _take_quantization(self) -> tuple[Fp8Scheme | None, bool]:
        """Remove the scheme, which the engine applies itself. Also say if it has KV scales."""
        found = [vars(c).pop("quantization_config", None) for c in (self.config, self.text_config)]
        if not (scheme := found[0] or found[1]):
            return None, False
        fp8, has_kv_scales = fp8_scheme(scheme), bool(scheme.get("kv_cache_scheme"))
        groups = (scheme.get("config_groups") or {}).values()
        if not fp8 and (not has_kv_scales or any(group.get("weights") for group in groups)):
            raise InputError(
                f"{self.name} has quantized weights ({format_name(scheme)}), and the torch engine "
                f"reads only 16-bit and FP8 ones. {_USE_VLLM} To look inside its cache, use the "
                "checkpoint that it was made from."
            )
        return fp8, has_kv_scales

    def _check_cache(self) -> None:
        config = self.text_config
        kinds = set(getattr(config, "layer_types", None) or [])
        if other := kinds - {"full_attention", "sliding_attention", "linear_attention"}:
            raise self.refusal(f"it has {', '.join(sorted(other))} layers")
        signs = {
            "is_encoder_decoder": "it has an encoder",
            "kv_lora_rank": "it uses latent attention",
            "num_kv_shared_layers": "its layers share keys and values",
            "cross_attention_layers": "its layers attend to images",
            "conv_kernel": "it has recurrent layers",
            "mamba_d_conv": "it has recurrent layers",
        }
        for field, cause in signs.items():
            if getattr(config, field, None):
                raise self.refusal(cause)
