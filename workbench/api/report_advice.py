"""A report's recommendation: fit, speed and quality for the set-up that an experiment ran on."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench import catalog, store
from workbench.api.measurements import release_of, stored_points
from workbench.api.recommendation import recommend_for, stored_verdicts
from workbench.api.speed import speed_setup
from workbench.catalog import Model
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.load import Load
from workbench.core.rows import records
from workbench.core.text import parse_json
from workbench.core.variants import parse_variant
from workbench.engines.spec import EngineSpec
from workbench.memory.logs.serve_command import read_command
from workbench.performance.published import same_speed
from workbench.views.decision.report import Advice

_SIZED_FOR_ONE_CARD = ("kv_cache_memory_bytes", "num_gpu_blocks_override")


def card_advice(
    info: dict[str, Any],
    runs: list[dict[str, Any]],
    gpu: str | None,
    load: dict[str, Any],
    verdicts: Sequence[dict[str, Any]] = (),
    gpu_count: int | None = None,
) -> Advice:
    """`verdicts` are the experiment's own, and replace those that were stored at its launch."""
    experiment_id, device = info["experiment_id"], gpu or info["device"] or "an unknown device"
    try:
        card = catalog.find_gpu(device)
    except WorkbenchError:
        return Advice(
            f"Fit and speed are not weighed, as this ran on {device}. For a card of your choice, "
            f"run: kv-workbench report {experiment_id} --gpu NAME"
        )
    try:
        flags, unweighed = _settings(experiment_id, runs[0], gpu_count)
        if gpu:
            flags |= dict.fromkeys(_SIZED_FOR_ONE_CARD)
        release = release_of(runs[0]["engine_version"]) if info["engine"] == "vllm" else None
        setup = speed_setup(_model(info["model"]), card, vllm_version=release, **flags)
        others = [row for row in stored_verdicts() if row["experiment_id"] != experiment_id]
        stored = stored_points(), [*verdicts, *others]
        chosen = recommend_for(setup, Load(**load), "throughput", stored)
    except WorkbenchError as problem:
        return Advice(f"Fit and speed on {card.name} are not weighed. {problem}")
    gpus = setup.flags.gpu_count
    scope = (
        f"For {info['model']} on {f'{gpus} × ' * (gpus > 1)}{card.name}, with "
        f"{load['input_len']:,} tokens in, {load['output_len']:,} out and concurrency "
        f"{load.get('concurrency', 1)}, from all stored results"
    )
    reasons = [*chosen.reasons, f"This is for vLLM {setup.version}."]
    if chosen.command and (setup.flags.max_model_len or -1) < 0:
        reasons.append("The length limit is fitted to this load. Raise it for longer requests.")
    if unweighed:
        reasons.append(f"Passed to vLLM, but left out here: {', '.join(unweighed)}.")
    reasons += [f"Not measured: {text}" for text in chosen.unmeasured]
    return Advice(f"{scope}: {chosen.sentence}", reasons, [*filter(None, [chosen.command])])


def _model(name: str) -> Model:
    """A catalogue model of the same shapes and format saves a download, but lends no name."""
    if not catalog.catalogue_name(name) and not Path(name).is_absolute():
        for twin in catalog.model_names():
            if same_speed(twin, name):
                return replace(catalog.load_model(twin), name=name, hf_id=name)
    return catalog.load_model(name)


def _settings(
    experiment_id: str, baseline: dict[str, Any], gpu_count: int | None
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The experiment's vLLM flags by name, and its arguments that the planner does not know."""
    flags: dict[str, Any] = {"enforce_eager": baseline["enforce_eager"] or None}
    if parse_variant(baseline["variant"]).model_dtype == "fp16":
        flags["dtype"] = "float16"
    [row] = records(store.read("experiments", ["spec_json"], experiment_id=experiment_id))
    if not row["spec_json"]:
        # An imported result may say how many GPUs it had, but not how they were split.
        return flags | {"tensor_parallel_size": gpu_count}, ()
    request = parse_json(row["spec_json"], "Its stored request")
    if not isinstance(request, dict):
        raise InputError("Its stored request cannot be read.")
    spec = EngineSpec.checked(**{k: request[k] for k in ("flags", "extra_args") if k in request})
    extra = read_command(shlex.join(["vllm", "serve", "model", *spec.extra_args]))
    return flags | spec.flags.given() | extra.flags.given(), extra.ignored
