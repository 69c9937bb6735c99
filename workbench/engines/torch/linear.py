"""Puts our linear layers and experts in the place of a decoder's own."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from workbench.engines.torch.checkpoint import layer_path
from workbench.engines.torch.experts import SwitchedExperts, SwitchedRouter, is_experts
from workbench.engines.torch.fp8_weights import Fp8Weight, fuse
from workbench.engines.torch.switched import StackedPart, SwitchedLinear, WeightsSwitch

# vLLM loads each of these groups as one matrix, so its members share a scale.
_GROUPS = [
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
]
_FUSED = {name: group[0] for group in _GROUPS for name in group}
# In vLLM 0.35, Qwen3-MoE builds its router with the quantization config. Mixtral and Qwen3-Next
# do not, and no shared expert's gate has it.
_CONVERTED_ROUTERS = ("Qwen3MoeTopKRouter",)
_NEVER_CONVERTED = ("shared_expert_gate",)


def install(
    decoder: nn.Module, dtype: torch.dtype, stored: dict[str, Fp8Weight] | None = None
) -> WeightsSwitch:
    """The new layers compute in `dtype`.

    They remove their weights from `stored`, an FP8 checkpoint's. Without that, the switch
    converts them as vLLM does at load.
    """
    switch = WeightsSwitch(dtype)
    groups: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for path, module in list(decoder.named_modules()):
        parent, _, name = path.rpartition(".")
        if type(module) in (nn.Linear, Conv1D):
            groups[parent, _FUSED.get(name, name)][path] = module
        elif is_experts(module):
            experts = SwitchedExperts(module, switch)
            if stored is None:
                experts.convert_online()
            else:
                experts.take(layer_path(path), stored)
            decoder.set_submodule(path, experts)
        elif stored is None and type(module).__name__ in _CONVERTED_ROUTERS:
            decoder.set_submodule(path, SwitchedRouter(module, switch))
    for (_, name), members in groups.items():
        plain = [*map(_weight, members.values())]
        biases = {path: None if m.bias is None else m.bias.detach() for path, m in members.items()}
        fused_with = plain if stored is None and name not in _NEVER_CONVERTED else None
        if stored is None and _stacks(plain):
            whole, widths = SwitchedLinear(plain, None, switch, fused_with), [*map(len, plain)]
            for index, path in enumerate(members):
                decoder.set_submodule(path, StackedPart(whole, widths, index, biases[path]))
            continue
        weights: dict[str, list[Tensor] | Fp8Weight] = {p: [_weight(m)] for p, m in members.items()}
        if stored and (paths := [path for path in members if layer_path(path) in stored]):
            parts = fuse([stored.pop(layer_path(path)) for path in paths])
            weights.update(zip(paths, parts, strict=True))
        for path, weight in weights.items():
            decoder.set_submodule(path, SwitchedLinear(weight, biases[path], switch, fused_with))
    return switch


def _stacks(weights: list[Tensor]) -> bool:
    """A CPU packs a copy of the weights anyway. A GPU would need memory for a stacked one."""
    alike = len({(weight.shape[1], weight.dtype) for weight in weights}) == 1
    return len(weights) > 1 and alike and weights[0].is_cpu


def _weight(layer: nn.Module) -> Tensor:
    weight = layer.get_parameter("weight").detach()
    return weight.T if isinstance(layer, Conv1D) else weight
