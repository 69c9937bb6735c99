"""The experiments that would settle an answer, and whether this machine can run them."""

from collections.abc import Sequence
from dataclasses import replace

from workbench import catalog
from workbench.api.launch import default_engine, model_source, too_large_to_emulate
from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.words import cards
from workbench.decision import checks
from workbench.decision.checks import Check as Check
from workbench.decision.checks import stand_in_variants as stand_in_variants
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.engines.spec import DEFAULT_MODEL
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup

STAND_IN = DEFAULT_MODEL
_TOO_LARGE = "{model} is too large to run on this machine."


def quality_check(
    decision: Decision, viewed: Evaluation, wider: Setup | None = None
) -> Check | None:
    if not (check := checks.quality_check(decision, viewed, wider)):
        return None
    setup = replace(viewed.setup, flags=check.flags)
    return replace(check, obstacle=_quality_obstacle(check.model, setup))


def speed_check(decision: Decision, viewed: Evaluation) -> Check | None:
    if not (check := checks.speed_check(decision, viewed)):
        return None
    here = [gpu for gpu in catalog.detect_gpus() if gpu.name == viewed.gpu]
    if default_engine() == "vllm" and len(here) >= check.flags.gpu_count:
        return check
    template = "This machine cannot time it: that takes vLLM and {gpus}."
    gpus = cards(check.flags.gpu_count, viewed.gpu)
    return replace(check, obstacle=notes.info("not_here.speed", template, gpus=gpus))


def emulation_check(model: str, variants: Sequence[str], flags: VllmFlags) -> Check:
    """The comparison that the Run page was asked to emulate."""
    return Check("quality", model, tuple(variants), flags, obstacle=_too_large(model))


def same_model(name: str | None, other: str) -> bool:
    return (name and (catalog.catalogue_name(name) or name)) == (
        catalog.catalogue_name(other) or other
    )


def _quality_obstacle(model: str, setup: Setup) -> Note | None:
    try:
        model_source(model)
    except InputError:
        return notes.info(
            "not_here.no_weights",
            "{model} is only a config, so this machine has no weights to run.",
            model=model,
        )
    if default_engine() != "vllm":
        return _too_large(model)
    gpus = catalog.detect_gpus()
    plain = replace(setup, gpu=gpus[0]).with_flags(kv_cache_dtype=None, quantization=None)
    if len(gpus) < setup.flags.gpu_count or Plan(plain).verdict == "fails":
        return notes.info("not_here.too_large", _TOO_LARGE, model=model)
    return None


def _too_large(model: str) -> Note | None:
    return (
        notes.info("not_here.too_large", _TOO_LARGE, model=model)
        if too_large_to_emulate(model)
        else None
    )
