"""What an engine returns for one prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Scores:
    """A continuation, and the model's distribution at each of its positions."""

    token_ids: list[int]
    logprobs: NDArray[np.float32]  # of token_ids; NaN where the engine did not say
    top_ids: NDArray[np.int32]  # positions × k, best first
    top_logprobs: NDArray[np.float32]
    finish_reason: str | None = None
    # From the baseline over the whole vocabulary, where the engine can compute that.
    kl_nats: NDArray[np.float32] | None = None
    # Lets the engine that made these scores rebuild their whole distributions.
    handle: Any = None

    def first(self, count: int) -> "Scores":
        return replace(
            self,
            token_ids=self.token_ids[:count],
            logprobs=self.logprobs[:count],
            top_ids=self.top_ids[:count],
            top_logprobs=self.top_logprobs[:count],
            kl_nats=None if self.kl_nats is None else self.kl_nats[:count],
        )


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
