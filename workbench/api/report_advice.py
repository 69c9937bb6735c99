"""A report's recommendation: fit, speed and quality for the set-up that an experiment ran on."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workbench import catalog, store
from workbench.api.measurements import stored_points
from workbench.api.recommendation import VerdictRow, recommend_for, stored_verdicts
from workbench.api.speed import speed_setup
from workbench.catalog import Model
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.model_id import ModelId
from workbench.core.rows import ExperimentRow, ListedExperiment, RunRow, rows_of
from workbench.core.text import parse_json
from workbench.core.variants import parse_variant
from workbench.engines.spec import EngineSpec
from workbench.memory.logs.serve_command import read_command
from workbench.performance.analysis.matching import release_of
from workbench.views.decision import report_advice as words
from workbench.views.decision.report import Advice


def card_advice(
    info: ListedExperiment,
    runs: list[RunRow],
    gpu: str | None,
    load: Load,
    verdicts: Sequence[VerdictRow] = (),
    gpu_count: int | None = None,
) -> Advice:
    """`verdicts` are the experiment's own, and replace those that were stored at its launch."""
    experiment_id, device = info["experiment_id"], gpu or info["device"] or "an unknown device"
    try:
        card = catalog.find_gpu(device)
    except WorkbenchError:
        return words.without_a_card(experiment_id, device)
    try:
        flags, unweighed = _settings(experiment_id, runs[0], gpu_count)
        if gpu:
            # These two were sized for the card that it ran on.
            flags = replace(flags, kv_cache_memory_bytes=None, num_gpu_blocks_override=None)
        release = release_of(runs[0]["engine_version"]) if info["engine"] == "vllm" else None
        setup = speed_setup(_model(info["model"]), card, vllm_version=release, **flags.options())
        others = [row for row in stored_verdicts() if row["experiment_id"] != experiment_id]
        stored = stored_points(), [*verdicts, *others]
        chosen = recommend_for(setup, load, "throughput", stored)
    except WorkbenchError as problem:
        return words.not_weighed(card.name, problem)
    return words.for_a_card(info["model"], setup, load, chosen, unweighed)


def _model(name: str) -> Model:
    """A catalogue model of the same shapes and format saves a download, but lends no name."""
    if not catalog.catalogue_name(name) and not Path(name).is_absolute():
        for twin in catalog.model_names():
            if ModelId.parse(twin).same_speed(ModelId.parse(name)):
                return replace(catalog.load_model(twin), name=name, hf_id=name)
    return catalog.load_model(name)


def _settings(
    experiment_id: str, baseline: RunRow, gpu_count: int | None
) -> tuple[VllmFlags, tuple[str, ...]]:
    """The experiment's vLLM flags, and its arguments that the planner does not know."""
    in_fp16 = parse_variant(baseline["variant"]).model_dtype == "fp16"
    flags = VllmFlags(
        enforce_eager=baseline["enforce_eager"] or None, dtype="float16" if in_fp16 else None
    )
    [row] = rows_of(ExperimentRow, store.read("experiments", experiment_id=experiment_id))
    if not row["spec_json"]:
        # An imported result may say how many GPUs it had, but not how they were split.
        return replace(flags, tensor_parallel_size=gpu_count), ()
    request = parse_json(row["spec_json"], "Its stored request")
    if not isinstance(request, dict):
        raise InputError("Its stored request cannot be read.")
    spec = EngineSpec.checked(**{k: request[k] for k in ("flags", "extra_args") if k in request})
    extra = read_command(shlex.join(["vllm", "serve", "model", *spec.extra_args]))
    return replace(flags, **spec.flags.given() | extra.flags.given()), extra.ignored
