"""One prompt under several variants, a token at a time. Those that share weights share a batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from workbench.engines.torch.attention import Cache, Rounding, current_step
from workbench.engines.torch.decoding import Decoder
from workbench.engines.torch.session import TorchSession

# By the session's index: the token that it wrote, and that token's logprob.
NewTokens = dict[int, tuple[int, float]]


def side_by_side(
    sessions: Sequence[TorchSession], prompt: list[int], max_tokens: int, seed: int | None = None
) -> Iterator[NewTokens]:
    """Yield each step's tokens, for the sessions that have not finished."""
    batches: dict[object, dict[int, TorchSession]] = defaultdict(dict)
    for index, session in enumerate(sessions):
        batches[session.network, session.fp8_weights][index] = session
    streams = [_one_batch(batch, prompt, max_tokens, seed) for batch in batches.values()]
    for parts in zip_longest(*streams):
        yield {index: token for part in parts if part for index, token in part.items()}


def _one_batch(
    sessions: dict[int, TorchSession], prompt: list[int], max_tokens: int, seed: int | None
) -> Iterator[NewTokens]:
    indices, members = list(sessions), list(sessions.values())
    first = members[0]
    rounding = _by_slot([each.rounding for each in members])
    cache = Cache(len(members), len(prompt) + max_tokens, rounding, first.fp8_weights)
    texts = [each.new_text(prompt, seed) for each in members]
    decoder = Decoder(first.network, max_tokens, first.top_k)
    last = [len(prompt) - 1] * len(texts)
    states = first.network.prefill(cache, [prompt] * len(texts), last, lambda _: None, share=False)
    decoder.extend(texts, torch.cat(states))

    def newest(slots: Sequence[int]) -> NewTokens:
        return {indices[s]: (texts[s].token_ids[-1], texts[s].logprobs[-1]) for s in slots}

    yield newest(range(len(texts)))
    yield from map(newest, decoder.steps(cache, texts))


def _by_slot(roundings: list[Rounding]) -> Rounding:
    def rounded(layer: int, *heads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        spans = current_step.get().spans
        lengths = [len(span.token_ids) for span in spans]
        pieces = zip(spans, *(each.split(lengths, dim=1) for each in heads), strict=True)
        done = [roundings[span.slot](layer, *piece) for span, *piece in pieces]
        query, key, value = (torch.cat(parts, dim=1) for parts in zip(*done, strict=True))
        return query, key, value

    return rounded
