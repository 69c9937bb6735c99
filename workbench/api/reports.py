"""Reports on stored experiments."""

import math
from pathlib import Path
from typing import Any

from workbench import catalog, store
from workbench.analysis.results import Assessment
from workbench.api.files import write_file
from workbench.api.measurements import measurements, stored_points
from workbench.api.published import same_shapes
from workbench.api.quality import experiment
from workbench.api.recommendation import recommend_for, stored_verdicts
from workbench.api.results import find_experiment, records, title
from workbench.api.speed import speed_setup
from workbench.errors import WorkbenchError
from workbench.planning.speed import Workload
from workbench.views import quality_tables
from workbench.views.report import Advice, Report
from workbench.views.statement import statement_table


def report(experiment_id: str, gpu: str | None = None) -> Report:
    """An experiment's report; see its `html()` and `markdown()`.

    Fit and speed are weighed for the card that it ran on, or for `gpu`.
    """
    info = find_experiment(experiment_id)
    if gpu:
        catalog.find_gpu(gpu)
    return (_speed_report if info["kind"] == "speed" else _quality_report)(info, gpu)


def write_report(
    experiment_id: str, path: str | Path | None, gpu: str | None = None, markdown: bool = False
) -> Path:
    made = report(experiment_id, gpu)
    path = Path(path or f"{made.info['experiment_id']}.html")
    text = made.markdown() if markdown or path.suffix.lower() == ".md" else made.html()
    return write_file(path, text.encode())


def _quality_report(info: dict[str, Any], gpu: str | None) -> Report:
    result = experiment(info["experiment_id"])
    assessments = result.assess()
    own = _verdict_advice(assessments)
    diagnosis = result.diagnosis()
    if diagnosis:
        own = Advice(diagnosis.pop(), [], quality_tables.recipe_commands(result, assessments))
    load = {
        "input_len": int(result.prompts["prompt_tokens"].max()),
        "output_len": max(1, int(result.outputs["token_ids"].map(len).max())),
    }
    card = _card_advice(info, gpu, load)
    reasons = [f"{each.label}: {each.verdict.reason}" for each in assessments[1:]]
    tables = {"Verdicts": quality_tables.verdict_table(assessments), "Tasks": result.tasks()}
    return Report(
        title(info),
        info,
        Advice(own.sentence, [card.sentence, *card.reasons], own.commands or card.commands),
        [quality_tables.headline(assessments), *reasons, *diagnosis],
        [result.scope(assessments[-1].run), *result.warnings],
        statement_table(info, result.run_rows, result, []),
        {name: table for name, table in tables.items() if len(table)},
        list(result.charts().items()),
        result.token_view(),
    )


def _speed_report(info: dict[str, Any], gpu: str | None) -> Report:
    result = measurements(info["experiment_id"])
    runs = records(store.read("runs", experiment_id=info["experiment_id"]).sort_values("position"))
    advice = Advice("No load finished, so there is nothing to recommend.")
    if result.summary:
        busiest = max(
            result.summary, key=lambda row: (row["concurrency"] or 0, row["input_tokens"])
        )
        load = {
            "input_len": math.ceil(busiest["input_tokens"]),
            "output_len": math.ceil(busiest["output_tokens"]),
            "concurrency": busiest["concurrency"] or 1,
        }
        # Speed depends only on a model's shapes, so the catalogue can stand in for a download.
        model = info["model"]
        twins = (name for name in catalog.model_names() if same_shapes(name, model))
        known = info | {"model": catalog.catalogue_name(model) or next(twins, model)}
        advice = _card_advice(known, gpu, load, enforce_eager=runs[0]["enforce_eager"] or None)
    return Report(
        title(info),
        info,
        advice,
        result.findings,
        result.cautions,
        statement_table(info, runs, None, result.rows),
        charts=[("", chart) for chart in result.figures()],
    )


def _verdict_advice(assessments: list[Assessment]) -> Advice:
    baseline = assessments[0].run["variant"]

    def named(verdict: str) -> str:
        tried = (each for each in assessments if not each.is_control)
        return " or ".join(each.label for each in tried if each.verdict.name == verdict)

    steps = [
        f"On quality, {baseline} can give way to {named('within_margin')}."
        if named("within_margin")
        else f"Stay on {baseline}: no other variant here is within the margins."
    ]
    if named("degraded"):
        steps.append(f"Do not move to {named('degraded')}.")
    if named("inconclusive"):
        steps.append(f"The evidence does not settle {named('inconclusive')}.")
    if assessments[0].run["origin"] == "emulated":
        steps.append("This rests on emulated FP8, so confirm it on vLLM.")
    return Advice(" ".join(steps))


def _card_advice(
    info: dict[str, Any], gpu: str | None, load: dict[str, Any], **flags: Any
) -> Advice:
    """Fit, speed and quality together, where the card and the model are known."""
    device = gpu or info["device"] or "an unknown device"
    try:
        card = catalog.find_gpu(device)
    except WorkbenchError:
        return Advice(
            f"Fit and speed are not weighed, as this ran on {device}. For a card of your choice, "
            f"run: kv-workbench report {info['experiment_id']} --gpu NAME"
        )
    try:
        setup = speed_setup(info["model"], card, **flags)
        stored = stored_points(), stored_verdicts() + _demo_verdicts(info)
        chosen = recommend_for(setup, Workload(**load), "throughput", stored)
    except WorkbenchError as problem:
        return Advice(f"Fit and speed on {card.name} are not weighed. {problem}")
    scope = (
        f"For {info['model']} on {card.name}, with {load['input_len']:,} tokens in, "
        f"{load['output_len']:,} out and concurrency {load.get('concurrency', 1)}, "
        "from all stored results"
    )
    commands = [chosen.command] if chosen.command else []
    reasons = chosen.reasons + [f"Not measured: {text}" for text in chosen.unmeasured]
    return Advice(f"{scope}: {chosen.sentence}", reasons, commands)


def _demo_verdicts(info: dict[str, Any]) -> list[dict[str, Any]]:
    """The demo is not among the stored results, but its own report must heed it."""
    if not info["is_demo"]:
        return []
    runs = records(store.read("runs", experiment_id=info["experiment_id"]))
    return [info | run | {"baseline": info["variants"][0]} for run in runs if run["position"]]
