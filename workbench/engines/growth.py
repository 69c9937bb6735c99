"""What either engine passes on while it streams."""

from typing import Literal, NamedTuple


class Growth(NamedTuple):
    """The newest tokens of one reply."""

    # Its session's place among those that stream together.
    place: int
    token_ids: list[int]
    finish_reason: Literal["stop", "length"] | None = None
    # Since the request was sent. None from an emulation, whose time says nothing about FP8.
    elapsed_s: float | None = None
