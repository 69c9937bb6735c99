"""How far the memory and speed models are off on published runs, in words and tables."""

from workbench.memory.constants import SHIPPED
from workbench.memory.fit import Fit, score, scores_by_source
from workbench.performance.refit import SpeedFit
from workbench.views.document import blocks as b

_COLUMNS = {
    "decode": "Decoding",
    "ttft": "TTFT",
    "throughput": "Throughput",
    "ratio": "Dtype ratio",
    "tail_ttft": "Tail TTFT",
    "tail_tpot": "Tail TPOT",
}
_HEADING = "Median errors with each source left out of the fit, and the number of figures:"


def memory_document(fit: Fit) -> b.Document:
    return [b.Bullets(_findings(fit)), b.Table(_source_rows(fit)), b.Table(_constant_rows(fit))]


def speed_document(fit: SpeedFit) -> b.Document:
    def listed(title: str, values: dict[str, float]) -> b.Section:
        return b.Section(title, [b.Bullets([f"{k} = {v:g}" for k, v in values.items()])])

    return [
        b.Text(_HEADING),
        b.Table(_error_rows(fit)),
        b.Text(_held(*fit.held)),
        listed("Constants, fitted to every source that is not in doubt", vars(fit.constants)),
        listed("Half-widths of the ranges, as natural logarithms", fit.widths),
    ]


def _findings(fit: Fit) -> list[str]:
    every, strict = score(fit.left_out), score(fit.strictly_left_out)
    return [
        f"{every['startups']} published start-ups were each predicted without their own source. "
        f"The cache's size was off by a median of {every['median_error']:.1%}.",
        f"The range is set to hold {every['held']} of them. With its width too chosen without "
        f"their source, it holds {strict['held']}.",
    ]


def _source_rows(fit: Fit) -> list[dict[str, str]]:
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


def _constant_rows(fit: Fit) -> list[dict[str, str]]:
    return [
        {"Constant": name, "Refitted": f"{refitted:.2f}", "Shipped": f"{shipped:.2f}"}
        for name, refitted, shipped in zip(SHIPPED._fields, fit.constants, SHIPPED, strict=True)
    ]


def _error_rows(fit: SpeedFit) -> list[dict[str, str]]:
    return [
        {"Source": source}
        | {
            title: f"{row[kind][0]:.1%} ({row[kind][1]})" if kind in row else ""
            for kind, title in _COLUMNS.items()
        }
        for source, row in fit.errors.items()
    ]


def _held(inside: int, figures: int) -> str:
    return (
        f"Ranges set without a source hold {inside} of {figures} figures ({inside / figures:.0%})."
    )
