"""A mixture's experts and router with FP8 weights."""

from typing import Any

import torch
from torch import Tensor, nn

from workbench.engines.torch.fp8_weights import Activations, Fp8Weight, fuse, share_input_scale
from workbench.engines.torch.switched import SwitchedLinear, WeightsSwitch

# A checkpoint's names for an expert's matrices. The second of each is Mixtral's.
_NAMES = {"gate": ("gate_proj", "w1"), "up": ("up_proj", "w3"), "down": ("down_proj", "w2")}


def is_experts(module: nn.Module) -> bool:
    """Gated experts behind transformers' common interface."""
    plain = not getattr(module, "has_post_expert_norm", True)
    return plain and getattr(module, "has_gate", False) and hasattr(module, "gate_up_proj")


def can_round(decoder: nn.Module) -> bool:
    """False if it has experts of another kind."""
    return all(
        is_experts(module) or isinstance(module, nn.Conv1d) or weight.dim() < 3
        for module in decoder.modules()
        for weight in module.parameters(recurse=False)
    )


class SwitchedExperts(nn.Module):
    def __init__(self, inner: Any, switch: WeightsSwitch) -> None:
        super().__init__()
        self.inner: Any = inner
        self.switch = switch
        self.always = False
        # For each expert, its gate and up matrices (as one or two), then its down matrix.
        self.experts: list[list[SwitchedLinear]] = []

    def convert_online(self) -> None:
        """Each matrix of each expert gets its own scale."""
        for index in range(len(self.inner.down_proj)):
            self.experts.append([])
            for name in ("gate_up_proj", "down_proj"):
                weight = getattr(self.inner, name).detach()[index]
                weight = weight.T if self.inner.is_transposed else weight
                biases = getattr(self.inner, f"{name}_bias") if self.inner.has_bias else None
                bias = None if biases is None else biases.detach()[index]
                self.experts[-1].append(SwitchedLinear([weight], bias, self.switch, [weight]))

    def take(self, path: str, stored: dict[str, Fp8Weight]) -> bool:
        """Remove these experts' weights from a checkpoint's, if it has them all."""
        count = len(self.inner.down_proj)
        keys = {
            part: [key for i in range(count) for n in names if (key := f"{path}.{i}.{n}") in stored]
            for part, names in _NAMES.items()
        }
        if self.inner.has_bias or any(len(found) != count for found in keys.values()):
            return False
        gates, ups, downs = ([stored.pop(key) for key in found] for found in keys.values())
        first = share_input_scale(gates + ups)
        for gate, up, down in zip(first, first[count:], share_input_scale(downs), strict=False):
            weights = [*fuse([gate, up]), down]
            self.experts.append([SwitchedLinear(each, None, self.switch) for each in weights])
        del self.inner.gate_up_proj, self.inner.down_proj
        self.always = True
        return True

    def forward(self, rows: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        if not self.always and not (self.switch.fp8 and self.experts):
            plain: Tensor = self.inner(rows, chosen, shares)
            return plain
        mixed = torch.zeros_like(rows)
        for index in chosen.unique().tolist():
            *first, down = self.experts[index]
            tokens, ranks = torch.where(chosen == index)
            routed = rows[tokens]
            gated = self.inner._apply_gate(torch.cat([layer(routed) for layer in first], dim=-1))
            mixed.index_add_(0, tokens, (down(gated) * shares[tokens, ranks, None]).to(rows.dtype))
        return mixed


class SwitchedRouter(nn.Module):
    """A router that vLLM converts with the other weights. It has no linear layer to replace."""

    def __init__(self, inner: Any, switch: WeightsSwitch) -> None:
        super().__init__()
        self.inner: Any = inner
        self.switch = switch
        weight = inner.weight.detach()
        self.rounded = Fp8Weight.online(weight, [weight]).values().to(switch.dtype)

    def forward(self, rows: Tensor) -> Any:
        if not self.switch.fp8:
            return self.inner(rows)
        values, scale = self.switch.rounded(rows, Activations())
        rounded_rows = (values * scale).to(rows.dtype)
        return torch.func.functional_call(self.inner, {"weight": self.rounded}, (rounded_rows,))
