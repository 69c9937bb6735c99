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

    @classmethod
    def unscored(cls, token_ids: list[int], top_k: int) -> "Scores":
        """A text for which the engine gave no usable distribution at any position."""
        top_ids = np.repeat(np.array(token_ids, np.int32)[:, None], top_k, axis=1)
        top_logprobs = np.full(top_ids.shape, np.nan, np.float32)
        return cls(token_ids, top_logprobs[:, 0], top_ids, top_logprobs)

    @property
    def broken(self) -> NDArray[np.bool_]:
        """The positions whose distribution is not made of finite numbers."""
        return np.logical_not(np.isfinite(self.top_logprobs).all(axis=1))

    def first(self, count: int) -> "Scores":
        return self.part(slice(count))

    def after(self, count: int) -> "Scores":
        return self.part(slice(count, None))

    def equals(self, other: "Scores") -> bool:
        """To the last bit."""
        return (
            self.token_ids == other.token_ids
            and np.array_equal(self.logprobs, other.logprobs, equal_nan=True)
            and np.array_equal(self.top_logprobs, other.top_logprobs)
        )

    def part(self, positions: slice) -> "Scores":
        """The handle stays that of the whole."""
        return replace(
            self,
            token_ids=self.token_ids[positions],
            logprobs=self.logprobs[positions],
            top_ids=self.top_ids[positions],
            top_logprobs=self.top_logprobs[positions],
            kl_nats=None if self.kl_nats is None else self.kl_nats[positions],
        )


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
