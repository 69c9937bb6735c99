"""What the planner makes of a start-up: its model and card, its errors, and ways out."""

import contextlib
from dataclasses import dataclass, replace

from workbench import catalog
from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import is_fp8
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId
from workbench.core.notes import Note
from workbench.memory import against_log
from workbench.memory.logs.startup_log import Startup
from workbench.memory.setup import Setup
from workbench.memory.suggest import Suggestion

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
    notes: tuple[Note, ...] = ()


def compare(startup: Startup, card: Gpu | None, model: Model) -> Review:
    said = [] if startup.vllm_version else [notes.info("log_review.no_release")]
    if findable_name(startup.model or "") != model.name:
        said.append(notes.info("log_review.model_assumed", model=model.name))
    flags = startup.flags
    if is_fp8(startup.logged_kv_dtype) and not flags.kv_cache_dtype:
        flags = replace(flags, kv_cache_dtype=startup.logged_kv_dtype)
    setup = Setup(model, card or _ANY_GPU, flags, releases.version_or_default(startup.vllm_version))
    rows = tuple(against_log.differences(setup, startup, gpu_known=card is not None))
    if card is None:
        said.append(notes.info("log_review.no_gpu"))
        return Review(startup, None, setup, rows, notes=tuple(said))
    overheads = None
    if startup.weights_gib and startup.kv_pool_gib is not None:
        overheads = against_log.overheads_gib(setup, startup.weights_gib, startup.kv_pool_gib)
    # Fixes start from what this machine really had.
    shift = overheads[0] - overheads[1] if overheads else None
    setup = replace(setup, weights_gib=startup.weights_gib or None, overhead_shift_gib=shift)
    fixes = against_log.fixes(setup, startup.failure.changes) if startup.failure else []
    return Review(startup, card, setup, rows, overheads, tuple(fixes), tuple(said))


def findable_name(served: str) -> str:
    """A served model is often a path in a container. Its last parts may still name it."""
    if (cached := ModelId.parse(served).name) != served:
        return cached
    is_path = served.startswith(("/", ".", "~"))
    known = catalog.catalogue_name(served.rstrip("/").rpartition("/")[2] if is_path else served)
    return known or served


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
