"""An imported start-up log as JSON."""

from typing import Literal, TypedDict

from workbench.core.flags import FlagOptions
from workbench.memory.logs.review import Review
from workbench.memory.logs.stored import LoggedFigures, logged_figures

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
    failure: str | None
    remedy: str | None
    comparison: list[ComparedFigure]
    suggestions: list[str]
    command: str | None  # with the first suggestion applied
    notes: list[str]
    stored: bool  # False when it was stored already


def log_facts(review: Review, stored: bool) -> LogFacts:
    startup, failure = review.startup, review.startup.failure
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
        "command": review.fixes[0].command if review.fixes else None,
        "notes": [note.text for note in review.notes],
        "stored": stored,
    }
