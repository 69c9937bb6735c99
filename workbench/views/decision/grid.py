"""Fit, speed, quality and cost, with the baseline beside each FP8 choice."""

from collections.abc import Callable

from workbench.core.words import counted, in_words, per_second, token_price
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.decision.fleet import BINDING_WORDS
from workbench.performance.predict.speed_advice import is_overloaded
from workbench.views.decision.evidence import fault_cell, published_cell
from workbench.views.document.blocks import Cell, Column, Grid, Table
from workbench.views.theme import variant_colour

_VERDICTS = {
    "within_margin": "Passes",
    "degraded": "Outside your margins",
    "inconclusive": "Too close to call",
}
_OBSTACLES = {
    "ruled_out.too_long": "Requests are too long",
    "ruled_out.overruled": "vLLM overrules this cache",
    "ruled_out.tight": "May not start",
    "no_fleet.too_slow": "Misses a target",
    "no_fleet.capped": "Cannot reach the rate",
    "no_fleet.too_few": "Needs more GPUs",
}
_NOTHING = Cell("–")


def grid(decision: Decision, gpu: str, today: str | None = None) -> Grid:
    """The variants on one kind of GPU. `today` is the one that the user's deployment serves."""
    rivals, goal, load = decision.on_gpu(gpu), decision.question.goal, decision.question.load
    assert load
    rows: dict[Cell, Callable[[Decision, Evaluation], Cell]] = {
        Cell(
            "Fit",
            f"{'conversation' if load.turns > 1 else 'request'}s of {load.total_len:,} tokens",
        ): _fit,
        Cell(
            "Speed", "for 95% of requests" if goal.is_fleet else "output of the whole server"
        ): _speed,
        Cell("Quality", f"against {in_words(rivals[0].variant)}"): _quality,
    }
    if goal.fleet_gpus:
        rows[Cell("Rate", "within your targets")] = _rate
    if goal.is_fleet:
        rows[Cell("Cost", "to meet your targets")] = _fleet_cost
    else:
        rows[Cell("Cost", "of a million output tokens")] = _token_cost
    columns = []
    for each in rivals:
        marks = ["recommended"] * (each is decision.chosen) + ["ruled out"] * bool(each.ruled_out)
        head = Cell(
            in_words(each.variant),
            " · ".join([each.name, *marks, *["yours today"] * (each.name == today)]),
        )
        cells = [cell(decision, each) for cell in rows.values()]
        column = Column(head, cells, variant_colour(each.name), "out" if each.ruled_out else "")
        columns.append(column._replace(standing="chosen") if each is decision.chosen else column)
    return Grid(list(rows), columns)


def options_table(decision: Decision) -> Table:
    """Every fleet, over all kinds of GPU."""
    priced = any(each.cost_per_hour is not None for each in decision.options)
    rows = []
    for each in decision.options:
        speed, dollars = each.served.speed, each.cost_per_hour
        row = {"GPUs": f"{each.gpus:,} × {each.gpu}", "Precision": in_words(each.variant)}
        row["Servers"] = _servers(each)
        if decision.question.goal.fleet_gpus:
            row["Requests a second"] = f"{each.served.load.request_rate:,g}"
        if priced:
            row["Dollars an hour"] = "no price" if dollars is None else f"{dollars:,.2f}"
        row["p95 first token (ms)"] = f"{speed.p95_ttft_ms:,.0f}"
        row["p95 per token (ms)"] = f"{speed.p95_tpot_ms:,.1f}"
        row["Limited by"] = BINDING_WORDS[each.limit]
        quality = _quality(decision, each)
        rows.append(row | {"Quality": str(Cell(quality.figure, origin=quality.origin))})
    return Table(rows)


def _servers(each: Evaluation) -> str:
    stages = each.served.roofline.plan.settings.pp
    server = counted(each.setup.flags.gpu_count, "GPU") + f" in {stages} stages" * (stages > 1)
    return f"{counted(each.replicas, 'server')} of {server}"


