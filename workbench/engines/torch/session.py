"""Generating and replaying under one variant."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import InputError
from workbench.core.scores import Scores
from workbench.engines.base import Needs, Resolved, Tick
from workbench.engines.torch.attention import Cache, Rounding
from workbench.engines.torch.decoding import Decoder, Sampler, Text, top
from workbench.engines.torch.network import Head, Network
from workbench.engines.torch.support import free_bytes

_MAX_BATCH = 32
_CPU_CACHE_BYTES = 2**29
# Logits are computed for this many elements at a time, and never kept.
_LOGITS_AT_ONCE = 2**22
# While looking for the first flip, which mostly comes early.
_ROWS_TO_A_FLIP = 8


@dataclass(frozen=True)
class _States:
    """Final hidden states. They are a hundredth the size of the logits that they give."""

    head: Head
    hidden: Tensor


@dataclass
class _Replayed:
    prompts: list[list[int]]
    cache: Cache
    scores: list[Scores]


class TorchSession:
    def __init__(
        self,
        network: Network,
        rounding: Rounding,
        fp8_weights: bool,
        resolved: Resolved,
        needs: Needs,
    ) -> None:
        self.network = network
        self.rounding = rounding
        self.fp8_weights = fp8_weights
        self.resolved = resolved
        self.needs = needs
        self.top_k = min(needs.top_k or 2, network.head.vocabulary_size)
        self._replayed: _Replayed | None = None

    def batch_size(self, length_tokens: int) -> int:
        needed = length_tokens * self.network.cache_bytes_per_token + self.network.state_bytes
        free = free_bytes(self.network.device)
        if needed > free:
            raise InputError(
                f"A sequence of {length_tokens:,} tokens needs {needed / 2**30:.1f} GiB of cache, "
                f"and {free / 2**30:.1f} GiB is free."
            )
        budget = _CPU_CACHE_BYTES if self.network.device.type == "cpu" else free // 4
        return max(1, min(_MAX_BATCH, budget // needed))

    @torch.inference_mode()
    def replay(self, prompts: list[list[int]], texts: list[Scores], tick: Tick) -> list[Scores]:
        self._replayed = None
        pairs = list(zip(prompts, texts, strict=True))
        sequences = [prompt + text.token_ids[:-1] for prompt, text in pairs]
        # With room for `generate` to go on from here.
        longest = max(*map(len, sequences), max(map(len, prompts)) + self.needs.output_tokens)
        cache = Cache(len(prompts), longest, self.rounding, self.fp8_weights)
        states = self.network.prefill(cache, sequences, [len(p) - 1 for p in prompts], tick)
        scores = [self._score(hidden, text) for hidden, text in zip(states, texts, strict=True)]
        self._replayed = _Replayed(prompts, cache, scores)
        return scores

    @torch.inference_mode()
    def generate(
        self, prompts: list[list[int]], max_tokens: int, tick: Tick, seeds: list[int] | None = None
    ) -> list[Scores]:
        """After a replay of the same prompts, this decodes only from each one's first flip."""
        decoder = Decoder(self.network, max_tokens, self.top_k)
        texts = [self.new_text(p, seeds[i] if seeds else None) for i, p in enumerate(prompts)]
        longest = max(map(len, prompts)) + max_tokens
        replayed, self._replayed = self._replayed, None
        cache = None
        if replayed and replayed.prompts == prompts:
            for text, scores in zip(texts, replayed.scores, strict=True):
                self._up_to_first_flip(decoder, text, scores)
            if replayed.cache.length_tokens >= longest and not replayed.cache.states:
                cache = replayed.cache
        del replayed
        if cache is None:
            cache = Cache(len(prompts), longest, self.rounding, self.fp8_weights)
            sequences = [text.prompt + text.token_ids[:-1] for text in texts]
            last = [len(sequence) - 1 for sequence in sequences]
            states = self.network.prefill(cache, sequences, last, lambda _: tick(0))
            if not texts[0].token_ids:
                decoder.extend(texts, torch.cat(states))
        steps_left = max_tokens
        for _ in decoder.steps(cache, texts):
            tick(len(prompts) / max_tokens)
            steps_left -= 1
        tick(len(prompts) * steps_left / max_tokens)
        return [self._finish(decoder, text) for text in texts]

    def new_text(self, prompt: list[int], seed: int | None) -> Text:
        temperature = self.needs.temperature
        return Text(
            prompt, Sampler(temperature, seed) if temperature and seed is not None else None
        )

    def _score(self, hidden: Tensor, text: Scores) -> Scores:
        head, baseline = self.network.head, text.handle
        if baseline is not None and baseline.head.vocabulary_size != head.vocabulary_size:
            raise InputError(
                f"The baseline scores {baseline.head.vocabulary_size:,} tokens and this variant "
                f"{head.vocabulary_size:,}, so their distributions cannot be compared."
            )
        token_ids = torch.tensor(text.token_ids, device=hidden.device)
        chosen, tops, divergences = [], [], []
        rows_at_once = max(16, _LOGITS_AT_ONCE // head.vocabulary_size)
        for start in range(0, len(hidden), rows_at_once):
            rows = slice(start, start + rows_at_once)
            logprobs = head(hidden[rows])
            chosen.append(logprobs.gather(1, token_ids[rows, None])[:, 0].cpu())
            tops.append(top(logprobs, self.top_k))
            if baseline is not None:
                reference = baseline.head(baseline.hidden[rows].to(hidden.device))
                gaps = logprobs.neg_().add_(reference)
                divergences.append(gaps.mul_(reference.exp_()).sum(-1).clamp_(min=0).cpu())
        return Scores(
            text.token_ids,
            torch.cat(chosen).numpy(),
            torch.cat([ids for _, ids in tops]).numpy(),
            torch.cat([values for values, _ in tops]).numpy(),
            kl_nats=torch.cat(divergences).numpy() if divergences else None,
            handle=_States(head, hidden.cpu()),
        )

    def _up_to_first_flip(self, decoder: Decoder, text: Text, replayed: Scores) -> None:
        """Decoding would have written the replayed tokens, until it chooses another."""
        hidden = replayed.handle.hidden.to(self.network.device)
        top_ids, top_logprobs = map(torch.from_numpy, (replayed.top_ids, replayed.top_logprobs))
        for index, token_id in enumerate(replayed.token_ids):
            logprobs = None
            if text.sampler:
                if index % _ROWS_TO_A_FLIP == 0:
                    rows = self.network.head(hidden[index : index + _ROWS_TO_A_FLIP])
                logprobs = rows[index % _ROWS_TO_A_FLIP]
            text.append(hidden[index], logprobs, (top_logprobs[index], top_ids[index]))
            if text.token_ids[-1] != token_id or decoder.finished(text):
                return

    def _finish(self, decoder: Decoder, text: Text) -> Scores:
        return Scores(
            text.token_ids,
            np.array(text.logprobs, np.float32),
            torch.stack(text.top_ids).numpy(),
            torch.stack(text.top_logprobs).numpy(),
            finish_reason="stop" if decoder.stopped(text) else "length",
            handle=_States(self.network.head, torch.stack(text.hidden).cpu()),
        )
