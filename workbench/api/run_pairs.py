"""Comparing two runs, whatever experiments they come from."""

import pandas as pd

from workbench import store
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId, model_that_ran
from workbench.core.rows import records
from workbench.decision.run_pairs import RunPair, Side, compare


def compare_runs(first_run_id: str, second_run_id: str) -> RunPair:
    """Two runs by `run_id`. If they cannot be compared, the result's `summary` says why."""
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
    run = records(runs)[0] | records(facts)[0]
    run["model"] = model_that_ran(run["model"], run["served_model"])
    if run["kind"] == "speed":
        points = records(store.read("speed_points", experiment_id=experiment_id, run_id=run_id))
        return Side(run, pd.DataFrame(), pd.DataFrame(), [run | point for point in points])
    prompts = store.read(
        "prompts", ["prompt_index", "prompt_sha256", "text"], experiment_id=experiment_id
    )
    outputs = store.read("outputs", experiment_id=experiment_id, run_id=run_id)
    tokens = store.read("tokens", experiment_id=experiment_id, run_id=run_id)
    outputs = outputs.merge(prompts.rename(columns={"text": "prompt"}), on="prompt_index")
    return Side(run, outputs, tokens.sort_values("position"), [])
