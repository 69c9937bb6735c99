"""Memory plans."""

import hashlib
import os
import re
from dataclasses import replace
from typing import Any

from workbench import catalog
from workbench.catalog import Gpu, Model
from workbench.core import paths
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version, version_or_default
from workbench.core.text import decode, parse_json
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.views.memory.plan_html import DisplayedPlan

ModelReference = str | os.PathLike[str] | Model


def plan(model: ModelReference, gpu: str | Gpu | None = None, **options: Any) -> Plan:
    """What vLLM is predicted to allocate. The options are those of `make_setup`.

    >>> plan("Qwen3-8B", "RTX 4090", max_model_len=8192, kv_cache_dtype="fp8").verdict
    'fits'
    """
    return DisplayedPlan(make_setup(model, gpu, **options))


def make_setup(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    gpu_memory_gib: float | None = None,
    vllm_version: str | Version | None = None,
    weights_gib: float | None = None,
    measured_overhead: bool = False,
    **flags: Any,
) -> Setup:
    """A model, a GPU (by default this machine's) and vLLM's flags by name.

    `measured_overhead` corrects the overhead by imported start-ups on that GPU and release.
    """
    settings = VllmFlags.from_keywords(**flags)
    setup = Setup(
        catalog.load_model(model),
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
        return catalog.find_gpu(name, memory_gib)
    if memory_gib is not None:
        return catalog.find_gpu("custom", memory_gib)
    if not (detected := catalog.detect_gpus()):
        raise InputError("No GPU was detected on this machine. Name one, such as --gpu H100.")
    return detected[0]


def _draft(flags: VllmFlags) -> Model | None:
    """A draft that is a whole model in the catalogue. Any other is assumed, with a warning."""
    settings = flags.speculation
    if not settings.get("model") or settings.get("method", "draft_model") != "draft_model":
        return None
    name = catalog.catalogue_name(settings["model"])
    return catalog.load_model(name) if name else None
