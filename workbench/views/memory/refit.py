"""The memory model's refit, in words and tables."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from workbench.memory.constants import SHIPPED
from workbench.views.html_blocks import html_list, html_table

if TYPE_CHECKING:
    from workbench.memory.fit import Fit, Outcome


class Score(TypedDict):
    """Errors and widths are shares of the logged cache."""

    startups: int
    median_error: float
    worst_error: float
    held: int
    median_width: float


def score(outcomes: "Sequence[Outcome]") -> Score:
    errors = [abs(each.error) for each in outcomes]
    return Score(
        startups=len(outcomes),
        median_error=statistics.median(errors),
        worst_error=max(errors),
        held=sum(each.held for each in outcomes),
        median_width=statistics.median(each.width for each in outcomes),
    )


def scores_by_source(outcomes: "Sequence[Outcome]") -> dict[str, Score]:
    sources = dict.fromkeys(each.source for each in outcomes)
    return {name: score([each for each in outcomes if each.source == name]) for name in sources}


def refit_text(fit: "Fit") -> str:
    tables = (_aligned(_source_rows(fit)), _aligned(_constant_rows(fit)))
    return "\n\n".join(["\n".join(_findings(fit)), *tables])


def refit_html(fit: "Fit") -> str:
    tables = html_table(_source_rows(fit)) + html_table(_constant_rows(fit))
    return html_list(_findings(fit)) + tables


def _findings(fit: "Fit") -> list[str]:
    every, strict = score(fit.left_out), score(fit.strictly_left_out)
    return [
        f"{every['startups']} published start-ups were each predicted without their own source. "
        f"The cache's size was off by a median of {every['median_error']:.1%}.",
        f"The range is set to hold {every['held']} of them. With its width too chosen without "
        f"their source, it holds {strict['held']}.",
    ]


def _source_rows(fit: "Fit") -> list[dict[str, str]]:
    return [
        {
            "Source left out": name,
            "Median error": f"{each['median_error']:.1%}",
            "Worst": f"{each['worst_error']:.1%}",
            "Range holds": f"{each['held']} of {each['startups']}",
            "Median width": f"{each['median_width']:.1%}",
        }
        for name, each in (scores_by_source(fit.left_out) | {"All": score(fit.left_out)}).items()
    ]


def _constant_rows(fit: "Fit") -> list[dict[str, str]]:
    return [
        {"Constant": name, "Refitted": f"{refitted:.2f}", "Shipped": f"{shipped:.2f}"}
        for name, refitted, shipped in zip(SHIPPED._fields, fit.constants, SHIPPED, strict=True)
    ]


def _aligned(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
