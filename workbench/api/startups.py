"""Start-up logs: read one, set it beside its plan, keep it, and learn the overhead from it."""

import contextlib
import hashlib
import json
import re
import statistics
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from workbench import catalog, store
from workbench.catalog import Gpu, Model
from workbench.core import releases
from workbench.core.errors import InputError
from workbench.memory import against_log
from workbench.memory.logs.startup_log import Startup, read_log
from workbench.memory.setup import Setup
from workbench.memory.suggest import Suggestion

_FIGURES = (
    *("weights_gib", "activation_gib", "non_torch_gib", "cuda_graph_gib"),
    *("kv_pool_gib", "kv_tokens", "max_concurrency"),
)
# Stands in where only the layout is compared, which no card changes.
_ANY_GPU = Gpu("unknown", 80)
_SAME_CARD_GIB = 0.03


@dataclass(frozen=True)
class Review:
    """A start-up and what the planner makes of it."""

    startup: Startup
    gpu: Gpu | None
    setup: Setup | None = None  # None where the model is unknown
    differences: tuple[against_log.Difference, ...] = ()
    overheads_gib: tuple[float, float] | None = None  # logged, predicted
    fixes: tuple[Suggestion, ...] = ()
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        startup, failure = self.startup, self.startup.failure
        return {
            "kind": "log",
            "origin": "imported",
            "model": startup.model,
            "vllm_version": startup.vllm_version,
            "gpu": self.gpu.name if self.gpu else None,
            "kv_cache_dtype": startup.logged_kv_dtype,
            "resolved_kv_cache_dtype": startup.kv_cache_dtype,
            "attention_backend": startup.backend,
            **{name: getattr(startup, name) for name in _FIGURES},
            "flags": startup.flags.given(),
            "failure": failure.cause if failure else None,
            "remedy": failure.remedy if failure else None,
            "comparison": [row._asdict() for row in self.differences],
            "suggestions": [fix.text for fix in self.fixes],
            "command": self.fixes[0].command if self.fixes else None,
            "notes": list(self.notes),
        }


def import_log(
    text: str,
    name: str = "pasted log",
    gpu: str | Gpu | None = None,
    model: str | None = None,
    vllm_version: str | None = None,
) -> dict[str, Any]:
    """Read a start-up log, compare it with its plan, and store it.

    The last three arguments fill in what the log does not say. It rarely names its GPU.
    """
    review = review_log(text, gpu, catalog.load_model(model) if model else None, vllm_version)
    return review.to_dict() | {"stored": save_review(review, name)}


def review_log(
    text: str,
    gpu: str | Gpu | None = None,
    model: Model | None = None,
    vllm_version: str | None = None,
) -> Review:
    """`model` is used where the log names none that can be found."""
    startup = read_log(text)
    if startup.is_empty:
        raise InputError("No line of a vLLM start-up log was found in it.")
    if vllm_version and not startup.vllm_version:
        startup = replace(startup, vllm_version=str(releases.parse_version(vllm_version)))
    card = catalog.find_gpu(gpu, startup.gpu_memory_gib or None) if gpu else logged_gpu(startup)
    try:
        review = _compared(startup, card, _model(startup, model))
    except InputError as problem:
        review = Review(startup, card, notes=(f"There is no prediction to compare. {problem}",))
    crashes = [f"The server started, and crashed later. {startup.crash}"] * bool(startup.crash)
    return replace(review, notes=(*crashes, *review.notes))


def _compared(startup: Startup, card: Gpu | None, model: Model) -> Review:
    notes = [] if startup.vllm_version else ["The log names no release, so the default is used."]
    if findable_name(startup.model or "") != model.name:
        notes.append(f"The model is taken to be {model.name}.")
    flags = startup.flags
    if (startup.logged_kv_dtype or "").startswith("fp8") and not flags.kv_cache_dtype:
        flags = replace(flags, kv_cache_dtype=startup.logged_kv_dtype)
    setup = Setup(model, card or _ANY_GPU, flags, releases.version_or_default(startup.vllm_version))
    rows = tuple(against_log.differences(setup, vars(startup), gpu_known=card is not None))
    if card is None:
        notes.append(
            "The log does not name its GPU, so capacity is predicted from the logged pool. "
            "Name the GPU (--gpu) to compare the pool too, and to get checked fixes."
        )
        return Review(startup, None, setup, rows, notes=tuple(notes))
    overheads = None
    if startup.weights_gib and startup.kv_pool_gib is not None:
        overheads = against_log.overheads_gib(setup, startup.weights_gib, startup.kv_pool_gib)
    # Fixes start from what this machine really had.
    shift = overheads[0] - overheads[1] if overheads else None
    setup = replace(setup, weights_gib=startup.weights_gib or None, overhead_shift_gib=shift)
    fixes = against_log.fixes(setup, startup.failure.changes) if startup.failure else []
    return Review(startup, card, setup, rows, overheads, tuple(fixes), tuple(notes))


