"""Start-up logs: read one, set it beside its plan, keep it, and learn the overhead from it."""

import re
from dataclasses import replace
from datetime import UTC, datetime

from workbench import catalog
from workbench.api.stored_startups import stored_rows
from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.errors import InputError
from workbench.core.options import OptionError
from workbench.core.paths import startups_mark
from workbench.memory.faults import Finding, findings
from workbench.memory.logs import stored
from workbench.memory.logs.against_log import same_machine, same_server
from workbench.memory.logs.review import (
    Review,
    circumstances,
    compare,
    findable_name,
    logged_gpu,
    remarks,
)
from workbench.memory.logs.startup_log import Startup, read_log
from workbench.memory.setup import Setup
from workbench.views.memory.startup import LogFacts, log_facts

__all__ = [
    "LogFacts",
    "Review",
    "failed_before",
    "findable_name",
    "import_log",
    "is_log",
    "overhead_shift_gib",
    "review_log",
    "same_machine",
    "save_review",
]


class UnlistedGpuError(OptionError):
    """Suggests giving the card's memory only where that can be done."""

    def __str__(self) -> str:
        spelling = self.spellings.get("gpu_memory_gib")
        choose = f"Give its memory with {spelling}, or choose" if spelling else "Choose"
        return f"{super().__str__()} {choose} one of: {', '.join(catalog.gpu_names())}."


def is_log(text: str) -> bool:
    """Whether any line is from a vLLM start-up. Comments and scripts may quote such lines."""
    if re.search(r"(?m)^(from|import) vllm\b", text) and "Traceback" not in text:
        return False
    return not read_log(re.sub(r"(?m)(^|[ \t])#[ #].*", "", text)).is_empty


def import_log(
    text: str,
    name: str = "pasted log",
    gpu: str | Gpu | None = None,
    model: str | None = None,
    vllm_version: str | None = None,
    gpu_memory_gib: float | None = None,
) -> LogFacts:
    """Read a start-up log, compare it with its plan, and store it.

    The last four arguments fill in what the log does not say. It rarely names its GPU.
    """
    loaded = catalog.load_model(model) if model else None
    review = review_log(text, gpu, loaded, vllm_version, gpu_memory_gib)
    return log_facts(review, *save_review(review, name))


def review_log(
    text: str,
    gpu: str | Gpu | None = None,
    model: Model | None = None,
    vllm_version: str | None = None,
    gpu_memory_gib: float | None = None,
) -> Review:
    """`model` is used where the log names none that can be found."""
    startup = read_log(text)
    if startup.is_empty:
        raise InputError("No line of a vLLM start-up log was found in it.")
    if vllm_version and not startup.vllm_version:
        startup = replace(startup, vllm_version=str(releases.parse_version(vllm_version)))
    return reviewed(startup, logged_card(startup, gpu, gpu_memory_gib), model)


def logged_card(startup: Startup, gpu: str | Gpu | None, memory_gib: float | None) -> Gpu | None:
    """The card that is named here, else the one that the log shows."""
    if memory_gib is not None:
        return catalog.find_gpu(gpu or logged_gpu(startup) or "custom", memory_gib)
    if not gpu:
        return logged_gpu(startup)
    try:
        return catalog.find_gpu(gpu, startup.gpu_memory_gib or None)
    except InputError:
        raise UnlistedGpuError(f"The GPU {str(gpu)[:80]!r} is not in the catalogue.") from None


def reviewed(startup: Startup, card: Gpu | None, model: Model | None) -> Review:
    try:
        review = compare(startup, card, _model(startup, model))
    except InputError as problem:
        note = notes.info(
            "log_review.unpredicted",
            "There is no prediction to compare. {problem}",
            problem=str(problem),
        )
        review = Review(startup, card, notes=(note,))
    faults = _known_faults(review)
    said = (*(each.note for each in faults), *review.notes, *remarks(startup, card))
    return replace(review, notes=said, known_faults=tuple(faults))


def _known_faults(review: Review) -> list[Finding]:
    if not (server := circumstances(review)):
        return []
    if any(each.warns for each in findings(server)):
        # Only then could a stored pass change anything, and the store is slow to load.
        from workbench.api.evidence import evidence_if_readable

        return evidence_if_readable().known_faults(server)
    return findings(server)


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


def save_review(review: Review, name: str) -> tuple[bool, str]:
    """Whether this start-up is new to the store, and its id there."""
    from workbench import store

    row = stored.startup_row(review, name, datetime.now(UTC))
    is_new = store.save(row["startup_id"], {"startups": [row]})
    startups_mark().touch()
    return is_new, row["startup_id"]


def overhead_shift_gib(setup: Setup) -> float | None:
    """Measured less predicted overhead, or None without a start-up on this GPU and release."""
    return stored.overhead_shift_gib(setup, stored_rows(gpu=setup.gpu.name))


def failed_before(setup: Setup, in_hand: Review | None = None) -> str | None:
    """How this very set-up failed: in the log in hand, or else in the last one that is stored."""
    if in_hand and in_hand.setup and in_hand.gpu and same_server(setup, in_hand.setup):
        if not (stop := in_hand.startup.stop):
            return None
        if in_hand.model_assumed:
            return notes.stop(
                "evidence.assumed",
                "If your log is of this model, this set-up failed in it. {cause}",
                cause=stop.cause_note,
            ).text
        return notes.stop(
            "evidence.log", "This set-up failed in your log. {cause}", cause=stop.cause_note
        ).text
    failure = stored.failure_note(setup, stored_rows(gpu=setup.gpu.name))
    return failure.text if failure else None
