"""A hybrid's gated DeltaNet layers, run on packed sequences. Their state is never rounded."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from workbench.engines.torch.attention import current_step


@dataclass
class _State:
    """Some slots' state, with the part of transformers' cache interface that the layer calls."""

    convolution: Tensor
    recurrent: Tensor

    def is_recording_past(self, layer: int) -> bool:
        return False

    def get_conv_state(self, layer: int, **_: Any) -> Tensor:
        return self.convolution

    def get_recurrent_state(self, layer: int, **_: Any) -> Tensor:
        return self.recurrent

    def update_conv_state(self, inputs: Tensor, layer: int, **_: Any) -> Tensor:
        with_past = torch.cat([self.convolution, inputs], dim=-1)
        self.convolution = with_past[..., inputs.shape[-1] :]
        return with_past

    def update_recurrent_state(self, state: Tensor, layer: int) -> None:
        self.recurrent = state


class PackedDeltaNet(nn.Module):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner: Any = inner

    def forward(self, hidden_states: Tensor, **_: Any) -> Tensor:
        step = current_step.get()
        if step.decoding:
            return self._advance(hidden_states.transpose(0, 1), step.slots).transpose(0, 1)
        parts = hidden_states.split([len(span.token_ids) for span in step.spans], dim=1)
        pairs = zip(step.spans, parts, strict=True)
        return torch.cat([self._advance(part, [span.slot]) for span, part in pairs], dim=1)

    def _advance(self, hidden: Tensor, slots: Tensor | list[int]) -> Tensor:
        cache, inner = current_step.get().cache, self.inner
        if inner.layer_idx not in cache.states:
            heads = inner.num_v_heads, inner.head_k_dim, inner.head_v_dim
            cache.states[inner.layer_idx] = (
                hidden.new_zeros(cache.slots, inner.conv_dim, inner.conv_kernel_size),
                hidden.new_zeros(cache.slots, *heads, dtype=torch.float32),
            )
        convolution, recurrent = cache.states[inner.layer_idx]
        state = _State(convolution[slots], recurrent[slots])
        mixed: Tensor = inner(hidden, cache_params=state)
        convolution[slots], recurrent[slots] = state.convolution, state.recurrent
        return mixed


def is_delta_net(module: nn.Module) -> bool:
    """Of the kind that Qwen3-Next brought. Others keep their state in other ways."""
    return type(module).__name__ in (
        "Qwen3NextGatedDeltaNet",
        "Qwen3_5GatedDeltaNet",
        "Qwen3_5MoeGatedDeltaNet",
    )


def install(decoder: nn.Module) -> None:
    for name, module in list(decoder.named_modules()):
        if is_delta_net(module):
            decoder.set_submodule(name, PackedDeltaNet(module))
