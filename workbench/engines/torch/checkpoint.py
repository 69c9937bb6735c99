"""An FP8 checkpoint's scheme and tensors, in the `fp8` and `compressed-tensors` formats."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from workbench.core.errors import InputError
from workbench.engines.torch.fp8_weights import Activations, Fp8Weight

_LAYER = re.compile(r"(?:^|\.)(?:layers|h)\.(\d+)\.(.+)")
_NOT_TEXT = re.compile(r"(?:^|\.)(?:visual|vision_|audio_|multi_modal_projector|mtp\.)")
_SCALE = re.compile(r"\.(weight_scale(_inv)?|(input|activation|[qkv])_scale|\w+_zero_point)$")
_EXPERT = re.compile(r"(.+\.experts)\.\d+\.(\w+)\.weight")
# transformers keeps a router's weight outside any linear layer.
_ROUTERS = (".gate", ".router")


@dataclass(frozen=True)
class Fp8Scheme:
    activations: Activations
    block: tuple[int, int] | None


def fp8_scheme(config: Mapping[str, Any]) -> Fp8Scheme | None:
    """From a `quantization_config`. None unless all its weights are FP8 in one known scheme."""
    if config.get("quant_method") == "fp8":
        block, static = config.get("weight_block_size"), config.get("activation_scheme") == "static"
        return None if config.get("scale_fmt") else _scheme(block, static)
    schemes = set()
    for group in (config.get("config_groups") or {}).values():
        weights, inputs = group.get("weights") or {}, group.get("input_activations")
        if not weights:
            continue
        fp8 = all(
            (s.get("type"), s.get("num_bits")) == ("float", 8) for s in (weights, inputs) if s
        )
        if not fp8 or weights.get("strategy") not in ("tensor", "channel", "block"):
            return None
        scheme = _scheme(weights.get("block_structure"), not (inputs or {}).get("dynamic"))
        schemes.add(scheme if inputs else replace(scheme, activations=Activations("none")))
    known = config.get("quant_method") == "compressed-tensors" and len(schemes) == 1
    return schemes.pop() if known else None


def _scheme(block: list[int] | None, static: bool) -> Fp8Scheme:
    shape = (block[0], block[1]) if block else None
    if static:
        return Fp8Scheme(Activations("checkpoint"), shape)
    return Fp8Scheme(Activations("group", shape[1]) if shape else Activations("token"), shape)


def format_name(config: Mapping[str, Any]) -> str:
    """Such as `awq`, or `compressed-tensors, nvfp4-pack-quantized`."""
    words = (config.get(key) for key in ("quant_method", "quant_algo", "format", "scale_fmt"))
    return ", ".join(str(word) for word in words if word) or "an unnamed format"


def layer_path(name: str) -> str:
    """What a checkpoint's name and transformers' own have in common, such as `3.mlp.up_proj`."""
    found = _LAYER.search(name)
    return f"{found[1]}.{found[2]}".replace(".block_sparse_moe.", ".mlp.") if found else ""


def read_fp8(
    model: str, folder: Path, scheme: Fp8Scheme, layer_count: int, dtype: torch.dtype
) -> tuple[dict[str, Tensor], dict[str, Fp8Weight]]:
    """A state for transformers, and by `layer_path`, the FP8 weights that it holds as zeros."""
    tensors: dict[str, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        if not path.name.startswith("consolidated"):
            tensors |= load_file(path)
    state, stored = {}, {}
    for name, tensor in tensors.items():
        if _SCALE.search(name):
            continue
        if not (tensor.is_floating_point() and tensor.itemsize == 1):
            state[name] = tensor
            continue
        state[name] = torch.zeros((), dtype=dtype).expand(tensor.shape)
        module = name.removesuffix(".weight")
        where = layer_path(module)
        if _NOT_TEXT.search(name) or (where and int(where.partition(".")[0]) >= layer_count):
            continue
        weight = _weight(model, module, tensor, tensors, scheme)
        if where and not where.endswith(_ROUTERS):
            stored[where] = weight
        else:
            state[name] = weight.values().to(dtype)
    return _with_stacked_experts(state, dtype), stored


def _with_stacked_experts(state: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """transformers would stack the experts' zeros, which until then take no memory."""
    stacked: dict[str, Tensor] = {}
    downs: dict[str, list[Tensor]] = defaultdict(list)
    for name, tensor in state.items():
        found = _EXPERT.fullmatch(name)
        if not found or any(tensor.stride()):
            stacked[name] = tensor
        elif found[2] in ("down_proj", "w2"):
            downs[found[1]].append(tensor)
    zero = torch.zeros((), dtype=dtype)
    for path, parts in downs.items():
        width, inner = parts[0].shape
        stacked[f"{path}.down_proj"] = zero.expand(len(parts), width, inner)
        stacked[f"{path}.gate_up_proj"] = zero.expand(len(parts), 2 * inner, width)
    return stacked


def _weight(
    model: str, module: str, codes: Tensor, tensors: dict[str, Tensor], scheme: Fp8Scheme
) -> Fp8Weight:
    def scale(*names: str) -> Tensor:
        found = next((tensors[key] for n in names if (key := f"{module}.{n}") in tensors), None)
        if found is None or not found.is_floating_point():
            raise InputError(f"{model} has FP8 weights for {module}, but no usable {names[0]}.")
        return found.float()

    if codes.dtype != torch.float8_e4m3fn or codes.dim() != 2:
        raise InputError(
            f"The torch engine reads FP8 weights as single e4m3 matrices, and {module} of {model} "
            "is not one. Use the vllm engine for it."
        )
    weight_scale, activations = scale("weight_scale", "weight_scale_inv"), scheme.activations
    if scheme.block:
        grid = [-(-size // step) for size, step in zip(codes.shape, scheme.block, strict=True)]
        fits = list(weight_scale.shape) == grid
    else:
        fits = weight_scale.numel() in (1, len(codes))
    if not fits:
        raise InputError(f"The scales of {module} in {model} do not match its config's scheme.")
    if activations.scaled_by == "checkpoint":
        input_scale = float(scale("input_scale", "activation_scale").max())
        activations = replace(activations, stored_scale=input_scale)
    return Fp8Weight(codes, weight_scale, scheme.block, activations)
