"""A start-up as a row of the `startups` table, and the overhead that such rows teach."""

import hashlib
import json
import statistics
from collections.abc import Iterable
from datetime import datetime
from typing import TypedDict

from workbench.core import releases
from workbench.core.origin import Origin
from workbench.memory.logs.review import Review, findable_name
from workbench.memory.logs.startup_log import Startup
from workbench.memory.setup import Setup


class LoggedFigures(TypedDict):
    weights_gib: float | None
    activation_gib: float | None
    non_torch_gib: float | None
    cuda_graph_gib: float | None
    kv_pool_gib: float | None
    kv_tokens: int | None
    max_concurrency: float | None


class _Identity(LoggedFigures):
    """What tells one start-up from another."""

    origin: Origin
    model: str | None
    vllm_version: str | None
    gpu: str | None
    gpu_memory_gib: float | None
    tensor_parallel_size: int | None
    flags_json: str | None
    kv_cache_dtype: str | None
    backend: str | None
    overhead_gib: float | None
    failure: str | None
    remedy: str | None


class StartupRow(_Identity):
    startup_id: str
    created_at: datetime
    name: str | None
    predicted_overhead_gib: float | None


def logged_figures(startup: Startup) -> LoggedFigures:
    return {
        "weights_gib": startup.weights_gib,
        "activation_gib": startup.activation_gib,
        "non_torch_gib": startup.non_torch_gib,
        "cuda_graph_gib": startup.cuda_graph_gib,
        "kv_pool_gib": startup.kv_pool_gib,
        "kv_tokens": startup.kv_tokens,
        "max_concurrency": startup.max_concurrency,
    }


def startup_row(review: Review, name: str, created_at: datetime) -> StartupRow:
    startup, failure = review.startup, review.startup.failure
    logged, predicted = review.overheads_gib or (None, None)
    # The id is a hash of these in this order, so a log that was stored earlier is known again.
    row: _Identity = {
        "origin": "imported",
        "model": startup.model,
        "vllm_version": startup.vllm_version,
        "gpu": review.gpu.name if review.gpu else None,
        "gpu_memory_gib": review.gpu.memory_gib if review.gpu else None,
        "tensor_parallel_size": startup.flags.tensor_parallel_size or 1,
        "flags_json": json.dumps(startup.flags.given()),
        "kv_cache_dtype": startup.kv_cache_dtype,
        "backend": startup.backend,
        **logged_figures(startup),
        "overhead_gib": logged,
        "failure": failure.cause if failure else None,
        "remedy": failure.remedy if failure else None,
    }
    key = "startup-" + hashlib.sha256(json.dumps(row).encode()).hexdigest()[:16]
    return {
        **row,
        "startup_id": key,
        "created_at": created_at,
        "name": name,
        "predicted_overhead_gib": predicted,
    }


def overhead_shift_gib(setup: Setup, on_this_gpu: Iterable[StartupRow]) -> float | None:
    """How far the overhead was from its prediction, in the start-ups most like this one."""
    shifts = [
        (row, row["overhead_gib"] - row["predicted_overhead_gib"])
        for row in on_this_gpu
        if row["overhead_gib"] is not None
        and row["predicted_overhead_gib"] is not None
        and row["vllm_version"]
        and releases.parse_version(row["vllm_version"])[:2] == setup.version[:2]
    ]
    tp, model = setup.flags.tensor_parallel_size or 1, setup.model.name
    shifts = [(row, gib) for row, gib in shifts if row["tensor_parallel_size"] == tp] or shifts
    same = [(row, gib) for row, gib in shifts if findable_name(row["model"] or "") == model]
    return statistics.median(gib for _, gib in same or shifts) if shifts else None
