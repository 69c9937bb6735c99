"""Fleet sizes, as a terminal, a notebook and a page show them."""

from html import escape

from workbench.core.words import in_words
from workbench.decision.fleet_options import Fleets, Option
from workbench.views.html_blocks import html_list, html_table
from workbench.views.sentences.fleet import LIMIT_WORDS

_MOST_ROWS_PRINTED = 12


def option_rows(fleets: Fleets) -> list[dict[str, str]]:
    priced = any(each.cost_per_hour is not None for each in fleets.options)
    return [
        {
            "GPUs": f"{each.gpus:,} × {each.gpu}",
            "Precision": in_words(each.variant),
            "Replicas": _replicas(each),
            **({"Dollars an hour": _dollars(each.cost_per_hour)} if priced else {}),
            "p95 first token (ms)": f"{each.speed.p95_ttft_ms:,.0f}",
            "p95 per token (ms)": f"{each.speed.p95_tpot_ms:,.1f}",
            "Limited by": LIMIT_WORDS[each.limit],
            "Quality": _quality(each),
        }
        for each in fleets.options
    ]


def fleets_text(fleets: Fleets) -> str:
    lines = [fleets.answer_note.text, *(f"- {note}" for note in fleets.detail_notes)]
    if rows := option_rows(fleets):
        lines += ["", *text_table(rows[:_MOST_ROWS_PRINTED])]
        if len(rows) > _MOST_ROWS_PRINTED:
            lines.append(f"and {len(rows) - _MOST_ROWS_PRINTED} more, in --json or to_frame()")
        lines += ["", "Start each replica of the first option with:", fleets.options[0].command]
    return "\n".join(lines)


def fleets_html(fleets: Fleets) -> str:
    parts = [f"<p><b>{escape(fleets.answer_note.text)}</b></p>"]
    if fleets.best:
        parts += [html_table(option_rows(fleets)), f"<pre>{escape(fleets.best.command)}</pre>"]
    return "".join([*parts, html_list(note.text for note in fleets.detail_notes)])


def text_table(rows: list[dict[str, str]]) -> list[str]:
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def _replicas(option: Option) -> str:
    settings = option.roofline.plan.settings
    sizes = {"TP": settings.tp, "PP": settings.pp, "DP": settings.dp}
    split = ", ".join(f"{name} {size}" for name, size in sizes.items() if size > 1)
    return f"{option.replicas:,}" + (f" ({split})" if split else "")


def _dollars(amount: float | None) -> str:
    return "no price" if amount is None else f"{amount:,.2f}"


def _quality(option: Option) -> str:
    if option.variant == option.baseline:
        return "the baseline"
    if not (quality := option.quality):
        return "not measured"
    partly = ", in other conditions" * (
        quality.verdict == "within_margin" and bool(option.quality_gaps)
    )
    return f"{quality.verdict.replace('_', ' ')} ({quality.origin}{partly})"
