"""Attention over our own cache, which keys and values enter through the variant's rounding.

transformers gets one row of tokens from many sequences, without padding, and calls `attend` in
each layer after the rotary embedding. That is where vLLM writes its cache too.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

IMPLEMENTATION = "kv_workbench"

# Takes a layer index and its query, key and value, each heads × tokens × head size.
Rounding = Callable[[int, Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Span:
    """Consecutive tokens of the sequence in one slot of the cache."""

    slot: int
    start: int
    token_ids: list[int]

    @property
    def stop(self) -> int:
        return self.start + len(self.token_ids)


class Cache:
    """Keys and values by layer, each slots × heads × length × head size.

    Each variant has a rounding and a run of slots, one for each prompt.
    """

    def __init__(
        self,
        prompt_count: int,
        length_tokens: int,
        roundings: Sequence[Rounding],
        fp8_weights: bool = False,
    ) -> None:
        self.prompt_count = prompt_count
        self.slots = prompt_count * len(roundings)
        self.length_tokens = length_tokens
        self.roundings = roundings
        # Which weights fill it.
        self.fp8_weights = fp8_weights
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}
        # A hybrid's other layers: each slot's state after its last token, which cannot be rewound.
        self.states: dict[int, tuple[Tensor, Tensor]] = {}

    def write(self, layer: int, step: "Step", key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self.layers:
            self.layers[layer] = self._empty(key), self._empty(value)
        keys, values = self.layers[layer]
        keys[step.slots, :, step.positions] = key.transpose(0, 1)
        values[step.slots, :, step.positions] = value.transpose(0, 1)
        return keys, values

    def share_prefix(self, length_tokens: int) -> None:
        """Copy the start of each variant's first slot to its others."""
        for pair in self.layers.values():
            for tensor in pair:
                for own in tensor.split(self.prompt_count):
                    own[1:, :, :length_tokens] = own[:1, :, :length_tokens]
        for pair in self.states.values():
            for tensor in pair:
                for own in tensor.split(self.prompt_count):
                    own[1:] = own[:1]

    def _empty(self, like: Tensor) -> Tensor:
        # Zeros, because a masked NaN still spoils a weighted sum.
        return like.new_zeros(self.slots, like.shape[0], self.length_tokens, like.shape[2])


class Step:
    """The tokens of one forward pass, and where each belongs in the cache. Spans go by slot."""

    def __init__(self, cache: Cache, spans: list[Span], device: torch.device) -> None:
        self.cache = cache
        self.spans = spans
        rows = [
            (span.slot, span.start + offset, token_id)
            for span in spans
            for offset, token_id in enumerate(span.token_ids)
        ]
        self.slots, self.positions, self.token_ids = torch.tensor(rows, device=device).T
        self.decoding = len(rows) == len(spans)
        self._masks: dict[tuple[int, int | None], Tensor] = {}
        self._rows_by_variant = Counter(slot // cache.prompt_count for slot, _, _ in rows)

    def rounded(self, layer: int, *heads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A layer's query, key and value, with each token rounded as its variant does."""
        roundings = [self.cache.roundings[variant] for variant in self._rows_by_variant]
        if len(roundings) == 1:
            return roundings[0](layer, *heads)
        counts = [*self._rows_by_variant.values()]
        pieces = zip(roundings, *(each.split_with_sizes(counts, 1) for each in heads), strict=True)
        done = [rounding(layer, *piece) for rounding, *piece in pieces]
        query, key, value = (torch.cat(parts, dim=1) for parts in zip(*done, strict=True))
        return query, key, value

    def mask(self, span: Span | None, window: int | None, like: Tensor) -> Tensor:
        """The additive mask of one span, or without one, of a decoding step over all slots."""
        key = (span.slot if span else -1, window)
        if key not in self._masks:
            if span:
                queries = torch.arange(span.start, span.stop, device=like.device)[:, None]
            else:
                queries = self.positions.new_zeros(self.cache.slots, 1, 1, 1)
                queries[self.slots, 0, 0, 0] = self.positions
            back = queries - torch.arange(int(queries.max()) + 1, device=like.device)
            hidden = (back < 0) | (back >= window) if window else back < 0
            self._masks[key] = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[key]


current_step: ContextVar[Step] = ContextVar("current_step")


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **options: Any
) -> tuple[Tensor, None]:
    step = current_step.get()
    query, key, value = step.rounded(module.layer_idx, query[0], key[0], value[0])
    keys, values = step.cache.write(module.layer_idx, step, key, value)
    window = options.get("sliding_window")
    if step.decoding:
        # Idle slots get an empty query, which costs less than gathering the busy ones' keys.
        queries = query.new_zeros(step.cache.slots, query.shape[0], 1, query.shape[2])
        queries.index_copy_(0, step.slots, query.transpose(0, 1).unsqueeze(2))
        mixed = _mix(queries, keys, values, step.mask(None, window, query), options)
        return mixed.index_select(0, step.slots).movedim(2, 0), None
    parts = []
    queries_by_span = query.split([len(span.token_ids) for span in step.spans], dim=1)
    for span, queries in zip(step.spans, queries_by_span, strict=True):
        slot = slice(span.slot, span.slot + 1)
        span_mask = step.mask(span, window, query)
        parts.append(_mix(queries[None], keys[slot], values[slot], span_mask, options))
    return torch.cat(parts, dim=2).transpose(1, 2).contiguous(), None


def _mix(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, options: dict[str, Any]
) -> Tensor:
    keys, values = keys[:, :, : mask.shape[-1]], values[:, :, : mask.shape[-1]]
    scale: float = options.get("scaling") or queries.shape[-1] ** -0.5
    softcap: float | None = options.get("softcap")
    sinks: Tensor | None = options.get("s_aux")
    if softcap is None and sinks is None:
        slots, heads, length, _ = queries.shape
        if length == 1:
            # The queries of one KV head go as rows of one product, which reads its keys once.
            queries = queries.view(slots, keys.shape[1], heads // keys.shape[1], -1)
        mixed = nn.functional.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask, scale=scale, enable_gqa=True
        )
        return mixed.reshape(slots, heads, length, -1)
    # torch's fused attention has neither Gemma 2's cap on scores nor gpt-oss's sinks.
    group = queries.shape[1] // keys.shape[1]
    scores = (queries @ keys.repeat_interleave(group, 1).mT).float() * scale
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    scores += mask
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = torch.logaddexp(total, sinks.view(1, -1, 1, 1))
    return (scores - total).exp_().to(values.dtype) @ values.repeat_interleave(group, 1)


AttentionInterface.register(IMPLEMENTATION, attend)
