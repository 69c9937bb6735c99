"""Comparing two runs, whatever experiments they come from."""

from collections.abc import Mapping

import pandas as pd

from workbench import store
from workbench.api.measurements import measurements
from workbench.api.quality import experiment
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId, checkpoint_that_ran
from workbench.core.rows import rows_of
from workbench.core.variants import parse_variant
from workbench.decision.run_pairs import Judging, PairedRun, RunPair, Side, compare
from workbench.quality.analysis.margins import Margins, with_changes
from workbench.quality.analysis.margins import margins_among as margins_among


def compare_runs(
    first_run_id: str, second_run_id: str, *, margins: Margins | Mapping[str, float] | None = None
) -> RunPair:
    """Any two stored runs side by side: their outputs, or their timings.

    A run's id is its experiment's and its position, as in `demo-1`. If the two cannot be compared,
    the result's `comparable` is false and its `summary` says why. For outputs, its `verdict` is
    the second's against the first, and its `passes` applies the command's `--fail-*` gates.

    Args:
        first_run_id: The run that serves as the baseline.
        second_run_id: The run to judge.
        margins: Those that are left out are the ones that the second was launched with.
    """
    first, second = _side(first_run_id), _side(second_run_id)
    one, other = (ModelId.parse(side.run["model"]) for side in (first, second))
    same = one.same_source(other) or first.run["experiment_id"] == second.run["experiment_id"]
    if "speed" in (first.run["kind"], second.run["kind"]):
        return compare(first, second, same or one.same_shape(other))
    return compare(first, second, same, _judging(first.run, second.run, margins))


def _judging(
    first: PairedRun, second: PairedRun, changes: Margins | Mapping[str, float] | None
) -> Judging:
    own = experiment(second["experiment_id"])
    margins = with_changes(own.margins, **dict(changes or {}))
    together = first["experiment_id"] == second["experiment_id"]
    other = own if together else experiment(first["experiment_id"])
    return Judging.of(other, own, (first["run_id"], second["run_id"]), margins)


def _side(run_id: str) -> Side:
    experiment_id = run_id.rpartition("-")[0]
    runs = store.read("runs", experiment_id=experiment_id, run_id=run_id)
    if runs.empty:
        raise InputError(f"There is no run {run_id!r}. Write EXPERIMENT-POSITION, as in demo-1.")
    facts = store.read(
        "experiments", ["kind", "model", "device", "workload"], experiment_id=experiment_id
    )
    [run] = rows_of(PairedRun, runs.join(facts))
    asked_for = parse_variant(run["variant"]).model or run["model"]
    run["model"] = checkpoint_that_ran(asked_for, run["served_model"])
    if run["kind"] == "speed":
        points = [p for p in measurements(experiment_id).rows if p["run_id"] == run_id]
        return Side(run, pd.DataFrame(), pd.DataFrame(), points)
    prompts = store.read(
        "prompts",
        ["prompt_index", "prompt_sha256", "cluster", "task", "text"],
        experiment_id=experiment_id,
    )
    outputs = store.read("outputs", experiment_id=experiment_id, run_id=run_id)
    tokens = store.read("tokens", experiment_id=experiment_id, run_id=run_id)
    outputs = outputs.merge(prompts.rename(columns={"text": "prompt"}), on="prompt_index")
    return Side(run, outputs, tokens.sort_values("position"), [])
