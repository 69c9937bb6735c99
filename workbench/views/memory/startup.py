"""An imported start-up log as JSON, and a stored one in words."""

from dataclasses import replace
from typing import Literal, TypedDict

from workbench.core.flags import FlagOptions
from workbench.memory.command import serve_command
from workbench.memory.faults import FaultRow
from workbench.memory.logs.review import Review
from workbench.memory.logs.stored import LoggedFigures, StartupRow, doubt, logged_figures

FIGURE_LABELS = {
    "weights_gib": "Weights (GiB)",
    "activation_gib": "Activation peak (GiB)",
    "non_torch_gib": "Non-torch memory (GiB)",
    "cuda_graph_gib": "CUDA graphs (GiB)",
    "kv_pool_gib": "Cache pool (GiB)",
    "kv_tokens": "Cache size line (tokens)",
    "max_concurrency": "Concurrency (requests)",
}


class ComparedFigure(TypedDict):
    component: str
    predicted: float
    actual: float


class LogFacts(LoggedFigures):
    """What a log says, beside its plan. None is whatever it does not say."""

    kind: Literal["log"]
    origin: Literal["imported"]
    model: str | None
    vllm_version: str | None
    gpu: str | None
    kv_cache_dtype: str | None  # as logged, so it may be auto
    resolved_kv_cache_dtype: str | None
    attention_backend: str | None
    flags: FlagOptions
    failure: str | None  # during the start-up, or after it
    failed_after_start: bool
    remedy: str | None
    comparison: list[ComparedFigure]
    suggestions: list[str]
    command: str | None  # with the first suggestion applied
    notes: list[str]
    known_faults: list[FaultRow]
    stored: bool  # False when it was stored already
    startup_id: str


class ListedStartup(StartupRow):
    doubt: str | None  # why its overhead moves no plan


def log_facts(review: Review, stored: bool, startup_id: str) -> LogFacts:
    startup, failure = review.startup, review.startup.stop
    return {
        "kind": "log",
        "origin": "imported",
        "model": startup.model,
        "vllm_version": startup.vllm_version,
        "gpu": review.gpu.name if review.gpu else None,
        "kv_cache_dtype": startup.logged_kv_dtype,
        "resolved_kv_cache_dtype": startup.kv_cache_dtype,
        "attention_backend": startup.backend,
        **logged_figures(startup),
        "flags": startup.flags.options(),
        "failure": failure.cause if failure else None,
        "failed_after_start": startup.crash is not None,
        "remedy": failure.remedy if failure else None,
        "comparison": [
            {
                "component": FIGURE_LABELS[row.figure],
                "predicted": row.predicted,
                "actual": row.actual,
            }
            for row in review.differences
        ],
        "suggestions": [fix.text for fix in review.fixes],
        "command": _fixed_command(review),
        "notes": [note.text for note in review.notes],
        "known_faults": [each.row for each in review.known_faults],
        "stored": stored,
        "startup_id": startup_id,
    }


def _fixed_command(review: Review) -> str | None:
    """With the model as the log names it, which may be a folder on that machine."""
    if not review.fixes:
        return None
    setup = review.fixes[0].setup
    model = replace(setup.model, hf_id=review.startup.model or setup.model.hf_id)
    return serve_command(replace(setup, model=model))


def listed_startup(row: StartupRow) -> ListedStartup:
    note = doubt(row)
    return {**row, "doubt": note.text if note else None}


def startup_title(row: StartupRow) -> str:
    return (
        f"{row['model'] or 'An unknown model'} on {row['gpu'] or 'an unknown GPU'}, "
        f"vLLM {row['vllm_version'] or 'unknown'} ({row['name']}, {row['created_at']:%Y-%m-%d})"
    )


def listed_lines(row: ListedStartup) -> list[str]:
    logged, predicted = row["overhead_gib"], row["predicted_overhead_gib"]
    overhead = None
    if logged is not None and predicted is not None:
        overhead = f"Overhead: {logged:.2f} GiB in the log, {predicted:.2f} GiB predicted."
    details = (row["failure"] and f"It failed. {row['failure']}", row["doubt"] or overhead)
    return [f"{row['startup_id']}  {startup_title(row)}", *(f"  {d}" for d in details if d)]
