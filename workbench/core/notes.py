"""Something to tell the user: a code for programs, and a sentence for people."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from workbench.core.words import Sentence, fill

Severity = Literal["stop", "warning", "info"]


@dataclass(frozen=True)
class Note:
    """Build one with `stop`, `warning` or `info`. Compare codes and values, never `text`."""

    # A code, and after a dot the case, where a code has several.
    key: str
    severity: Severity
    # A format string for `words.fill`, or a function that takes the values as keywords.
    template: Sentence = field(compare=False, repr=False)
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
        if isinstance(self.template, str):
            return fill(self.template, **self.values)
        return self.template(**self.values)

    def __str__(self) -> str:
        return self.text


def stop(key: str, template: Sentence, /, **values: Hashable) -> Note:
    return Note(key, "stop", template, tuple(values.items()))


def warning(key: str, template: Sentence, /, **values: Hashable) -> Note:
    return Note(key, "warning", template, tuple(values.items()))


def info(key: str, template: Sentence, /, **values: Hashable) -> Note:
    return Note(key, "info", template, tuple(values.items()))
