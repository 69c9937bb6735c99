"""Generating and replaying under one variant, or under several that share their weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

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
    """With several variants, a call returns the first's result for each prompt, then the next's."""

    def __init__(
        self,
        network: Network,
        roundings: list[Rounding],
        fp8_weights: bool,
        resolved: Resolved,
        needs: Needs,
    ) -> None:
        self.network = network
        self.roundings = roundings
        self.fp8_weights = fp8_weights
        self.resolved = resolved
        self.needs = needs
        self.top_k = min(needs.top_k or 2, network.head.vocabulary_size)
        self._replayed: _Replayed | None = None

    def joined(self, others: Sequence[Self]) -> Self:
        """A session that runs this one's variants and the others' in one batch."""
        assert all((o.network, o.fp8_weights) == (self.network, self.fp8_weights) for o in others)
        roundings = [rounding for each in (self, *others) for rounding in each.roundings]
        return type(self)(self.network, roundings, self.fp8_weights, self.resolved, self.needs)

    def batch_size(self, length_tokens: int) -> int:
        needed = length_tokens * self.network.cache_bytes_per_token + self.network.state_bytes
        free = free_bytes(self.network.device)
        if needed > free:
            raise InputError(
                f"A sequence of {length_tokens:,} tokens needs {needed / 2**30:.1f} GiB of cache, "
                f"and {free / 2**30:.1f} GiB is free."
            )
        budget = _CPU_CACHE_BYTES if self.network.device.type == "cpu" else free // 4
        return max(1, min(_MAX_BATCH, budget // needed) // len(self.roundings))

    @torch.inference_mode()
    def replay(self, prompts: list[list[int]], texts: list[Scores], tick: Tick) -> list[Scores]:
        self._replayed = None
        pairs = list(zip(prompts, texts, strict=True))
        sequences = [prompt + text.token_ids[:-1] for prompt, text in pairs]
        # With room for `generate` to go on from here.
        longest = max(*map(len, sequences), max(map(len, prompts)) + self.needs.output_tokens)
        cache = Cache(len(prompts), longest, self.roundings, self.fp8_weights)
        variants, keep_from = len(self.roundings), [len(prompt) - 1 for prompt in prompts]
        states = self.network.prefill(cache, sequences * variants, keep_from * variants, tick)
        by_prompt = [self._score(states[i :: len(texts)], text) for i, text in enumerate(texts)]
        scores = [each for own in zip(*by_prompt, strict=True) for each in own]
        self._replayed = _Replayed(prompts * variants, cache, scores)
        return scores

    def generate(
        self, prompts: list[list[int]], max_tokens: int, tick: Tick, seeds: list[int] | None = None
    ) -> list[Scores]:
        texts, steps_left = self.new_texts(prompts, seeds), max_tokens
        for _ in self.write(texts, max_tokens, lambda _: tick(0)):
            tick(len(texts) / max_tokens)
            steps_left -= 1
        tick(len(texts) * steps_left / max_tokens)
        return [self._finish(text) for text in texts]

    def new_texts(self, prompts: list[list[int]], seeds: list[int] | None) -> list[Text]:
        """An empty text for each variant and prompt."""
        temperature = self.needs.temperature
        return [
            Text(prompt, Sampler(temperature, seeds[index]) if temperature and seeds else None)
            for _ in self.roundings
            for index, prompt in enumerate(prompts)
        ]

    @torch.inference_mode()
    def write(
        self, texts: list[Text], max_tokens: int, tick: Tick = lambda done: None
    ) -> Iterator[list[int]]:
        """Write `new_texts` to their ends, and yield the indices of those that a step extends.

        After a replay of the same prompts, the steps start at each text's first flip.
        """
        decoder = Decoder(self.network, max_tokens, self.top_k)
        prompts = [text.prompt for text in texts]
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
            prompt_count = len(texts) // len(self.roundings)
            cache = Cache(prompt_count, longest, self.roundings, self.fp8_weights)
            sequences = [text.prompt + text.token_ids[:-1] for text in texts]
            last = [len(sequence) - 1 for sequence in sequences]
            states = self.network.prefill(cache, sequences, last, tick)
            if not texts[0].token_ids:
                decoder.extend(texts, torch.cat(states))
                yield list(range(len(texts)))
        yield from decoder.steps(cache, texts)

    def _score(self, states: list[Tensor], text: Scores) -> list[Scores]:
        """One text under each variant, from their hidden states."""
        head, baseline, device = self.network.head, text.handle, self.network.device
        if baseline is not None and baseline.head.vocabulary_size != head.vocabulary_size:
            raise InputError(
                f"The baseline scores {baseline.head.vocabulary_size:,} tokens and this variant "
                f"{head.vocabulary_size:,}, so their distributions cannot be compared."
            )
        token_ids = torch.tensor(text.token_ids, device=device)
        # By variant, the columns of each block of rows.
        blocks: list[list[list[Tensor]]] = [[] for _ in states]
        rows_at_once = max(16, _LOGITS_AT_ONCE // head.vocabulary_size)
        for start in range(0, len(states[0]), rows_at_once):
            rows = slice(start, start + rows_at_once)
            if baseline is not None:
                reference = baseline.head(baseline.hidden[rows].to(device))
                shares = reference.exp()
            for hidden, own in zip(states, blocks, strict=True):
                logprobs = head(hidden[rows])
                chosen = logprobs.gather(1, token_ids[rows, None])[:, 0].cpu()
                own.append([chosen, *top(logprobs, self.top_k)])
                if baseline is not None:
                    gaps = torch.sub(reference, logprobs, out=logprobs)
                    own[-1].append(gaps.mul_(shares).sum(-1).clamp_(min=0).cpu())
        scores = []
        for hidden, own in zip(states, blocks, strict=True):
            columns = [torch.cat(parts).numpy() for parts in zip(*own, strict=True)]
            chosen_logprobs, top_logprobs, top_ids, *kl_nats = columns
            scores.append(
                Scores(
                    text.token_ids,
                    chosen_logprobs,
                    top_ids,
                    top_logprobs,
                    kl_nats=kl_nats[0] if kl_nats else None,
                    handle=_States(head, hidden.cpu()),
                )
            )
        return scores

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
            decoder.append(text, hidden[index], logprobs, (top_logprobs[index], top_ids[index]))
            if text.token_ids[-1] != token_id or text.finish_reason:
                return

    def _finish(self, text: Text) -> Scores:
        return Scores(
            text.token_ids,
            np.array(text.logprobs, np.float32),
            torch.stack(text.top_ids).numpy(),
            torch.stack(text.top_logprobs).numpy(),
            finish_reason=text.finish_reason,
            handle=_States(self.network.head, torch.stack(text.hidden).cpu()),
        )