def _fit(decision: Decision, each: Evaluation) -> Cell:
    if not each.runs:
        why = each.obstacle
        return (
            Cell(_OBSTACLES.get(why.key, "Does not start"), origin="predicted") if why else _NOTHING
        )
    speed, baseline = each.served.speed, decision.on_gpu(each.gpu)[0]
    held = (
        f"Holds {most:,.1f}" if (most := speed.capacity_requests) < 10 else f"Holds {int(most):,}"
    )
    if decision.question.goal.is_fleet:
        return Cell(f"{held} on each server", _servers(each), "predicted")
    queues = is_overloaded(each.served.roofline, each.served.load, speed.ttft_ms)
    details = ["with extra flags"] * bool(each.extra_flags)
    details += ["some must wait"] * (speed.limited_by_cache or queues)
    if each.served.load.has_history:
        details.insert(0, f"{speed.prefix_hit_share:.0%} of prompts cached")
    elif each is not baseline and baseline.runs:
        times = speed.capacity_requests / baseline.served.speed.capacity_requests
        details.insert(0, f"{times:.1f}× as many")
    return Cell(f"{held} at once", ", ".join(details), "predicted")


def _speed(decision: Decision, each: Evaluation) -> Cell:
    if not each.runs:
        return _NOTHING
    if each.obstacle:
        return Cell(
            "Falls behind", f"at {per_second(each.served.ceiling.request_rate)}", "predicted"
        )
    if decision.question.goal.is_fleet:
        speed = each.served.speed
        first = f"First token in {_time(speed.p95_ttft_ms)}"
        return Cell(first, f"then {speed.p95_tpot_ms:,.1f} ms each", "predicted")
    timed = each.timed
    return Cell(
        f"{timed.output_tokens_per_s:,.0f} tokens/s{_change(_throughput_ratio(decision, each))}",
        f"first in {_time(timed.ttft_ms)}, then {timed.tpot_ms:,.1f} ms each",
        timed.origin,
    )


def _time(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms < 1000 else f"{ms / 1e3:,.1f} s"


def _throughput_ratio(decision: Decision, each: Evaluation) -> float | None:
    """Over the baseline's. Across origins, it would show the prediction's error."""
    baseline = decision.on_gpu(each.gpu)[0]
    if each is baseline or baseline.obstacle or each.timed.origin != baseline.timed.origin:
        return None
    return each.timed.output_tokens_per_s / baseline.timed.output_tokens_per_s


def _change(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f" ({ratio - 1:+.0%})".replace("-", "−") if abs(ratio - 1) >= 0.005 else " (the same)"


def _quality(decision: Decision, each: Evaluation) -> Cell:
    worst = next((found for found in each.known_faults if found.warns), None)
    if worst and worst.rules_out and not each.degraded:
        return fault_cell(worst)
    if each.is_baseline:
        return Cell("The reference")
    if not (quality := each.quality):
        if each.degraded:
            half = in_words(str(each.degraded.values["half"]))
            return Cell("Not tested", f"outside your margins with {half}")
        if worst:
            return fault_cell(worst)
        if each.published:
            return published_cell(each.published)
        return Cell("Not known yet", "no run, and nothing published for its family")
    tested = f"tested to {quality.context_tokens:,} tokens" if quality.context_tokens else ""
    partly = each.passed and not each.proven
    words = "Passed, but not for this case" if partly else _VERDICTS[quality.verdict]
    release = f" on vLLM {quality.release}" if quality.release else ""
    return Cell(words, tested + release, quality.origin)


def _token_cost(decision: Decision, each: Evaluation) -> Cell:
    if each.obstacle:
        return _NOTHING
    hours = each.gpu_hours_per_million(each.timed, decision.question.goal.busy_share)
    ratio = _throughput_ratio(decision, each)
    change = _change(ratio and 1 / ratio)
    time = f"{60 * hours:,.1f} GPU-minutes" if hours < 2 else f"{hours:,.1f} GPU-hours"
    if each.gpu_per_hour is not None:
        dollars = token_price(hours * each.gpu_per_hour)
        return Cell(dollars + change, f"{time} at your price", each.timed.origin)
    same_work = f"{10 / ratio:,.1f} GPUs do the work of 10" if ratio else ""
    return Cell(time + change, same_work, each.timed.origin)


def _rate(decision: Decision, each: Evaluation) -> Cell:
    if not each.fleet:
        return _NOTHING
    gain = None if each.is_baseline else decision.gain(each)
    rate = per_second(each.fleet.load.request_rate or 0)
    return Cell(rate + _change(gain.ratio if gain else None), origin="predicted")


def _fleet_cost(decision: Decision, each: Evaluation) -> Cell:
    if not each.fleet:
        return _NOTHING
    gpus = counted(each.gpus, "GPU")
    if each.cost_per_hour is None:
        return Cell(gpus, origin="predicted")
    return Cell(f"${each.cost_per_hour:,.2f} an hour", f"{gpus} at your price", "predicted")
