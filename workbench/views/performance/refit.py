"""The speed model's errors on published runs."""

from html import escape

from workbench.views.html_blocks import html_table

# For each kind of figure: the median error, and the number of figures.
Errors = dict[str, tuple[float, int]]

_COLUMNS = {
    "decode": "Decoding",
    "ttft": "TTFT",
    "throughput": "Throughput",
    "ratio": "Dtype ratio",
    "tail_ttft": "Tail TTFT",
    "tail_tpot": "Tail TPOT",
}
_HEADING = "Median errors with each source left out of the fit, and the number of figures:"


def refit_text(
    errors: dict[str, Errors],
    held: tuple[int, int],
    constants: dict[str, float],
    widths: dict[str, float],
) -> str:
    rows = _rows(errors)
    first = max(map(len, errors)) + 2
    table = [
        f"{source:{first}}" + "".join(f"{cell:>13}" for cell in cells)
        for source, *cells in [list(rows[0]), *(row.values() for row in rows)]
    ]
    return "\n".join(
        [
            _HEADING,
            *table,
            "",
            _held(*held),
            "",
            "Constants, fitted to every source that is not in doubt:",
            *(f"  {name} = {value:g}" for name, value in constants.items()),
            "Half-widths of the ranges, as natural logarithms:",
            *(f"  {name} = {value:g}" for name, value in widths.items()),
        ]
    )


def refit_html(errors: dict[str, Errors], held: tuple[int, int]) -> str:
    return f"<p>{_HEADING}</p>{html_table(_rows(errors))}<p>{escape(_held(*held))}</p>"


def _rows(errors: dict[str, Errors]) -> list[dict[str, str]]:
    return [
        {"Source": source}
        | {
            title: f"{row[kind][0]:.1%} ({row[kind][1]})" if kind in row else ""
            for kind, title in _COLUMNS.items()
        }
        for source, row in errors.items()
    ]


def _held(inside: int, figures: int) -> str:
    return (
        f"Ranges set without a source hold {inside} of {figures} figures ({inside / figures:.0%})."
    )
