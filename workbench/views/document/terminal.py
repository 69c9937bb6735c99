"""A document as plain text."""

import unicodedata
from collections.abc import Iterable, Sequence

from workbench.core.outside_text import printable
from workbench.views.document import blocks as b

_WIDEST_COLUMN = 60


def to_text(document: b.Document) -> str:
    return "\n\n".join("\n".join(lines) for lines in map(_lines, document) if lines)


def table_lines(rows: Iterable[Iterable[str]]) -> list[str]:
    """Aligned columns, with nothing cut short."""
    cells = [[*map(printable, row)] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(_width, column))) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            text + " " * (most - _width(text)) for text, most in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def _lines(block: b.Block) -> Sequence[str]:
    match block:
        case b.Lead(text) | b.Heading(text) | b.Text(text):
            return [printable(text)] if text else []
        case b.Warnings(items):
            return [f"! {printable(item)}" for item in items]
        case b.Bullets(items):
            return [f"- {printable(item)}" for item in items]
        case b.Table(rows) if rows:
            return table_lines([rows[0], *(row.values() for row in rows)])
        case b.Grid(rows, columns):
            lines = []
            for column in columns:
                cells = (
                    (f"  {row.figure}", str(c)) for row, c in zip(rows, column.cells, strict=True)
                )
                lines += [printable(str(column.head)), *table_lines(cells)]
            return lines
        case b.Code(text):
            return [*map(printable, text.rstrip("\n").split("\n"))]
        case b.Quote(label, text, marked):
            return [printable(f"{label}: {text}{marked}")]
        case b.Section(title, blocks) if body := to_text(blocks):
            return [f"{printable(title)}:", body]
        case b.Cards(cards):
            return [to_text(cards)]
    return []


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
