"""Generating and replaying under one variant."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import InputError
from workbench.core.scores import Scores, common_prefix_length
from workbench.engines.base import Needs, Resolved, Tick
from workbench.engines.torch.attention import Cache, Rounding, Span
from workbench.engines.torch.network import Head, Network
from workbench.engines.torch.support import free_bytes

_MAX_BATCH = 32
_CPU_CACHE_BYTES = 2**29
# Logits are computed for this many elements at a time, and never kept.
_LOGITS_AT_ONCE = 2**22


@dataclass(frozen=True)
class _States:
    """Final hidden states. They are a hundredth the size of the logits that they give."""

    head: Head
    hidden: Tensor


@dataclass
class _Text:
    """A continuation in progress, with a row in each list for every token."""

    token_ids: list[int]
    hidden: list[Tensor]
    top_ids: list[Tensor]
    top_logprobs: list[Tensor]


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
        needed = length_tokens * self.network.cache_bytes_per_token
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
        self.network.weights.fp8 = self.fp8_weights
        pairs = list(zip(prompts, texts, strict=True))
        sequences = [prompt + text.token_ids[:-1] for prompt, text in pairs]
        # With room for `generate` to go on from here.
        longest = max(*map(len, sequences), max(map(len, prompts)) + self.needs.output_tokens)
        cache = Cache(len(prompts), longest, self.rounding)
        states = self.network.prefill(cache, sequences, [len(p) - 1 for p in prompts], tick)
        scores = [self._score(hidden, text) for hidden, text in zip(states, texts, strict=True)]
        self._replayed = _Replayed(prompts, cache, scores)
        return scores

    @torch.inference_mode()
    def generate(self, prompts: list[list[int]], max_tokens: int, tick: Tick) -> list[Scores]:
        """After a replay of the same prompts, this decodes only from each one's first flip."""
        self.network.weights.fp8 = self.fp8_weights
        longest = max(map(len, prompts)) + max_tokens
        replayed, self._replayed = self._replayed, None
        if replayed and replayed.prompts == prompts and replayed.cache.length_tokens >= longest:
            cache = replayed.cache
            texts = [self._up_to_first_flip(scores, max_tokens) for scores in replayed.scores]
        else:
            del replayed
            cache = Cache(len(prompts), longest, self.rounding)
            texts = [_Text([], [], [], []) for _ in prompts]
            last = [len(prompt) - 1 for prompt in prompts]
            states = self.network.prefill(cache, prompts, last, lambda _: tick(0))
            self._extend(texts, torch.cat(states))
        for _ in range(max_tokens):
            spans = [
                Span(slot, len(prompts[slot]) + len(text.token_ids) - 1, text.token_ids[-1:])
                for slot, text in enumerate(texts)
                if len(text.token_ids) < max_tokens and not self._stopped(text)
            ]
            if spans:
                hidden = self.network.forward(cache, spans)
                self._extend([texts[span.slot] for span in spans], hidden)
            tick(len(prompts) / max_tokens)
        return [self._finish(text) for text in texts]

    def _extend(self, texts: list[_Text], hidden: Tensor) -> None:
        top_logprobs, top_ids = self._top(self.network.head(hidden))
        for row, text in enumerate(texts):
            text.token_ids.append(int(top_ids[row, 0]))
            text.hidden.append(hidden[row])
            text.top_ids.append(top_ids[row])
            text.top_logprobs.append(top_logprobs[row])

    def _top(self, logprobs: Tensor) -> tuple[Tensor, Tensor]:
        """Best first. Ties, which BF16 logits often have, go to the lower id, as in argmax."""
        values, ids = logprobs.topk(self.top_k)
        ids, by_id = ids.sort()
        values, by_value = values.gather(1, by_id).sort(descending=True, stable=True)
        return values.cpu(), ids.gather(1, by_value).int().cpu()

    def _score(self, hidden: Tensor, text: Scores) -> Scores:
        head, baseline = self.network.head, text.handle
        token_ids = torch.tensor(text.token_ids, device=hidden.device)
        chosen, tops, divergences = [], [], []
        rows_at_once = max(16, _LOGITS_AT_ONCE // head.vocabulary_size)
        for start in range(0, len(hidden), rows_at_once):
            rows = slice(start, start + rows_at_once)
            logprobs = head(hidden[rows])
            chosen.append(logprobs.gather(1, token_ids[rows, None])[:, 0].cpu())
            tops.append(self._top(logprobs))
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

    def _up_to_first_flip(self, replayed: Scores, max_tokens: int) -> _Text:
        """Greedy decoding would have written the replayed tokens, until it prefers another."""
        preferred = replayed.top_ids[:max_tokens, 0].tolist()
        count = common_prefix_length(preferred, replayed.token_ids) + 1
        stops = [i + 1 for i, token_id in enumerate(preferred) if token_id in self.network.stop_ids]
        count = min(count, len(preferred), *stops)
        return _Text(
            preferred[:count],
            list(replayed.handle.hidden[:count].to(self.network.device)),
            list(torch.from_numpy(replayed.top_ids[:count])),
            list(torch.from_numpy(replayed.top_logprobs[:count])),
        )

    def _stopped(self, text: _Text) -> bool:
        return text.token_ids[-1] in self.network.stop_ids

    def _finish(self, text: _Text) -> Scores:
        top_logprobs = torch.stack(text.top_logprobs).numpy()
        return Scores(
            text.token_ids,
            np.ascontiguousarray(top_logprobs[:, 0]),
            torch.stack(text.top_ids).numpy(),
            top_logprobs,
            finish_reason="stop" if self._stopped(text) else "length",
            handle=_States(self.network.head, torch.stack(text.hidden).cpu()),
        )
