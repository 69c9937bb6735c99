"""The question that a report answers: an experiment's runs, under the production load."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from workbench import catalog, store
from workbench.api.answer import Answer
from workbench.api.evidence import stored_evidence
from workbench.api.memory import make_setup
from workbench.catalog import Gpu, Model
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import VllmFlags, for_variant
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.model_id import ModelId
from workbench.core.options import named
from workbench.core.rows import ExperimentRow, ListedExperiment, RunRow, rows_of
from workbench.core.text import parse_json
from workbench.core.variants import parse_variant
from workbench.decision.arms import checkpoint_name, same_pair, verdict_that_counts
from workbench.decision.choose import Decision
from workbench.decision.question import SEARCHABLE_FLAGS, Arm, Question
from workbench.decision.tuning import servable
from workbench.decision.verdicts import Quality, quality_of_run
from workbench.engines.spec import EngineSpec
from workbench.memory.faults import Circumstances
from workbench.memory.logs.serve_command import read_words
from workbench.memory.pairs import setup_for
from workbench.memory.setup import Setup
from workbench.performance.analysis.matching import release_of


class Production(NamedTuple):
    load: Load
    goal: Goal
    gpu: str | None
    gpu_per_hour: float | None


class Ran(NamedTuple):
    run: RunRow
    arm: Arm
    quality: Quality | None = None  # this experiment's own


class Decided(NamedTuple):
    decision: Decision
    not_sized: str = ""  # why a load that was given could not be weighed
    cautions: Sequence[str] = ()


def decide(
    info: ListedExperiment,
    ran: Sequence[Ran],
    production: Production | None,
    gpu_count: int | None = None,
) -> Decided:
    """`ran` has the baseline first."""
    evidence, first = stored_evidence(), ran[0].run
    others = [row for row in evidence.verdicts if row["experiment_id"] != info["experiment_id"]]
    evidence, arms = replace(evidence, verdicts=others), [ran[0].arm]
    for run, arm, own in ran[1:]:
        elsewhere = same_pair(arm.name, info["model"], first, run, others)
        quality = verdict_that_counts(own, elsewhere)
        arms.append(replace(arm, quality=quality, tested=_tested(info, run, arm, own)))
    on_quality = Decided(Answer.to(Question((), None, arms=tuple(arms)), evidence).decision)
    if not (production and ran[1:]):
        return on_quality
    card = _card(info, production.gpu)
    try:
        flags, unweighed = _settings(info["experiment_id"], first, gpu_count)
        if production.gpu:
            # These two were sized for the card that it ran on.
            flags = replace(flags, kv_cache_memory_bytes=None, num_gpu_blocks_override=None)
        asked = _setup(info, first, card, flags)
        arms[0] = _with_setup(arms[0], asked)
    except WorkbenchError as problem:
        why = f"The saving on the {card.name} could not be worked out. {problem}"
        return on_quality._replace(not_sized=why, cautions=[why])
    for index in range(1, len(arms)):
        # One that cannot be read is left without a set-up, and the decision says so.
        with suppress(WorkbenchError):
            arms[index] = _with_setup(arms[index], _setup(info, ran[index].run, card, flags))
    price = production.gpu_per_hour
    question = Question(
        (asked,),
        production.load,
        production.goal,
        () if price is None else ((card.name, price),),
        tuple(name for name in SEARCHABLE_FLAGS if getattr(flags, name) is None),
        arms=tuple(arms),
    )
    left_out = [f"Passed to vLLM, but left out of the saving: {', '.join(unweighed)}."]
    return Decided(Answer.to(question, evidence).decision, cautions=left_out * bool(unweighed))


def _tested(
    info: ListedExperiment, run: RunRow, arm: Arm, own: Quality | None
) -> Circumstances | None:
    """None where its checkpoint cannot be read, or vLLM has no such variant."""
    ran = own or quality_of_run(arm.name, "inconclusive", run, None, info["device"])
    try:
        model = _model(checkpoint_name(info["model"], run))
        flags = VllmFlags(enforce_eager=ran.eager or None)
        variant = arm.variant.changed(model=None)
        flags = for_variant(flags, variant, ran.release, model.checkpoint_quantization)
        flags = replace(flags, **read_words(["model", *variant.arg_words]).flags.given())
    except WorkbenchError:
        return None
    return Circumstances(model, flags, ran.gpu, ran.release, ran.backend, ran.context_tokens)


def _with_setup(arm: Arm, asked: Setup) -> Arm:
    setup = setup_for(asked, arm.variant.changed(model=None))
    own = read_words(["model", *arm.variant.arg_words])
    setup, backend = setup.with_flags(**own.flags.given()), arm.variant.backend
    return replace(arm, setup=setup.with_flags(attention_backend=backend) if backend else setup)


def _setup(info: ListedExperiment, run: RunRow, card: Gpu, flags: VllmFlags) -> Setup:
    release = release_of(run["engine_version"]) if info["engine"] == "vllm" else None
    model = _model(checkpoint_name(info["model"], run))
    return servable(make_setup(model, card, vllm_version=release, **flags.given()))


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
    extra = read_words(["model", *spec.extra_args])
    return replace(flags, **spec.flags.given() | extra.flags.given()), extra.ignored
