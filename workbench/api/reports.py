"""Reports on stored experiments."""

import math
from collections.abc import Mapping
from pathlib import Path

from workbench import catalog, store
from workbench.api.files import write_file
from workbench.api.measurements import measurements
from workbench.api.quality import experiment
from workbench.api.recommendation import VerdictRow
from workbench.api.report_advice import card_advice
from workbench.api.results import find_experiment, title
from workbench.core.load import Load
from workbench.core.rows import ListedExperiment, RunRow, rows_of
from workbench.quality.analysis.margins import Margins
from workbench.views.decision import report_advice
from workbench.views.decision.report import Advice, Report
from workbench.views.decision.statement import statement_table
from workbench.views.quality import quality_charts, quality_tables, token_view


def report(
    experiment_id: str, gpu: str | None = None, margins: Margins | Mapping[str, float] | None = None
) -> Report:
    """An experiment's report; see its `html()` and `markdown()`.

    Fit and speed are weighed for the card that it ran on, or for `gpu`. Quality is judged by the
    margins that it was launched with, but for those in `margins`.
    """
    info = find_experiment(experiment_id)
    if gpu:
        catalog.find_gpu(gpu)
    if info["kind"] == "speed":
        return _speed_report(info, gpu)
    return _quality_report(info, gpu, dict(margins or {}))


def write_report(
    experiment_id: str, path: str | Path | None, gpu: str | None = None, markdown: bool = False
) -> Path:
    made = report(experiment_id, gpu)
    path = Path(path or f"{made.info['experiment_id']}.html")
    text = made.markdown() if markdown or path.suffix.lower() == ".md" else made.html()
    return write_file(path, text.encode())


def _quality_report(info: ListedExperiment, gpu: str | None, changes: dict[str, float]) -> Report:
    result = experiment(info["experiment_id"])
    margins = Margins.checked(**result.margins.model_dump() | changes)
    assessments = result.assess(margins)
    own = report_advice.verdict_advice(assessments)
    diagnosis = quality_tables.diagnosis_lines(result, assessments)
    if diagnosis:
        own = Advice(diagnosis.pop(), [], quality_tables.recipe_commands(result, assessments))
    output_len = max(1, int(result.outputs["token_ids"].map(len).max()))
    load = Load(int(result.prompts["prompt_tokens"].max()), output_len)
    verdicts = [
        VerdictRow(
            experiment_id=info["experiment_id"],
            model=info["model"],
            served_model=each.run["served_model"],
            baseline=info["variants"][0],
            variant=each.run["variant"],
            verdict=each.verdict.name,
            origin=each.run["origin"],
            engine_version=each.run["engine_version"],
            context_tokens=int(max(result.scores_of(each.run)["context_tokens"], default=0)),
        )
        for each in assessments[1:]
    ]
    card = card_advice(info, result.run_rows, gpu, load, verdicts)
    # Whichever gives the command also gives the headline.
    first, second = (card, own) if card.commands and not own.commands else (own, card)
    reasons = [f"{each.label}: {each.verdict.reason}" for each in assessments[1:]]
    tables = {
        "Verdicts": quality_tables.verdict_table(assessments),
        "Tasks": quality_tables.task_table(assessments),
    }
    return Report(
        title(info),
        info,
        Advice(first.sentence, [second.sentence, *card.reasons], first.commands),
        [quality_tables.headline(assessments), *reasons, *diagnosis],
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


def _speed_report(info: ListedExperiment, gpu: str | None) -> Report:
    result = measurements(info["experiment_id"])
    runs = rows_of(
        RunRow, store.read("runs", experiment_id=info["experiment_id"]).sort_values("position")
    )
    advice = Advice("No load finished, so there is nothing to recommend.")
    if result.summary:
        busiest = max(
            result.summary, key=lambda row: (row["concurrency"] or 0, row["input_tokens"])
        )
        lengths = math.ceil(busiest["input_tokens"] or 1), math.ceil(busiest["output_tokens"] or 1)
        load = Load(*lengths, concurrency=busiest["concurrency"] or 1)
        advice = card_advice(info, runs, gpu, load, gpu_count=result.rows[0]["gpu_count"])
    return Report(
        title(info),
        info,
        advice,
        result.findings,
        result.cautions,
        statement_table(info, runs, None, result.rows),
        charts=[("", chart) for chart in result.figures()],
    )
