"""What arithmetic has to say, as data. `views.sentences` has the words for it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["stop", "warning", "info"]


@dataclass(frozen=True)
class Note:
    """Build one with `stop`, `warning` or `info`. Compare codes and values, never `text`."""

    # Names the sentence: a code, and after a dot the case, where a code has several.
    key: str
    severity: Severity
    items: tuple[tuple[str, Hashable], ...] = ()

    @property
    def code(self) -> str:
        return self.key.partition(".")[0]

    @property
    def values(self) -> dict[str, Hashable]:
        return dict(self.items)

    @property
    def stops(self) -> bool:
        """vLLM would not start."""
        return self.severity == "stop"

    @property
    def text(self) -> str:
        """The note in words."""
        # The one import that points up, so that results can word themselves in a notebook.
        from workbench.views.sentences import say

        return say(self)

    def __str__(self) -> str:
        return self.text


def stop(key: str, /, **values: Hashable) -> Note:
    return Note(key, "stop", tuple(values.items()))


def warning(key: str, /, **values: Hashable) -> Note:
    return Note(key, "warning", tuple(values.items()))


def info(key: str, /, **values: Hashable) -> Note:
    return Note(key, "info", tuple(values.items()))
