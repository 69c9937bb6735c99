"""Memory plans."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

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
from workbench.core.errors import InputError
from workbench.core.fields import given_among, options_of, takes_options
from workbench.core.flags import VllmFlags
from workbench.core.options import named
from workbench.core.releases import version_or_default
from workbench.core.setup_options import ForMemory, ForSpeed, PlanOptions
from workbench.core.text import decode, parse_json
from workbench.memory.layers import cache_layers
from workbench.memory.pairs import baseline_of, to_compare, variant_of
from workbench.memory.plan import Plan
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup
from workbench.memory.suggest import Suggestion, suggestions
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
    from workbench.api.evidence import Evidence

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
    "reweighed",
    "to_compare",
    "usual_mix",
    "variant_of",
]


@takes_options(ForMemory)
def plan(
    model: ModelReference, gpu: str | Gpu | None = None, **options: Unpack[PlanOptions]
) -> Plan:
    """Predict whether vLLM starts, where each GPU's memory goes, and how many requests fit.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, a config.json, or a `Deployment`,
            whose release and flags then fill in those not given here.
        gpu: A name such as "H100". The default is this machine's GPU.
        **options: vLLM's flags too, under their own names, such as `max_model_len=8192`.

    Returns:
        A plan with a `verdict` (fits, tight or fails), its figures, `warnings`, `suggestions`
        and the `command` that serves it. Settings that vLLM refuses give a plan that fails.
        Where an imported start-up of this very set-up failed, it says so before the estimate.

    Raises:
        InputError: The model, the GPU or a flag is unknown, or a value cannot be read.

    >>> plan("Qwen3-8B", "RTX 4090", max_model_len=8192, kv_cache_dtype="fp8").verdict
    'fits'
    """
    return checked_plan(make_setup(model, gpu, **options))


def checked_plan(setup: Setup, read: Callable[[], "Evidence"] | None = None) -> DisplayedPlan:
    """A plan that heeds stored crashes and verdicts. `read` gives them, if they are needed."""
    made = DisplayedPlan(setup)
    plain = made.surely_fits and variant_of(setup) == baseline_of(setup)
    if not (paths.startups_mark().exists() or (paths.has_store() and not plain)):
        return made
    # The store's libraries would double the time of a plan that has nothing to look up.
    from workbench.api.evidence import evidence_if_readable

    evidence = (read or evidence_if_readable)()
    crash = evidence.failed_start(this=setup)
    made.failed_before = crash.text if crash else None
    made.known_faults = evidence.faults_of(made)
    made.traps = [*evidence.quality_warnings(setup), *made.traps]
    found = suggestions(made, evidence.faults_of)
    made.suggestions = [each for each in found if evidence.allows(setup, each.setup)]
    return made


def default_context(setup: Setup) -> int:
    """The context that vLLM takes without `--max-model-len`."""
    return resolve(setup).limit.default_tokens


def detected_gpus() -> list[Gpu]:
    """This machine's cards."""
    return list(catalog.detect_gpus())


def make_setup(model: ModelReference, gpu: str | Gpu | None = None, **options: Any) -> Setup:
    """`options` are vLLM's flags, and those of `ForMemory` and `ForSpeed`."""
    memory = ForMemory(**given_among(options, ForMemory))
    rates = ForSpeed(**given_among(options, ForSpeed))
    declared = options_of(ForMemory, ForSpeed)
    flags = VllmFlags.from_keywords(**{k: v for k, v in options.items() if k not in declared})
    version, other_arguments = memory.vllm_version, tuple[str, ...]()
    if not isinstance(model, str | os.PathLike | Model):
        # Its readers would add a third to the start of every `plan`.
        from workbench.api import deployments

        if not isinstance(model, deployments.Deployment):
            raise InputError(f"{model!r} is not a model's name, a folder or a config.json.")
        gpu, version = gpu or deployments.gpu_of(model), version or model.vllm_version
        other_arguments = model.other_arguments
        model, flags = deployments.filled_in(model, flags)
    card = _gpu(gpu, memory.gpu_memory_gib)
    setup = Setup(
        load_model(model),
        replace(
            card,
            bandwidth_gb_s=rates.bandwidth_gb_s or card.bandwidth_gb_s,
            bf16_tflops=rates.bf16_tflops or card.bf16_tflops,
        ),
        flags,
        version_or_default(version),
        memory.weights_gib,
        _draft(flags),
        other_arguments=other_arguments,
    )
    if not memory.measured_overhead:
        return setup
    from workbench.api.startups import overhead_shift_gib

    shift = overhead_shift_gib(setup)
    if shift is None:
        raise InputError(
            f"No start-up on the {setup.gpu.name} with vLLM {setup.version} has been imported. "
            "Import a log first, and name its GPU."
        )
    return replace(setup, overhead_shift_gib=shift)


def on_gpu(setup: Setup, name: str) -> Setup:
    """The same on another card, without the overhead that was measured on the first."""
    return replace(setup, gpu=find_gpu(name), overhead_shift_gib=None)


def own_gpu(model: ModelReference) -> Gpu | None:
    """The card that a deployment asks for."""
    from workbench.api.deployments import Deployment, gpu_of

    return gpu_of(model) if isinstance(model, Deployment) else None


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
