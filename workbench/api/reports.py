"""Reports on stored experiments."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from workbench import catalog, store
from workbench.api.cross_check import stored_cross_check
from workbench.api.load import make_load
from workbench.api.measurements import measurements
from workbench.api.quality import experiment
from workbench.api.report_question import Decided, Production, Ran, decide
from workbench.api.results import find_experiment, title
from workbench.core.errors import InputError
from workbench.core.fields import given_among, options_of, takes_options
from workbench.core.files import write_file
from workbench.core.goal import Goal
from workbench.core.load import Load, LoadOptions
from workbench.core.options import named
from workbench.core.rows import ListedExperiment, RunRow, rows_of
from workbench.core.variants import parse_variants
from workbench.decision.question import Arm, check_price
from workbench.decision.verdicts import quality_of_run
from workbench.quality.analysis.margins import Margins
from workbench.views.decision import report_advice
from workbench.views.decision.answer import load_sentence
from workbench.views.decision.evidence import evidence_blocks
from workbench.views.decision.report import Advice, Report
from workbench.views.decision.report_example import changed_output
from workbench.views.decision.saving import name_of, saving
from workbench.views.decision.statement import statement_table, unmeasured
from workbench.views.quality import quality_charts, quality_tables, quality_words, token_view
from workbench.views.quality.tool_failures import MARKS, failures_of

_MOST_FAILED_CALLS = 20


@takes_options(Load)
def report(
    experiment_id: str,
    gpu: str | None = None,
    margins: Margins | Mapping[str, float] | None = None,
    *,
    ttft_ms: float | None = None,
    tpot_ms: float | None = None,
    price: float | None = None,
    **load: Unpack[LoadOptions],
) -> Report:
    """An experiment's report: one decision, what it saves, and its risk to quality.

    Without a production load, the decision rests on quality alone and nothing is predicted.

    Args:
        experiment_id: An id, `latest` or `demo`.
        gpu: The production card. By default, the one that it ran on.
        margins: Those that are left out are the ones that it was launched with.
        ttft_ms: With a rate, the time within which 95% of requests must get their first token.
        tpot_ms: With a rate, the most that 95% of requests may average for each token after it.
        price: Dollars an hour for one GPU.
        **load: The production load. A rate is over all replicas, and needs both targets.

    Returns:
        The report; see its `html()` and `markdown()`.

    Raises:
        InputError: The experiment or the card is unknown, or the load is only partly given.
    """
    info = find_experiment(experiment_id)
    if gpu:
        catalog.find_gpu(gpu)
    production = None
    if unknown := load.keys() - options_of(Load).keys():
        raise InputError(
            f"Unknown option {min(unknown)}. A load has: {', '.join(options_of(Load))}."
        )
    if (given := given_among(load, Load)) or (ttft_ms, tpot_ms, price) != (None, None, None):
        if "output_len" not in given or not given.keys() & {"request_rate", "concurrency"}:
            raise InputError(
                f"A production load needs {named('input_len')}, {named('output_len')}, and "
                f"{named('request_rate')} or {named('concurrency')}."
            )
        goal = Goal(ttft_ms=ttft_ms, tpot_ms=tpot_ms)
        production = Production(make_load(given, info["model"]), goal, gpu, price)
        if production.load.request_rate and not goal.is_fleet:
            raise InputError("To count GPUs for a request rate, give --ttft-ms and --tpot-ms too.")
        check_price(price or 0)
    if info["kind"] == "speed":
        return _speed_report(info, production)
    return _quality_report(info, production, dict(margins or {}))


def write_report(made: Report, path: str | Path | None, markdown: bool = False) -> Path:
    path = Path(path or f"{made.info['experiment_id']}.html")
    text = made.markdown() if markdown or path.suffix.lower() == ".md" else made.html()
    return write_file(path, text.encode())


def _quality_report(
    info: ListedExperiment,
    production: Production | None,
    changes: dict[str, float],
) -> Report:
    result = experiment(info["experiment_id"])
    margins = Margins.checked(**result.margins.model_dump() | changes)
    assessments = result.assess(margins)
    checked = stored_cross_check(info["experiment_id"])
    doubted = {e["label"] for e in checked.variants if e["outcome"] == "smaller"} if checked else ()
    arms = [each for each in assessments if each is assessments[0] or not each.is_control]
    ran = [
        Ran(
            each.run,
            Arm(each.name, result.variant_of(each.run), doubted=each.name in doubted),
            quality_of_run(
                each.name,
                each.verdict.name,
                each.run,
                int(max(result.scores_of(each.run)["context_tokens"], default=0)),
                info["device"],
                int(max(result.scores_of(each.run)["position"], default=-1)) + 1,
            ),
        )
        for each in arms
    ]
    decided = decide(info, ran, production)
    decision, assessed = decided.decision, {each.name: each for each in arms}
    failed_calls = failures_of(result).calls
    tables = {
        "Verdicts": quality_tables.verdict_table(assessments),
        "Own replies, scored under the baseline": quality_tables.decoded_table(assessments),
        "Replies that turned implausible": quality_tables.astray_table(assessments).head(),
        "Tasks": quality_tables.plain_task_table(assessments),
        "Failed tool calls": failed_calls.head(_MOST_FAILED_CALLS),
    }
    findings = [*quality_words.findings(assessments), *quality_tables.reasons(assessments)]
    # A diagnosis ends with advice of its own, and the decision takes its place.
    findings += quality_tables.diagnosis_lines(result, assessments)[:-1]
    findings += checked.sentences if checked else []
    if count := len(failed_calls):
        shown = min(count, _MOST_FAILED_CALLS)
        findings.append(f"Failed tool calls: {count:,}, of which the table has {shown}. {MARKS}")
    made = Report(
        title(info),
        info,
        Advice(""),
        findings,
        [
            report_advice.margin_words(margins, result.margins),
            result.scope(assessments[-1].run),
            *result.warnings,
        ],
        statement_table(info, result.run_rows, result, []),
        {name: table for name, table in tables.items() if len(table)},
        list(quality_charts.all_charts(result, assessments, margins).items()),
        token_view.build(
            result, result.run_rows[1:] or result.run_rows, None, margins.near_tie_nats
        ),
    )
    if subject := decision.subject:
        before, after = (f"With {name_of(arm, decision)}" for arm in (decision.baseline, subject))
        example = changed_output(result, assessed[subject.name].run, (before, after))
        made = replace(made, example=example)
    cache_bytes = {each.name: result.arms.cache_bytes(each.run) for each in arms}
    return _decided(made, decided, assessed, cache_bytes)


def _speed_report(info: ListedExperiment, production: Production | None) -> Report:
    result = measurements(info["experiment_id"])
    runs = rows_of(
        RunRow, store.read("runs", experiment_id=info["experiment_id"]).sort_values("position")
    )
    made = Report(
        title(info),
        info,
        Advice("No decision: no load finished."),
        result.findings,
        result.cautions,
        statement_table(info, runs, None, result.rows),
        charts=[("", chart) for chart in result.figures()],
    )
    by_id = {run["run_id"]: run for run in runs}
    finished = [row for row in result.rows if row["completed_requests"] and not row["is_rerun"]]
    timed = [by_id[run_id] for run_id in dict.fromkeys(row["run_id"] for row in finished)]
    if not timed:
        return made
    ran: list[Ran] = []
    for run in timed:
        variant = parse_variants([timed[0]["variant"], run["variant"]])[1]
        twin = f" (run {run['position'] + 1})" * any(each.arm.variant == variant for each in ran)
        ran.append(Ran(run, Arm(variant.short_name + twin, variant)))
    return _decided(made, decide(info, ran, production, result.rows[0]["gpu_count"]), {}, {})


def _decided(
    made: Report,
    decided: Decided,
    assessed: report_advice.Assessed,
    cache_bytes: dict[str, int | None],
) -> Report:
    """With its first screen, all of which comes from the one decision."""
    info, decision = made.info, decided.decision
    unfinished = info["finished_runs"] < len(info["variants"] or ())
    return replace(
        made,
        advice=report_advice.advice(decision, assessed, info["model"], unfinished),
        cautions=[*made.cautions, *decided.cautions],
        saving=saving(decision, decided.not_sized, cache_bytes),
        load=load_sentence(decision),
        risk=report_advice.risk(decision, assessed),
        evidence=evidence_blocks(decision.rivals),
        not_measured=report_advice.not_measured(unmeasured(made.statement)),
    )
