"""Text whose characters remember where they were written, and which of them are not known.

A value keeps this through YAML, variables and nested shells, so it can be cited and edited.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

# Stands for text that cannot be told from the file. Parsers take it for a letter.
UNKNOWN = "\ue000"
HOLDS_OPTION = re.compile(r"(?<!\S)--?[A-Za-z]")
_SPACES = re.compile(r"\s*")
# Quotes and escapes that may stand between two characters of a value.
_MOST_SKIPPED = 4

Span = tuple[int, int]


class Place(NamedTuple):
    start: int  # in the file, or -1 for text from elsewhere
    end: int
    # The line of the file, or another file's name. For `UNKNOWN`, what it depends on.
    origin: int | str


@dataclass(frozen=True)
class Text:
    value: str = ""
    places: tuple[Place, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of_file(cls, value: str) -> "Text":
        places, line = [], 1
        for index, character in enumerate(value):
            places.append(Place(index, index + 1, line))
            line += character == "\n"
        return cls(value, tuple(places))

    @classmethod
    def of(cls, value: str, origin: int | str) -> "Text":
        """Text that no edit can reach."""
        return cls(value, (Place(-1, -1, origin),) * len(value))

    @classmethod
    def unknown(cls, cause: str) -> "Text":
        return cls.of(UNKNOWN, cause)

    @classmethod
    def joined(cls, parts: Iterable["Text"], between: str = "") -> "Text":
        gap = cls.of(between, "")
        every = [each for part in parts for each in (gap, part)][1:]
        places = chain.from_iterable(each.places for each in every)
        return cls("".join(each.value for each in every), tuple(places))

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, part: slice) -> "Text":
        return Text(self.value[part], self.places[part])

    def __add__(self, other: "Text") -> "Text":
        return Text(self.value + other.value, self.places + other.places)

    @property
    def cause(self) -> str | None:
        """What its first unknown part depends on. None if all of it is known."""
        index = self.value.find(UNKNOWN)
        return str(self.places[index].origin) if index >= 0 else None

    @property
    def where(self) -> str:
        """`line 3`, or the name of the file that it came from."""
        pairs = zip(self.value, self.places, strict=True)
        origin = next((at.origin for each, at in pairs if each != UNKNOWN and at.origin), "")
        return f"line {origin}" if isinstance(origin, int) else origin

    @property
    def spelled(self) -> str:
        """With `${NAME}` for each part that is unknown."""
        return re.sub(
            UNKNOWN, lambda found: as_variable(self.places[found.start()].origin), self.value
        )

    @property
    def span(self) -> Span | None:
        start, end = (self.places[0].start, self.places[-1].end) if self else (-1, -1)
        return (start, end) if 0 <= start < end else None

    def standing_at(self, reference: "Text") -> "Text":
        """The value of a variable. An edit replaces its reference, unless it holds whole flags."""
        if HOLDS_OPTION.search(self.value):
            return self
        start, end = reference.span or (-1, -1)
        moved = {origin: Place(start, end, origin) for origin in {at.origin for at in self.places}}
        return Text(self.value, tuple(moved[at.origin] for at in self.places))

    def replaced(self, pattern: str, by: "str | Callable[[re.Match[str]], Text]") -> "Text":
        parts, done = [], 0
        for found in re.finditer(pattern, self.value):
            old = self[found.start() : found.end()]
            new = Text(by, old.places[:1] * len(by)) if isinstance(by, str) else by(found)
            parts += [self[done : found.start()], new]
            done = found.end()
        return Text.joined([*parts, self[done:]]) if parts else self

    def tokens(self) -> list["Text"]:
        return [self[slice(*found.span())] for found in re.finditer(r"\S+", self.value)]

    def stripped(self) -> "Text":
        return self[len(self) - len(self.value.lstrip()) : len(self.value.rstrip())]

    def read_as(self, value: str) -> "Text":
        """What a parser made of this text, by dropping quotes, escapes and line breaks."""
        places: list[Place] = []
        done, last = 0, self.places[0] if self else Place(-1, -1, "")
        for character in value:
            if not character.isspace():
                done = _SPACES.match(self.value, done).end()  # type: ignore[union-attr]
                if (found := self.value.find(character, done, done + _MOST_SKIPPED)) >= 0:
                    done, last = found + 1, self.places[found]
                    places.append(last)
                    continue
            places.append(Place(last.end, last.end, last.origin))
        return Text(value, tuple(places))


@dataclass(frozen=True)
class Word:
    """One argument of a command."""

    text: Text
    span: Span | None = field(default=None, compare=False)  # with its quotes
    # A shell's word, an item of a YAML list with dashes or with brackets, or a YAML key's value.
    form: Literal["shell", "item", "flow", "setting"] = field(default="shell", compare=False)
    within: "Word | None" = field(default=None, compare=False)  # an item that holds several
    reference: Span | None = field(default=None, compare=False)  # the `$NAME` that brought it in

    @property
    def value(self) -> str:
        return self.text.value


def doubted(text: Text, cause: str) -> Text:
    """Words that may or may not be there."""
    return Text.joined((token + Text.unknown(cause) for token in text.tokens()), " ")


def as_variable(cause: object) -> str:
    return "${" + "_".join(re.findall(r"\w+", str(cause)[:80])) + "}"
