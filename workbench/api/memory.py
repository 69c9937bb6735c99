"""Memory plans."""

import hashlib
import os
import re
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, Unpack

from workbench import catalog
from workbench.catalog import (
    Gpu,
    Model,
    catalogue_name,
    find_gpu,
    gpu_names,
    load_model,
    model_names,
)
from workbench.core import paths
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import FlagOptions, VllmFlags
from workbench.core.notes import Note
from workbench.core.options import named
from workbench.core.releases import Version, version_or_default
from workbench.core.text import decode, parse_json
from workbench.memory.layers import cache_layers
from workbench.memory.pairs import to_compare
from workbench.memory.plan import Plan
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup
from workbench.memory.suggest import Suggestion
from workbench.memory.weights import reweighed
from workbench.memory.what_if import (
    allocations,
    attention_kinds,
    fewest_gpus,
    four_pairs,
    usual_mix,
)
from workbench.views.memory.plan_html import DisplayedPlan

if TYPE_CHECKING:
    from workbench.api.deployments import Deployment

ModelReference: TypeAlias = "str | os.PathLike[str] | Model | Deployment"


__all__ = [
    "Gpu",
    "Model",
    "ModelReference",
    "Plan",
    "Setup",
    "Suggestion",
    "allocations",
    "attention_kinds",
    "cache_layers",
    "catalogue_name",
    "checked_plan",
    "default_context",
    "detected_gpus",
    "fewest_gpus",
    "find_gpu",
    "four_pairs",
    "gpu_names",
    "keep_config",
    "load_model",
    "make_setup",
    "model_names",
    "plan",
    "plan_of",
    "reweighed",
    "to_compare",
    "usual_mix",
]


def plan(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Unpack[FlagOptions],
) -> Plan:
    """Predict whether vLLM starts, where each GPU's memory goes, and how many requests fit.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, a config.json, or a `Deployment`,
            whose release and flags then fill in those not given here.
        gpu: A name such as "H100". The default is this machine's GPU.
        gpu_memory_gib: The total that CUDA reports. With it, any GPU name is accepted.
        vllm_version: The default is the installed release, else the newest known.
        weights_gib: The weights on each GPU, in place of the estimate.
        measured_overhead: Correct the overhead by imported start-ups on that GPU and release.
        **flags: vLLM's flags under their own names, such as `max_model_len=8192`.

    Returns:
        A plan with a `verdict` (fits, tight or fails), its figures, `warnings`, `suggestions`
        and the `command` that serves it. Settings that vLLM refuses give a plan that fails.
        Where an imported start-up of this very set-up failed, it says so before the estimate.

    Raises:
        InputError: The model, the GPU or a flag is unknown, or a value cannot be read.

    >>> plan("Qwen3-8B", "RTX 4090", max_model_len=8192, kv_cache_dtype="fp8").verdict
    'fits'
    """
    setup = make_setup(
        model,
        gpu,
        gpu_memory_gib=gpu_memory_gib,
        vllm_version=vllm_version,
        weights_gib=weights_gib,
        measured_overhead=measured_overhead,
        **flags,
    )
    return checked_plan(setup)


def checked_plan(setup: Setup) -> DisplayedPlan:
    """A plan that also says whether a stored start-up of this very set-up failed."""
    made = DisplayedPlan(setup)
    made.failed_before = next((note.text for note in stored_failures(this=setup)), None)
    return made


def stored_failures(**subjects: Setup | None) -> tuple[Note, ...]:
    """How the first of these set-ups that has a stored crash failed. See `stored_failure`."""
    if not paths.startups_mark().exists():
        return ()
    from workbench.api.startups import stored_failure

    try:
        for subject, setup in subjects.items():
            if setup and (failure := stored_failure(setup, subject)):
                return (failure,)
    except WorkbenchError as problem:
        # A prediction needs no store, so one that is busy or damaged does not stop it.
        warnings.warn(f"Stored start-ups were not checked. {problem}", stacklevel=3)
    return ()


def plan_of(setup: Setup) -> Plan:
    return DisplayedPlan(setup)


def default_context(setup: Setup) -> int:
    """The context that vLLM takes without `--max-model-len`."""
    return resolve(setup).limit.default_tokens


def detected_gpus() -> list[Gpu]:
    """This machine's cards."""
    return list(catalog.detect_gpus())


def make_setup(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Unpack[FlagOptions],
) -> Setup:
    """What `plan` plans for, from the same arguments."""
    settings = VllmFlags.from_keywords(**flags)
    if not isinstance(model, str | os.PathLike | Model):
        # Its readers would add a third to the start of every `plan`.
        from workbench.api import deployments

        if not isinstance(model, deployments.Deployment):
            raise InputError(f"{model!r} is not a model's name, a folder or a config.json.")
        gpu, vllm_version = gpu or deployments.gpu_of(model), vllm_version or model.vllm_version
        model, settings = deployments.filled_in(model, settings)
    setup = Setup(
        load_model(model),
        _gpu(gpu, gpu_memory_gib),
        settings,
        version_or_default(vllm_version),
        weights_gib,
        _draft(settings),
    )
    if not measured_overhead:
        return setup
    from workbench.api.startups import overhead_shift_gib

    shift = overhead_shift_gib(setup)
    if shift is None:
        raise InputError(
            f"No start-up on the {setup.gpu.name} with vLLM {setup.version} has been imported. "
            "Import a log first, and name its GPU."
        )
    return replace(setup, overhead_shift_gib=shift)


def keep_config(data: bytes, name: str) -> str:
    """Check an uploaded config.json and save it, so that its path can stand in a URL."""
    text = decode(data, name)
    catalog.model_from_config(parse_json(text, name), name)
    stem = re.sub(r"[^\w.-]", "_", name.removesuffix(".json"))[:60]
    path = paths.home() / "configs" / f"{stem}-{hashlib.sha256(data).hexdigest()[:8]}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return str(path)


def _gpu(name: str | Gpu | None, memory_gib: float | None) -> Gpu:
    if name:
        return find_gpu(name, memory_gib)
    if memory_gib is not None:
        return find_gpu("custom", memory_gib)
    if not (detected := catalog.detect_gpus()):
        raise InputError(f"No GPU was detected on this machine. Name one with {named('gpu')}.")
    return detected[0]


def _draft(flags: VllmFlags) -> Model | None:
    """A draft that is a whole model in the catalogue. Any other is assumed, with a warning."""
    settings = flags.speculation
    if not settings.get("model") or settings.get("method", "draft_model") != "draft_model":
        return None
    name = catalogue_name(settings["model"])
    return load_model(name) if name else None
