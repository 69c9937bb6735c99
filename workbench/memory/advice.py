"""One thing that the user should know."""

from typing import NamedTuple


class Advice(NamedTuple):
    code: str
    text: str
    stops: bool = False  # vLLM would not start

    def __str__(self) -> str:
        return self.text
