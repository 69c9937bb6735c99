"""Comparing two runs, whatever experiments they come from."""

import pandas as pd

from workbench import store
from workbench.api.measurements import measurements
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId, model_that_ran
from workbench.core.rows import rows_of
from workbench.decision.run_pairs import PairedRun, RunPair, Side, compare


def compare_runs(first_run_id: str, second_run_id: str) -> RunPair:
    """Any two stored runs side by side: their outputs, or their timings.

    A run's id is its experiment's and its position, as in `demo-1`. If the two cannot be compared,
    the result's `comparable` is false and its `summary` says why.
    """
    first, second = _side(first_run_id), _side(second_run_id)
    one, other = (ModelId.parse(side.run["model"]) for side in (first, second))
    same = one.same_shape(other) if first.run["kind"] == "speed" else one.same_tuning(other)
    return compare(first, second, same)


def _side(run_id: str) -> Side:
    experiment_id = run_id.rpartition("-")[0]
    runs = store.read("runs", experiment_id=experiment_id, run_id=run_id)
    if runs.empty:
        raise InputError(f"There is no run {run_id!r}. Write EXPERIMENT-POSITION, as in demo-1.")
    facts = store.read(
        "experiments", ["kind", "model", "device", "workload"], experiment_id=experiment_id
    )
    [run] = rows_of(PairedRun, runs.join(facts))
    run["model"] = model_that_ran(run["model"], run["served_model"])
    if run["kind"] == "speed":
        points = [p for p in measurements(experiment_id).rows if p["run_id"] == run_id]
        return Side(run, pd.DataFrame(), pd.DataFrame(), points)
    prompts = store.read(
        "prompts", ["prompt_index", "prompt_sha256", "text"], experiment_id=experiment_id
    )
    outputs = store.read("outputs", experiment_id=experiment_id, run_id=run_id)
    tokens = store.read("tokens", experiment_id=experiment_id, run_id=run_id)
    outputs = outputs.merge(prompts.rename(columns={"text": "prompt"}), on="prompt_index")
    return Side(run, outputs, tokens.sort_values("position"), [])
