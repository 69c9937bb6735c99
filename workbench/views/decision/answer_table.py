"""Fit, speed, quality and cost, with the baseline beside each FP8 choice."""

from html import escape
from typing import NamedTuple

from workbench.core.words import counted, in_words
from workbench.decision.answer import Answer, Column
from workbench.views.sentences.cost import price
from workbench.views.theme import variant_colour

_VERDICTS = {
    "within_margin": "Passes",
    "degraded": "Output got worse",
    "inconclusive": "Too close to call",
}
# Colours are translucent or inherited, so that one style suits light and dark.
_STYLE = """<style>
.kv-answer { overflow-x: auto }
.kv-answer table { width: 100%; min-width: 46rem; table-layout: fixed; border-collapse: collapse }
.kv-answer th, .kv-answer td { padding: .25rem .6rem; text-align: left; vertical-align: top;
  line-height: 1.3; border-bottom: 1px solid rgba(138, 143, 152, .3) }
.kv-answer small { display: block; font-size: .8rem; font-weight: 400; opacity: .75 }
.kv-answer .chosen { background: rgba(33, 195, 84, .13) }
.kv-answer td.out { opacity: .7 }
</style>"""


class Cell(NamedTuple):
    figure: str
    detail: str = ""
    origin: str = ""


def answer_rows(answer: Answer) -> dict[Cell, list[Cell]]:
    """Each row's heading, and its cell for each pair."""
    rows = {
        Cell("Fit", f"requests of {answer.load.total_len:,} tokens"): _fit,
        Cell(
            "Speed", "for 95% of requests" if answer.sized else "output of the whole server"
        ): _speed,
        Cell("Quality", f"against {in_words(answer.columns[0].variant)}"): _quality,
        _cost_heading(answer): _fleet if answer.sized else _cost,
    }
    return {head: [cell(answer, each) for each in answer.columns] for head, cell in rows.items()}


def answer_html(answer: Answer, today: str | None = None) -> str:
    """`today` is the variant that the user's deployment serves."""
    kinds = [
        "chosen" if each is answer.chosen else "out" if each.candidate.ruled_out_note else ""
        for each in answer.columns
    ]
    lines = ['<tr><td style="width: 15%"></td>']
    for column, kind in zip(answer.columns, kinds, strict=True):
        marks = {"chosen": ["recommended"], "out": ["ruled out"]}.get(kind, [])
        marks += ["yours today"] * (column.variant == today)
        head = Cell(in_words(column.variant), " · ".join([column.variant, *marks]))
        rule = f"border-bottom: 3px solid {variant_colour(column.variant)}"
        lines.append(f'<th scope="col" class="{kind}" style="{rule}">{_html(head)}</th>')
    for head, cells in answer_rows(answer).items():
        lines.append(f'</tr><tr><th scope="row">{_html(head)}</th>')
        lines += [f'<td class="{k}">{_html(c)}</td>' for c, k in zip(cells, kinds, strict=True)]
    return f'{_STYLE}<div class="kv-answer"><table>{"".join(lines)}</tr></table></div>'


def _html(cell: Cell) -> str:
    below = " · ".join(filter(None, [cell.detail, cell.origin]))
    return f"{escape(cell.figure)}<small>{escape(below)}</small>"


def _fit(answer: Answer, column: Column) -> Cell:
    candidate, baseline = column.candidate, answer.columns[0]
    if not column.runs:
        if answer.sized:
            return Cell("–")
        why = candidate.ruled_out_note
        words = {
            "ruled_out.too_long": "Requests are too long",
            "ruled_out.overruled": "vLLM overrules this cache",
        }.get(why.key if why else "", "Does not start")
        return Cell(words, origin="predicted")
    held = candidate.capacity_requests
    if fleet := column.fleet:
        servers = (
            f"{counted(fleet.replicas, 'server')} of {counted(fleet.setup.flags.gpu_count, 'GPU')}"
        )
        return Cell(f"Holds {held:,.0f} on each server", servers, "predicted")
    details = ["with tuned flags"] * column.tuned + ["some must wait"] * candidate.queues
    if column is not baseline and baseline.runs and baseline.candidate.capacity_requests:
        details.insert(0, f"{held / baseline.candidate.capacity_requests:.1f}× as many")
    return Cell(f"Holds {held:,.{int(held < 10)}f} at once", ", ".join(details), "predicted")


def _speed(answer: Answer, column: Column) -> Cell:
    if not column.runs:
        return Cell("–")
    timed = column.candidate.timed
    first = f"{timed.ttft_ms:,.0f} ms" if timed.ttft_ms < 1000 else f"{timed.ttft_ms / 1e3:,.1f} s"
    if answer.sized:
        return Cell(f"First token in {first}", f"then {timed.tpot_ms:,.1f} ms each", timed.origin)
    return Cell(
        f"{timed.output_tokens_per_s:,.0f} tokens/s{_change(_gain(answer, column))}",
        f"first in {first}, then {timed.tpot_ms:,.1f} ms each",
        timed.origin,
    )


def _gain(answer: Answer, column: Column) -> float | None:
    """Throughput over the baseline's. Across origins, it would show the prediction's error."""
    baseline = answer.columns[0]
    if column is baseline or not baseline.runs or column.origin != baseline.origin:
        return None
    return column.candidate.timed.output_tokens_per_s / baseline.candidate.timed.output_tokens_per_s


def _change(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f" ({ratio - 1:+.0%})".replace("-", "−") if abs(ratio - 1) >= 0.005 else " (the same)"


def _quality(answer: Answer, column: Column) -> Cell:
    quality, why = column.candidate.quality, column.candidate.ruled_out_note
    if column is answer.columns[0]:
        return Cell("The reference")
    if not quality:
        if why and why.key == "ruled_out.degraded_half":
            return Cell("Not tested", f"output got worse with {in_words(str(why.values['half']))}")
        return Cell("Not known yet", "no run with this model")
    tested = f"tested to {quality.context_tokens:,} tokens" if quality.context_tokens else ""
    partly = column.candidate.passed and not column.proven
    words = "Passed, but not for this case" if partly else _VERDICTS[quality.verdict]
    release = f" on vLLM {quality.release}" if quality.release else ""
    return Cell(words, tested + release, quality.origin)


def _cost_heading(answer: Answer) -> Cell:
    if answer.sized:
        return Cell("Cost", "to meet your targets")
    return Cell("Cost", "of a million output tokens")


def _cost(answer: Answer, column: Column) -> Cell:
    if not column.runs:
        return Cell("–")
    hours, gain = answer.gpu_hours_per_million(column), _gain(answer, column)
    change = _change(gain and 1 / gain)
    time = f"{60 * hours:,.1f} GPU-minutes" if hours < 2 else f"{hours:,.1f} GPU-hours"
    if answer.gpu_per_hour is not None:
        dollars = price(hours * answer.gpu_per_hour)
        return Cell(f"${dollars}{change}", f"{time} at your price", column.origin)
    same_work = f"{10 / gain:,.1f} GPUs do the work of 10" if gain else ""
    return Cell(time + change, same_work, column.origin)


def _fleet(answer: Answer, column: Column) -> Cell:
    if column.fleet is None:
        return Cell("–", "the reason is below")
    gpus = counted(column.fleet.gpus, "GPU")
    if answer.gpu_per_hour is None:
        return Cell(gpus, origin="predicted")
    dollars = column.fleet.gpus * answer.gpu_per_hour
    return Cell(f"${dollars:,.2f} an hour", f"{gpus} at your price", "predicted")
