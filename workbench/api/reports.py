"""Reports on stored experiments."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from workbench import catalog, store
from workbench.api.cross_check import stored_cross_check
from workbench.api.files import write_file
from workbench.api.load import make_load
from workbench.api.measurements import measurements
from workbench.api.quality import experiment
from workbench.api.report_advice import decision_for
from workbench.api.results import find_experiment, title
from workbench.core.errors import InputError
from workbench.core.notes import Note
from workbench.core.options import named
from workbench.core.rows import ListedExperiment, RunRow, rows_of
from workbench.core.variants import parse_variants
from workbench.decision.fleet import Targets
from workbench.decision.move import Arm, Decision
from workbench.decision.move import Production as Production
from workbench.quality.analysis.margins import Margins
from workbench.views.decision import report_advice, report_saving
from workbench.views.decision.report import Advice, Report
from workbench.views.decision.report_example import changed_output
from workbench.views.decision.statement import statement_table, unmeasured
from workbench.views.quality import quality_charts, quality_tables, quality_words, token_view
from workbench.views.quality.tool_failures import MARKS, failures_of

_MOST_FAILED_CALLS = 20


def report(
    experiment_id: str,
    gpu: str | None = None,
    margins: Margins | Mapping[str, float] | None = None,
    *,
    input_len: int | None = None,
    output_len: int | None = None,
    request_rate: float | None = None,
    ttft_ms: float | None = None,
    tpot_ms: float | None = None,
    price: float | None = None,
    concurrency: int | None = None,
    num_prompts: int | None = None,
    random_range_ratio: float | None = None,
    length_cv: float | None = None,
    burstiness: float | None = None,
    prefix_share: float | None = None,
    prompts: str | PathLike[str] | None = None,
    acceptance_rate: float | None = None,
) -> Report:
    """An experiment's report: one decision, what it saves, and its risk to quality.

    Without a production load, the decision rests on quality alone and nothing is predicted.

    Args:
        experiment_id: An id, `latest` or `demo`.
        gpu: The production card. By default, the one that it ran on.
        margins: Those that are left out are the ones that it was launched with.
        input_len: Tokens in a production prompt, on average.
        output_len: Tokens in a production output, on average.
        request_rate: Requests in a second, over all replicas. It needs both targets.
        ttft_ms: 95% of requests must get their first token within this time.
        tpot_ms: 95% of requests must average no more than this for each token after it.
        price: Dollars an hour for one GPU.
        concurrency: Requests in flight on one server or, with a rate, a cap over all replicas.
        num_prompts: Requests in all. By default the load goes on.
        random_range_ratio: Lengths vary evenly within this share of their mean.
        length_cv: Long-tailed lengths, as deviation over mean.
        burstiness: Of arrivals. 1 is random, and less is burstier.
        prefix_share: The share of each prompt that hits the prefix cache.
        prompts: A prompt file that gives the prompts' lengths, in place of `input_len`.
        acceptance_rate: With speculation, the chance that a draft token is accepted.

    Returns:
        The report; see its `html()` and `markdown()`.

    Raises:
        InputError: The experiment or the card is unknown, or the load is only partly given.
    """
    info = find_experiment(experiment_id)
    if gpu:
        catalog.find_gpu(gpu)
    shape = (num_prompts, random_range_ratio, length_cv, burstiness, prefix_share, acceptance_rate)
    given = (input_len, output_len, prompts, request_rate, concurrency, ttft_ms, tpot_ms, price)
    production = None
    if any(each is not None for each in (*given, *shape)):
        if output_len is None or (request_rate is None and concurrency is None):
            raise InputError(
                f"A production load needs {named('input_len')}, {named('output_len')}, and "
                f"{named('request_rate')} or {named('concurrency')}."
            )
        if (ttft_ms is None) != (tpot_ms is None):
            raise InputError(f"Give both targets, {named('ttft_ms')} and {named('tpot_ms')}.")
        load = make_load(
            input_len,
            output_len,
            concurrency,
            acceptance_rate,
            request_rate,
            model=info["model"],
            num_prompts=num_prompts,
            random_range_ratio=random_range_ratio,
            length_cv=length_cv,
            burstiness=burstiness,
            prefix_share=prefix_share,
            prompts=prompts,
        )
        targets = None if ttft_ms is None or tpot_ms is None else Targets(ttft_ms, tpot_ms)
        production = Production(load, targets, price)
    if info["kind"] == "speed":
        return _speed_report(info, gpu, production)
    return _quality_report(info, gpu, production, dict(margins or {}))


def write_report(made: Report, path: str | Path | None, markdown: bool = False) -> Path:
    path = Path(path or f"{made.info['experiment_id']}.html")
    text = made.markdown() if markdown or path.suffix.lower() == ".md" else made.html()
    return write_file(path, text.encode())


def _quality_report(
    info: ListedExperiment,
    gpu: str | None,
    production: Production | None,
    changes: dict[str, float],
) -> Report:
    result = experiment(info["experiment_id"])
    margins = Margins.checked(**result.margins.model_dump() | changes)
    assessments = result.assess(margins)
    checked = stored_cross_check(info["experiment_id"])
    doubted = {e["label"] for e in checked.variants if e["outcome"] == "smaller"} if checked else ()
    ran = [
        (
            each.run,
            Arm(
                each.run["run_id"],
                each.name,
                result.variant_of(each.run),
                each.verdict.name,
                origin=each.run["origin"],
                context_tokens=int(max(result.scores_of(each.run)["context_tokens"], default=0)),
                doubted=each.name in doubted,
                cache_bytes_per_token=result.arms.cache_bytes(each.run),
            ),
        )
        for each in assessments
        if each is assessments[0] or not each.is_control
    ]
    decision, left_out = decision_for(info, ran, gpu, production)
    failed_calls = failures_of(result).calls
    tables = {
        "Verdicts": quality_tables.verdict_table(assessments),
        "Tasks": quality_tables.plain_task_table(assessments),
        "Failed tool calls": failed_calls.head(_MOST_FAILED_CALLS),
    }
    findings = [quality_tables.headline(assessments)]
    findings += [*quality_words.explanations(assessments), *quality_tables.reasons(assessments)]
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
    assessed = {each.run["run_id"]: each for each in assessments}
    if subject := decision.subject:
        before, after = (
            f"With {report_saving.name_of(arm, decision)}" for arm in (decision.baseline, subject)
        )
        example = changed_output(result, assessed[subject.run_id].run, (before, after))
        made = replace(made, example=example)
    return _decided(made, decision, assessed, left_out)


def _speed_report(info: ListedExperiment, gpu: str | None, production: Production | None) -> Report:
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
    ran = []
    for run in timed:
        variant = parse_variants([timed[0]["variant"], run["variant"]])[1]
        ran.append((run, Arm(run["run_id"], variant.short_name, variant)))
    decision, left_out = decision_for(info, ran, gpu, production, result.rows[0]["gpu_count"])
    return _decided(made, decision, {}, left_out)


def _decided(
    made: Report, decision: Decision, assessed: report_advice.Assessed, left_out: list[Note]
) -> Report:
    """With its first screen, all of which comes from the one decision."""
    info = made.info
    unfinished = info["finished_runs"] < len(info["variants"] or ())
    obstacle = next((note.text for note in left_out if note.severity == "warning"), None)
    return replace(
        made,
        advice=report_advice.advice(decision, assessed, info["model"], unfinished),
        cautions=[*made.cautions, *(note.text for note in left_out)],
        saving=report_saving.saving(decision, obstacle),
        load=report_saving.load_line(decision),
        risk=report_advice.risk(decision, assessed),
        not_measured=report_advice.not_measured(unmeasured(made.statement)),
    )
