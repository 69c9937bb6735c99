"""A loaded model: tokens in, final hidden states out, and from those, log-probabilities."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from workbench.core.errors import WorkbenchError
from workbench.core.scores import common_prefix_length
from workbench.engines.base import Tick
from workbench.engines.torch import attention, linear, recurrent
from workbench.engines.torch.attention import Cache, Span, Step
from workbench.engines.torch.loading import load
from workbench.engines.torch.mapped import MappedWeights
from workbench.engines.torch.matrix import Matrix
from workbench.engines.torch.support import Blueprint, arithmetic_dtype, torch_dtype

# Tokens in one forward pass. This bounds activations and masks, however long a prompt is.
_STEP_TOKENS = {"cpu": 256, "cuda": 2048}
_PROBE_TOKEN_IDS = [11, 12, 13, 14, 15, 16]


class Head:
    """Hidden states to log-probabilities. It outlives its network while a baseline needs it."""

    def __init__(self, model: Any, config: Any, dtype: torch.dtype) -> None:
        layer = model.get_output_embeddings()
        self.matrix = Matrix(layer.weight.detach(), dtype)
        self.bias = None if layer.bias is None else layer.bias.detach()
        self.vocabulary_size: int = layer.weight.shape[0]
        self.softcap = getattr(config, "final_logit_softcapping", None)
        # Cohere multiplies logits, and Granite divides them.
        multiplier = getattr(config, "logit_scale", None) or 1
        self.scale = multiplier / (getattr(config, "logits_scaling", None) or 1)

    def __call__(self, hidden: Tensor) -> Tensor:
        logits = self.matrix(hidden).float()
        if self.bias is not None:
            logits += self.bias
        if self.scale != 1:
            logits *= self.scale
        if self.softcap:
            logits = torch.tanh(logits / self.softcap) * self.softcap
        # In place on a CPU, where fresh pages for the result cost twice as much as computing it.
        return torch.log_softmax(logits, -1, out=logits if logits.is_cpu else None)


class Network:
    @torch.inference_mode()
    def __init__(
        self, blueprint: Blueprint, folder: Path, model_dtype: str, device: torch.device
    ) -> None:
        self.model_dtype = model_dtype
        self.device = device
        self.dtype = arithmetic_dtype(model_dtype, device)
        model, stored = load(blueprint, folder, torch_dtype(model_dtype), device)
        self.stop_ids = _stop_ids(model)
        self.head = Head(model, blueprint.text_config, self.dtype)
        self.decoder = model.get_decoder()
        # An FP8 checkpoint's layers hold their codes, and the decoder only has stand-ins.
        mapped = MappedWeights(() if stored else (w.detach() for w in self.decoder.parameters()))
        self.weights = linear.install(self.decoder, self.dtype, stored)
        self.weights.mapped = mapped
        if stored:
            raise blueprint.refusal(f"no layer takes its FP8 weights layers.{min(stored)}")
        tables = _widen_after_lookup(self.decoder, self.dtype)
        for part in (self.decoder, model.get_output_embeddings()):
            part.to(device)
            for module in {*part.modules()} - tables:
                for parameter in module.parameters(recurse=False):
                    parameter.data = parameter.data.to(self.dtype)
        probed = self._take_over_attention(model, blueprint)
        self.cache_bytes_per_token = _bytes(probed.layers) // probed.length_tokens
        # Of one sequence, whatever its length.
        self.state_bytes = _bytes(probed.states)

    def forward(self, cache: Cache, spans: list[Span]) -> Tensor:
        """One pass. Returns a hidden state for each token, in the order of `spans`."""
        step = Step(cache, spans, self.device)
        self.weights.fp8 = cache.fp8_weights
        previous = attention.current_step.set(step)
        try:
            output = self.decoder(
                input_ids=step.token_ids[None], position_ids=step.positions[None], use_cache=False
            )
        finally:
            attention.current_step.reset(previous)
        hidden: Tensor = output.last_hidden_state[0]
        if not hidden.isfinite().all():
            raise WorkbenchError("The model's activations overflowed. Try bf16 in place of fp16.")
        return hidden

    @torch.inference_mode()
    def prefill(
        self,
        cache: Cache,
        sequences: list[list[int]],
        keep_from: list[int],
        tick: Tick,
    ) -> list[Tensor]:
        """Fill the cache. Returns each sequence's hidden states from its `keep_from` on."""
        # Prompts often start alike, with the chat template's system turn.
        alike = [common_prefix_length(sequences[0], other) for other in sequences[1:]]
        shared = min(*alike, *keep_from) if cache.prompt_count > 1 else 0
        firsts = range(0, cache.slots, cache.prompt_count)
        for spans in self._passes([Span(slot, 0, sequences[0][:shared]) for slot in firsts]):
            self.forward(cache, spans)
            tick(0)
        cache.share_prefix(shared)
        kept: list[list[Tensor]] = [[] for _ in sequences]
        rests = [Span(slot, shared, tokens[shared:]) for slot, tokens in enumerate(sequences)]
        for spans in self._passes(rests):
            parts = self.forward(cache, spans).split([len(span.token_ids) for span in spans])
            for span, part in zip(spans, parts, strict=True):
                kept[span.slot].append(part[max(0, keep_from[span.slot] - span.start) :].clone())
                tick(len(part) / len(rests[span.slot].token_ids))
        return [torch.cat(parts) for parts in kept]

    def _passes(self, spans: list[Span]) -> Iterator[list[Span]]:
        """Cut and group spans into passes of a bounded size."""
        limit = room = _STEP_TOKENS[self.device.type]
        group: list[Span] = []
        for span in spans:
            while span.token_ids:
                part = Span(span.slot, span.start, span.token_ids[:room])
                span = Span(span.slot, part.stop, span.token_ids[room:])
                group.append(part)
                room -= len(part.token_ids)
                if not room:
                    yield group
                    group, room = [], limit
        if group:
            yield group

    def _take_over_attention(self, model: Any, blueprint: Blueprint) -> Cache:
        """Switch to our attention, and check it against the model's own on a few tokens."""
        # Rounded activations would magnify the least difference between the two.
        self.weights.round_inputs = False
        probe = torch.tensor([_PROBE_TOKEN_IDS], device=self.device)
        expected = model(probe, use_cache=False).logits[0].float().log_softmax(-1)
        model.set_attn_implementation(attention.IMPLEMENTATION)
        recurrent.install(self.decoder)
        cache = Cache(1, len(_PROBE_TOKEN_IDS), [lambda layer, *tensors: tensors])
        # Two passes, so that the second depends on our cache and on the positions that we give.
        self.forward(cache, [Span(0, 0, _PROBE_TOKEN_IDS[:3])])
        got = self.head(self.forward(cache, [Span(0, 3, _PROBE_TOKEN_IDS[3:])]))
        self.weights.round_inputs = True
        error_nats = torch.nn.functional.kl_div(
            got, expected[3:], reduction="batchmean", log_target=True
        )
        tolerance_nats = 1e-4 if self.dtype == torch.float32 else 0.05
        if sorted(cache.layers) != blueprint.attention_layers or not error_nats < tolerance_nats:
            raise blueprint.refusal("our attention does not reproduce the model's own")
        return cache


def _widen_after_lookup(decoder: nn.Module, dtype: torch.dtype) -> set[nn.Module]:
    """The embedding tables that can stay as they are stored, since they only look rows up."""
    tables: set[nn.Module] = set()
    for module in decoder.modules():
        if type(module) is nn.Embedding and module.weight.dtype != dtype:
            # Its own parameter, as a tied output head is widened.
            module.weight = nn.Parameter(module.weight.detach(), requires_grad=False)
            module.register_forward_hook(lambda _module, _ids, rows: rows.to(dtype))
            tables.add(module)
    return tables


def _bytes(by_layer: dict[int, tuple[Tensor, Tensor]]) -> int:
    return sum(tensor.nbytes for pair in by_layer.values() for tensor in pair)


def _stop_ids(model: Any) -> set[int]:
    named = model.generation_config.eos_token_id
    return set(named) if isinstance(named, list) else {named} - {None}