def findable_name(served: str) -> str:
    """A served model is often a path in a container. Its last parts may still name it."""
    if cached := re.search(r"models--([\w.-]+?)--([\w.-]+)", served):
        return f"{cached[1]}/{cached[2]}"
    is_path = served.startswith(("/", ".", "~"))
    known = catalog.catalogue_name(served.rstrip("/").rpartition("/")[2] if is_path else served)
    return known or served


def _model(startup: Startup, fallback: Model | None) -> Model:
    try:
        if not startup.model:
            raise InputError("The log does not name its model.")
        # A log is from another machine as often as not, so its paths are never opened here.
        return catalog.load_model(findable_name(startup.model), local_files=False)
    except InputError:
        if fallback is None:
            raise
        return fallback


def logged_gpu(startup: Startup) -> Gpu | None:
    """The card that the log names, else the one with its exact memory, else a custom one."""
    memory_gib, words = startup.gpu_memory_gib or None, (startup.gpu or "").split()
    for length in range(len(words), 1, -1):
        with contextlib.suppress(InputError):
            return catalog.find_gpu(catalog.find_gpu(" ".join(words[:length])), memory_gib)
    if memory_gib is None or memory_gib > 100_000:
        return None
    cards = sorted(map(catalog.find_gpu, catalog.gpu_names()), key=lambda c: c.memory_estimated)
    same = (card for card in cards if abs(card.memory_gib - memory_gib) <= _SAME_CARD_GIB)
    return catalog.find_gpu(next(same, f"{memory_gib} GiB card"), memory_gib)


def save_review(review: Review, name: str) -> bool:
    """False when this start-up is stored already."""
    startup, failure = review.startup, review.startup.failure
    logged, predicted = review.overheads_gib or (None, None)
    row = {
        "origin": "imported",
        "model": startup.model,
        "vllm_version": startup.vllm_version,
        "gpu": review.gpu.name if review.gpu else None,
        "gpu_memory_gib": review.gpu.memory_gib if review.gpu else None,
        "tensor_parallel_size": startup.flags.tensor_parallel_size or 1,
        "flags_json": json.dumps(startup.flags.given()),
        "kv_cache_dtype": startup.kv_cache_dtype,
        "backend": startup.backend,
        **{figure: getattr(startup, figure) for figure in _FIGURES},
        "overhead_gib": logged,
        "failure": failure.cause if failure else None,
        "remedy": failure.remedy if failure else None,
    }
    key = "startup-" + hashlib.sha256(json.dumps(row).encode()).hexdigest()[:16]
    row |= {"startup_id": key, "created_at": datetime.now(UTC), "name": name}
    return store.save(key, {"startups": [row | {"predicted_overhead_gib": predicted}]})


def overhead_shift_gib(setup: Setup) -> float | None:
    """How far the overhead was from its prediction, in the stored start-ups most like this one."""
    rows = [
        row
        for row in store.read("startups", gpu=setup.gpu.name)
        .dropna(subset=["overhead_gib", "predicted_overhead_gib", "vllm_version"])
        .to_dict("records")
        if releases.parse_version(row["vllm_version"])[:2] == setup.version[:2]
    ]
    tp = setup.flags.tensor_parallel_size or 1
    rows = [row for row in rows if row["tensor_parallel_size"] == tp] or rows
    rows = [row for row in rows if findable_name(str(row["model"])) == setup.model.name] or rows
    shifts = [row["overhead_gib"] - row["predicted_overhead_gib"] for row in rows]
    return float(statistics.median(shifts)) if shifts else None
