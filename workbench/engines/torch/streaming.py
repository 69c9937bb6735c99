"""The torch engine's side-by-side steps, in the form that vLLM's streams have."""

from collections.abc import Generator, Sequence

from workbench.engines.growth import Growth
from workbench.engines.torch.session import TorchSession
from workbench.engines.torch.side_by_side import side_by_side


def stream(
    sessions: Sequence[TorchSession], prompt: list[int], max_tokens: int, seed: int | None
) -> Generator[list[Growth], None, None]:
    def growth(place: int, token_id: int, count: int) -> Growth:
        if token_id in sessions[place].network.stop_ids:
            return Growth(place, [token_id], "stop")
        return Growth(place, [token_id], "length" if count == max_tokens else None)

    for count, step in enumerate(side_by_side(sessions, prompt, max_tokens, seed), start=1):
        yield [growth(place, token_id, count) for place, (token_id, _) in step.items()]
