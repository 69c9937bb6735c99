"""Users' text in a terminal, which would obey the control characters in it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text on one line, with control characters written as escapes."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Aligned columns, with nothing cut short."""
    lines = [[_cell(value) for value in row] for row in (columns, *rows)]
    widths = [min(60, max(map(_width, column))) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (
            text + " " * (most - _width(text)) for text, most in zip(line, widths, strict=True)
        )
        print("  ".join(padded).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "NULL" if value is None else printable(str(value))


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
