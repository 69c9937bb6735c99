"""Comparing outputs: launching experiments, and opening them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench import jobs, store
from workbench.api.experiment import Experiment
from workbench.api.launch import engine_fields, model_source, run_job, wait_for
from workbench.api.prompts import read_prompts
from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.core.rows import records
from workbench.engines.spec import DEFAULT_MODEL, EngineSpec
from workbench.engines.vllm.arguments import check_allowed
from workbench.performance.measure.spec import SpeedSpec
from workbench.quality.analysis.margins import Margins
from workbench.quality.prompts.prompt_sets import PROMPT_SETS, is_prompt_set, prompt_set
from workbench.quality.spec import CalibrationSpec, NeedleGrid, QualitySpec

# A set's name or a file's path; or a list of the prompts themselves.
Prompts = str | Path | Sequence[str | Prompt]


def run(
    model: str | Path = DEFAULT_MODEL,
    prompts: Prompts = "quick",
    variants: Sequence[str] | None = None,
    **options: Any,
) -> Experiment:
    """Run a model under several variants, and compare each with the first.

    `prompts` is a shipped set's name, a file, or a list of texts. The options are those of
    `kv-workbench run`: `engine`, `max_tokens`, `top_k`, `chat_template`, `thinking`, `margins`,
    `calibration`, `name`, `urls`, `extra_args`, `trust_remote_code`, `timeout_s`, and vLLM's flags.
    """
    return experiment(run_job(quality_spec(model, prompts, variants, **options)))


def diagnose(
    model: str | Path = DEFAULT_MODEL,
    prompts: Prompts = "writing",
    variants: Sequence[str] | None = None,
    **options: Any,
) -> Experiment:
    """Find where an FP8 cache's error comes from, and confirm a recipe. See `.diagnosis`."""
    return run(model, prompts, variants, **{"engine": "torch", **options, "kind": "diagnosis"})


def resume(job_id: str, keep_warm: bool = True) -> Experiment:
    """Go on with a comparison that failed, was killed or was cancelled, from its last prompt."""
    return experiment(wait_for(jobs.resume(job_id, keep_warm)))


def calibrate(
    model: str | Path,
    folder: str | Path,
    prompts: Prompts = (),
    granularity: str = "tensor",
    trust_remote_code: bool = False,
) -> Path:
    """Write a copy of the model with FP8 cache scales, which both engines then honour."""
    spec = CalibrationSpec.checked(
        model=model_source(model),
        name=f"Calibrating {model}",
        folder=Path(folder).expanduser().resolve(),
        prompts=_workload(prompts)["prompts"],
        granularity=granularity,
        trust_remote_code=trust_remote_code,
    )
    run_job(spec, keep_warm=False)
    return spec.folder


def experiment(experiment_id: str) -> Experiment:
    """Open a stored comparison."""
    rows = store.read("experiments", experiment_id=experiment_id)
    if rows.empty:
        raise InputError(f"There is no experiment {experiment_id!r}.")
    info = records(rows)[0]
    if info["kind"] == "speed":
        raise InputError(f"Experiment {experiment_id} measured speed, so it has no outputs.")
    names = ["runs", "prompts", "outputs", "tokens", "vocabulary"]
    names += ["cache_trials", "cache_ranges"] * (info["kind"] == "diagnosis")
    tables = {name: store.read(name, experiment_id=experiment_id) for name in names}
    return Experiment(info, **tables)


def quality_spec(
    model: str | Path,
    prompts: Prompts,
    variants: Sequence[str] | None,
    *,
    calibration: Prompts = (),
    margins: Margins | Mapping[str, float] | None = None,
    **options: Any,
) -> QualitySpec:
    own = {key: options.pop(key) for key in _QUALITY_OPTIONS if key in options}
    return QualitySpec.checked(
        **engine_fields(model, variants, **options) | _workload(prompts) | own,
        calibration=_workload(calibration)["prompts"],
        margins=margins or Margins(),
    )


_QUALITY_OPTIONS = ("kind", "workload", "max_tokens", "top_k", "chat_template", "thinking")


def rerun_spec(experiment_id: str) -> EngineSpec:
    """A stored experiment's request, to submit again.

    It may have come from someone's file, so it is held to what a web form may ask for.
    """
    stored = store.read("experiments", ["spec_json"], experiment_id=experiment_id).dropna()
    try:
        fields = dict(json.loads(stored["spec_json"].iloc[0]))
    except (IndexError, TypeError, ValueError):
        raise InputError(f"Experiment {experiment_id!r} has no request to run again.") from None
    spec = (SpeedSpec if fields.get("kind") == "speed" else QualitySpec).checked(**fields)
    if spec.urls or spec.trust_remote_code:
        raise InputError(
            "This experiment used running servers or a model's own code. A stored request is not "
            "trusted with those, so launch it afresh."
        )
    check_allowed(spec.extra_args, spec.flags)
    return spec


def _workload(prompts: Prompts) -> dict[str, Any]:
    if not isinstance(prompts, str | Path):
        listed = [Prompt.from_text(each) if isinstance(each, str) else each for each in prompts]
        return {"prompts": listed}
    if Path(prompts).is_file():
        return {"prompts": read_prompts(prompts), "workload": Path(prompts).name}
    if not is_prompt_set(str(prompts)):
        raise InputError(f"{prompts} is neither a file nor a set ({', '.join(PROMPT_SETS)}).")
    chosen = prompt_set(str(prompts))
    if isinstance(chosen, NeedleGrid):
        return {"prompts": [], "needles": [chosen], "workload": str(prompts)}
    return {"prompts": chosen, "workload": f"the {prompts} set"}
