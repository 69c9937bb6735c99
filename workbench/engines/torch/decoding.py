"""The decode loop: one token for each unfinished text at every step, greedy or sampled."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from workbench.engines.torch.attention import Cache, Span
from workbench.engines.torch.network import Network


@dataclass(frozen=True)
class Sampler:
    """Gumbel-max sampling, with noise that depends on the seed and the position alone.

    So a batch's shape changes nothing, and variants part only where their distributions differ.
    """

    temperature: float
    seed: int

    def pick(self, logprobs: Tensor, position: int) -> int:
        # In float32 a draw is exactly 0 often enough to force a random token now and then.
        draws = np.random.default_rng([self.seed % 2**64, position]).standard_exponential(
            len(logprobs)
        )
        noise = torch.from_numpy(draws).to(logprobs.device).log_().mul_(-self.temperature)
        return int(noise.add_(logprobs).argmax())


@dataclass
class Text:
    """A continuation in progress, with a row in each list for every token."""

    prompt: list[int]
    sampler: Sampler | None = None
    finish_reason: Literal["stop", "length"] | None = None
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    hidden: list[Tensor] = field(default_factory=list)
    top_ids: list[Tensor] = field(default_factory=list)
    top_logprobs: list[Tensor] = field(default_factory=list)

    def append(self, hidden: Tensor, logprobs: Tensor | None, best: tuple[Tensor, Tensor]) -> None:
        """Choose the next token. Only sampling needs the whole distribution."""
        top_logprobs, top_ids = best
        token_id, logprob = int(top_ids[0]), top_logprobs[0]
        if self.sampler:
            assert logprobs is not None
            token_id = self.sampler.pick(logprobs, len(self.token_ids))
            logprob = logprobs[token_id]
        self.token_ids.append(token_id)
        self.logprobs.append(float(logprob))
        self.hidden.append(hidden)
        self.top_ids.append(top_ids)
        self.top_logprobs.append(top_logprobs)


def top(logprobs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Best first. Ties, which BF16 logits often have, go to the lower id, as in argmax."""
    values, ids = logprobs.topk(count)
    ids, by_id = ids.sort()
    values, by_value = values.gather(1, by_id).sort(descending=True, stable=True)
    return values.cpu(), ids.gather(1, by_value).int().cpu()


@dataclass(frozen=True)
class Decoder:
    network: Network
    max_tokens: int
    top_k: int

    def append(
        self, text: Text, hidden: Tensor, logprobs: Tensor | None, best: tuple[Tensor, Tensor]
    ) -> None:
        """Choose the text's next token, and note whether it is the last."""
        text.append(hidden, logprobs, best)
        if text.token_ids[-1] in self.network.stop_ids:
            text.finish_reason = "stop"
        elif len(text.token_ids) >= self.max_tokens:
            text.finish_reason = "length"

    @torch.inference_mode()
    def extend(self, texts: list[Text], hidden: Tensor) -> None:
        logprobs = self.network.head(hidden)
        bests = zip(*top(logprobs, self.top_k), strict=True)
        for text, state, row, best in zip(texts, hidden, logprobs, bests, strict=True):
            self.append(text, state, row, best)

    @torch.inference_mode()
    def steps(self, cache: Cache, texts: list[Text]) -> Iterator[list[int]]:
        """Yield the slots that grew at each step. The cache holds all but each last token."""
        while spans := [
            Span(slot, len(text.prompt) + len(text.token_ids) - 1, text.token_ids[-1:])
            for slot, text in enumerate(texts)
            if not text.finish_reason
        ]:
            self.extend([texts[span.slot] for span in spans], self.network.forward(cache, spans))
            yield [span.slot for span in spans]
