"""The request for a cross-check, and the stored experiment that it is about."""

import json
from typing import Literal

from workbench import store
from workbench.core.errors import InputError
from workbench.core.rows import ExperimentRow, RunRow, rows_of
from workbench.engines.spec import EngineSpec
from workbench.quality.analysis.arms import Arms
from workbench.quality.spec import QualitySpec


class CrossCheckSpec(EngineSpec):
    kind: Literal["cross_check"] = "cross_check"
    engine: Literal["torch"] = "torch"
    experiment_id: str


def measured_arms(experiment_id: str) -> tuple[Arms, QualitySpec]:
    """The runs and the request of an experiment. Raises InputError if it cannot be checked."""
    infos = rows_of(ExperimentRow, store.read("experiments", experiment_id=experiment_id))
    if not infos:
        raise InputError(f"There is no experiment {experiment_id!r}.")
    [info] = infos
    if info["kind"] != "quality" or info["engine"] != "vllm":
        what = "timed speed" if info["kind"] == "speed" else "was emulated, so no kernel ran"
        raise InputError(
            f"A cross-check needs outputs that were measured on vLLM, and {experiment_id} {what}."
        )
    try:
        fields = dict(json.loads(info["spec_json"] or ""))
    except (TypeError, ValueError):
        raise InputError(f"{experiment_id} has no request to rebuild its prompts from.") from None
    request = QualitySpec.checked(**fields)
    runs = store.read("runs", experiment_id=experiment_id).sort_values("position")
    arms = Arms(info, rows_of(RunRow, runs), request.urls, request.model)
    if all(map(arms.is_control, arms.runs)):
        raise InputError(
            f"Only the baseline of {experiment_id} ran, so there is no error to explain."
        )
    return arms, request
