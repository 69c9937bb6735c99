"""Users' text in a terminal, which would obey the control characters in it."""

import unicodedata
from collections.abc import Iterable, Sequence

from workbench.core.outside_text import printable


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
