"""Users' text in a terminal, which would obey the control characters in it."""

from collections.abc import Iterable, Sequence

from workbench.views.document.terminal import table_lines


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Aligned columns, with nothing cut short."""
    print(*table_lines(map(_cell, row) for row in (columns, *rows)), sep="\n")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "NULL" if value is None else str(value)
