"""Start-up logs: read one, set it beside its plan, keep it, and learn the overhead from it."""

from dataclasses import replace
from datetime import UTC, datetime

from workbench import catalog, store
from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.errors import InputError
from workbench.core.rows import rows_of
from workbench.memory.logs import stored
from workbench.memory.logs.review import Review, compare, findable_name, logged_gpu
from workbench.memory.logs.serve_command import read_command
from workbench.memory.logs.startup_log import Startup, read_log
from workbench.memory.setup import Setup
from workbench.views.memory.startup import LogFacts, log_facts

__all__ = [
    "LogFacts",
    "Review",
    "findable_name",
    "import_log",
    "is_log",
    "overhead_shift_gib",
    "read_command",
    "review_log",
    "save_review",
]


def is_log(text: str) -> bool:
    """Whether any line is from a vLLM start-up."""
    return not read_log(text).is_empty


def import_log(
    text: str,
    name: str = "pasted log",
    gpu: str | Gpu | None = None,
    model: str | None = None,
    vllm_version: str | None = None,
) -> LogFacts:
    """Read a start-up log, compare it with its plan, and store it.

    The last three arguments fill in what the log does not say. It rarely names its GPU.
    """
    review = review_log(text, gpu, catalog.load_model(model) if model else None, vllm_version)
    return log_facts(review, save_review(review, name))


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
        review = compare(startup, card, _model(startup, model))
    except InputError as problem:
        note = notes.info("log_review.unpredicted", problem=str(problem))
        review = Review(startup, card, notes=(note,))
    if not (crash := startup.crash):
        return review
    note = notes.warning("log_review.crashed", cause=crash.cause_note, remedy=crash.remedy_note)
    return replace(review, notes=(note, *review.notes))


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


def save_review(review: Review, name: str) -> bool:
    """False when this start-up is stored already."""
    row = stored.startup_row(review, name, datetime.now(UTC))
    return store.save(row["startup_id"], {"startups": [row]})


def overhead_shift_gib(setup: Setup) -> float | None:
    """Measured less predicted overhead, or None without a start-up on this GPU and release."""
    rows = rows_of(stored.StartupRow, store.read("startups", gpu=setup.gpu.name))
    return stored.overhead_shift_gib(setup, rows)
