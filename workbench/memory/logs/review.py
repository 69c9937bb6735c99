"""What the planner makes of a start-up: its model and card, its errors, and ways out."""

import contextlib
import math
from dataclasses import dataclass, replace

from workbench import catalog
from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import is_fp8, is_plain
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId
from workbench.core.notes import Note
from workbench.memory.backend_refusals import backend_refusal
from workbench.memory.faults import Circumstances, Finding
from workbench.memory.logs import against_log
from workbench.memory.logs.startup_log import Startup
from workbench.memory.plan import Plan
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup
from workbench.memory.suggest import Suggestion

# Stands in where only the layout is compared, which no card changes.
_ANY_GPU = Gpu("unknown", 80)
_SAME_CARD_GIB = 0.03
_WEIGHTS_ERROR = 0.25  # generous, as the checkpoint may not be the one that is assumed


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
    known_faults: tuple[Finding, ...] = ()

    @property
    def model_assumed(self) -> bool:
        return any(note.key == "log_review.model_assumed" for note in self.notes)


def compare(startup: Startup, card: Gpu | None, model: Model) -> Review:
    said = (
        []
        if startup.vllm_version
        else [
            notes.info("log_review.no_release", "The log names no release, so the default is used.")
        ]
    )
    if findable_name(startup.model or "") != model.name:
        said.append(
            notes.info(
                "log_review.model_assumed", "The model is taken to be {model}.", model=model.name
            )
        )
    setup = setup_of(startup, card or _ANY_GPU, model)
    rows = tuple(against_log.differences(setup, startup, gpu_known=card is not None))
    if card is None:
        return Review(startup, None, setup, rows, notes=tuple(said))
    startup = _with_backend_remedy(startup, setup)
    weights_gib = startup.weights_gib or Plan(setup).weights_gib
    overheads = shift = doubt = None
    if startup.kv_pool_gib is not None:
        overheads = against_log.overheads_gib(setup, weights_gib, startup.kv_pool_gib)
    if overheads:
        shift = overheads[0] - overheads[1]
        unsure_gib = 0 if startup.weights_gib else _WEIGHTS_ERROR * weights_gib
        doubt = overhead_doubt(card.name, *overheads, unsure_gib)
    # Fixes start from what this machine really had.
    setup = replace(setup, weights_gib=startup.weights_gib or None, overhead_shift_gib=shift)
    fixes = []
    if stop := startup.stop:
        hints = against_log.hints(setup, stop)
        fixes = against_log.fixes(setup, hints, stop is startup.crash)
        # On what may be another card, only the log's own word holds.
        fixes = [fix for fix in fixes if not doubt or fix.changes in hints]
    said = [doubt, *said] if doubt else said
    # Without a line for the weights, an error in their estimate would be learnt as overhead.
    overheads = overheads if startup.weights_gib else None
    return Review(startup, card, setup, rows, overheads, tuple(fixes), tuple(said))


def _with_backend_remedy(startup: Startup, setup: Setup) -> Startup:
    """The log says only that no backend was found. The backend table says what would mend it."""
    failure = startup.failure
    if not failure or failure.code not in ("backend", "fp8_backend"):
        return startup
    refused = backend_refusal(setup.model, setup.gpu, setup.flags, setup.version)
    return replace(startup, failure=replace(failure, remedy_note=refused)) if refused else startup


def setup_of(startup: Startup, card: Gpu, model: Model) -> Setup:
    flags = startup.flags
    if is_fp8(startup.logged_kv_dtype) and not flags.kv_cache_dtype:
        flags = replace(flags, kv_cache_dtype=startup.logged_kv_dtype)
    return Setup(model, card, flags, releases.version_or_default(startup.vllm_version))


def circumstances(review: Review) -> Circumstances | None:
    """The server as its log has it. A release or a card that is not named stays unknown."""
    if not (setup := review.setup):
        return None
    startup, flags = review.startup, setup.flags
    if not flags.kv_cache_dtype and not is_plain(startup.logged_kv_dtype):
        flags = replace(flags, kv_cache_dtype=startup.logged_kv_dtype)
    version = setup.version if startup.vllm_version else None
    tokens = resolve(setup).max_model_len
    return Circumstances(setup.model, flags, review.gpu, version, startup.backend, tokens)


def overhead_doubt(
    gpu: str, logged_gib: float, predicted_gib: float, unsure_gib: float = 0
) -> Note | None:
    if against_log.is_plausible(logged_gib + unsure_gib, predicted_gib + unsure_gib):
        return None
    if logged_gib < predicted_gib:
        return notes.warning(
            "log_review.overhead_low",
            "Is the GPU right? The log's weights and cache take more memory than vLLM would "
            "have for them on the {gpu}. It may be from a larger card, or a higher memory "
            "utilization. This overhead moves no plan.",
            gpu=gpu,
        )
    return notes.warning(
        "log_review.overhead_high",
        "Is the GPU right? On the {gpu}, the log leaves {logged_gib:.1f} GiB that is "
        "neither weights nor cache, where about {predicted_gib:.1f} GiB is expected. It "
        "may be from a smaller or shared card, or a lower memory utilization. This "
        "overhead moves no plan.",
        gpu=gpu,
        logged_gib=logged_gib,
        predicted_gib=predicted_gib,
    )


def remarks(startup: Startup, card: Gpu | None) -> list[Note]:
    """What is worth saying of a log, with or without a plan."""
    said = (
        []
        if card
        else [
            notes.info(
                "log_review.no_gpu",
                "Which GPU did it run on? The log does not say. With the GPU, the cache pool "
                "can be compared too, and fixes can be checked.",
            )
        ]
    )
    if card and startup.gpu_memory_gib and card.name in catalog.gpu_names():
        listed_gib = catalog.find_gpu(card.name).memory_gib
        if not same_size(listed_gib, startup.gpu_memory_gib):
            said.append(
                notes.warning(
                    "log_review.other_memory",
                    "Is the GPU right? The log shows {logged_gib:.1f} GiB of memory, and the {gpu} "
                    "has {listed_gib:.1f} GiB.",
                    gpu=card.name,
                    logged_gib=startup.gpu_memory_gib,
                    listed_gib=listed_gib,
                )
            )
    if crash := startup.earlier_crash:
        said.append(
            notes.warning(
                "log_review.earlier_crash",
                "The last start-up was read. Before it: {cause} {remedy}",
                cause=crash.cause_note,
                remedy=crash.remedy_note,
            )
        )
    if startup.other_flags and startup.stop:
        said.append(
            notes.info(
                "log_review.left_out",
                "Add these back to a command that you take from here: {flags}.",
                flags=", ".join(startup.other_flags),
            )
        )
    return said


def same_size(one_gib: float, other_gib: float) -> bool:
    """Error correction and drivers take up to an eighth of a card."""
    return math.isclose(one_gib, other_gib, rel_tol=0.13)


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
