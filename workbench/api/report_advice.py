"""A report's decision: the variants that ran, each with its quality and what it would cost."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workbench import catalog, store
from workbench.api.measurements import stored_points
from workbench.api.own_timings import correction_for
from workbench.api.recommendation import VerdictRow, stored_verdicts
from workbench.api.speed import speed_setup
from workbench.catalog import Gpu, Model
from workbench.core import notes
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.model_id import ModelId, checkpoint_that_ran
from workbench.core.notes import Note
from workbench.core.options import named
from workbench.core.rows import ExperimentRow, ListedExperiment, RunRow, rows_of
from workbench.core.text import parse_json
from workbench.core.variants import parse_variant
from workbench.decision.easing import servable
from workbench.decision.move import Arm, Decision, Need, Production, decide, need_of
from workbench.engines.spec import EngineSpec
from workbench.memory.logs.serve_command import read_command
from workbench.memory.pairs import setup_for
from workbench.performance.analysis.matching import release_of


def decision_for(
    info: ListedExperiment,
    ran: Sequence[tuple[RunRow, Arm]],
    gpu: str | None,
    production: Production | None,
    gpu_count: int | None = None,
) -> tuple[Decision, list[Note]]:
    """`ran` has the baseline first. The notes say what could not be weighed."""
    (first, baseline), *rest = ran
    verdicts = stored_verdicts() if rest else []
    others = [_with_stored_verdict(info, first, run, arm, verdicts) for run, arm in rest]
    if not (production and others):
        return decide(baseline, others, None), []
    card, points = _card(info, gpu), stored_points()

    def need(run: RunRow, arm: Arm, flags: VllmFlags) -> Need | Note:
        release = release_of(run["engine_version"]) if info["engine"] == "vllm" else None
        model = _model(_checkpoint(info["model"], run["variant"], run["served_model"]))
        setup = servable(speed_setup(model, card, vllm_version=release, **flags.options()))
        correction = correction_for(setup, points)
        return need_of(setup_for(setup, arm.variant.changed(model=None)), production, correction)

    try:
        flags, unweighed = _settings(info["experiment_id"], first, gpu_count)
        if gpu:
            # These two were sized for the card that it ran on.
            flags = replace(flags, kv_cache_memory_bytes=None, num_gpu_blocks_override=None)
        baseline = replace(baseline, need=need(first, baseline, flags))
    except WorkbenchError as problem:
        why = notes.warning(
            "report.not_sized",
            "The saving on the {gpu} could not be worked out. {problem}",
            gpu=card.name,
            problem=str(problem),
        )
        return decide(baseline, others, None), [why]
    for index, ((run, _), arm) in enumerate(zip(rest, others, strict=True)):
        try:
            found = need(run, arm, flags) if arm.verdict != "degraded" else None
        except WorkbenchError as problem:
            found = notes.warning("report.arm_not_sized", problem=str(problem))
        others[index] = replace(arm, need=found)
    left_out = (
        [
            notes.info(
                "report.unweighed",
                "Passed to vLLM, but left out of the saving: {arguments:commas}.",
                arguments=unweighed,
            )
        ]
        if unweighed
        else []
    )
    return decide(baseline, others, production), left_out


def _card(info: ListedExperiment, gpu: str | None) -> Gpu:
    if gpu:
        return catalog.find_gpu(gpu)
    device = info["device"] or "an unknown device"
    try:
        return catalog.find_gpu(device)
    except WorkbenchError:
        raise InputError(
            f"This ran on {device}. Name the production card with {named('gpu')}."
        ) from None


def _with_stored_verdict(
    info: ListedExperiment, baseline: RunRow, run: RunRow, arm: Arm, verdicts: list[VerdictRow]
) -> Arm:
    """Another experiment on the same pair fills in for a missing verdict, or overrules a pass."""
    checkpoint = ModelId.parse(_checkpoint(info["model"], run["variant"], run["served_model"]))
    pair = parse_variant(baseline["variant"]), parse_variant(run["variant"])
    same = [
        row
        for row in verdicts
        if row["experiment_id"] != info["experiment_id"]
        and (parse_variant(row["baseline"]), parse_variant(row["variant"])) == pair
        and checkpoint.same_checkpoint(
            ModelId.parse(_checkpoint(row["model"], row["variant"], row["served_model"]))
        )
        # Kernels change, so a measured verdict holds for its own release.
        and (row["origin"] == "emulated" or row["engine_version"] == run["engine_version"])
    ]
    heeded = ["degraded"] if arm.verdict else ["degraded", "within_margin", "inconclusive"]
    row = next((row for name in heeded for row in same if row["verdict"] == name), None)
    if row is None or row["verdict"] == arm.verdict:
        return arm
    return replace(
        arm,
        verdict=row["verdict"],
        judged_in=row["experiment_id"],
        origin=row["origin"],
        context_tokens=row["context_tokens"],
    )


def _checkpoint(model: str, variant: str, served: str | None) -> str:
    return checkpoint_that_ran(parse_variant(variant).model or model, served)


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
