"""One prompt under several variants, a token at a time, in the form that vLLM's streams have."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from itertools import zip_longest

from workbench.engines.growth import Growth
from workbench.engines.torch.session import TorchSession


def stream(
    sessions: Sequence[TorchSession], prompt: list[int], max_tokens: int, seed: int | None
) -> Generator[list[Growth], None, None]:
    """Variants that share weights share a batch."""

    def steps(places: list[int]) -> Iterator[list[Growth]]:
        session = sessions[places[0]].joined([sessions[place] for place in places[1:]])
        texts = session.new_texts([prompt], None if seed is None else [seed])
        for slots in session.write(texts, max_tokens):
            yield [
                Growth(places[slot], texts[slot].token_ids[-1:], texts[slot].finish_reason)
                for slot in slots
            ]

    by_weights: dict[object, list[int]] = defaultdict(list)
    for place, each in enumerate(sessions):
        by_weights[each.network, each.fp8_weights].append(place)
    for parts in zip_longest(*map(steps, by_weights.values())):
        yield [growth for part in parts if part for growth in part]
