"""A start-up as a row of the `startups` table, and the overhead that such rows teach."""

import hashlib
import json
import statistics
from collections.abc import Iterable
from datetime import datetime
from typing import TypedDict

from workbench.core import notes, releases
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.memory.logs.against_log import same_server
from workbench.memory.logs.review import Review, findable_name, overhead_doubt, same_size, setup_of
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
    stop = review.startup.stop
    return _row(
        review, name, created_at, stop.cause if stop else None, stop.remedy if stop else None
    )


def corrected_row(row: StartupRow, review: Review) -> StartupRow:
    return _row(review, row["name"], row["created_at"], row["failure"], row["remedy"])


def _row(
    review: Review, name: str | None, created_at: datetime, failure: str | None, remedy: str | None
) -> StartupRow:
    startup = review.startup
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
        "failure": failure,
        "remedy": remedy,
    }
    key = "startup-" + hashlib.sha256(json.dumps(row).encode()).hexdigest()[:16]
    return {
        **row,
        "startup_id": key,
        "created_at": created_at,
        "name": name,
        "predicted_overhead_gib": predicted,
    }


def startup_of(row: StartupRow) -> Startup:
    """What the row keeps of its log. The failure is kept only in words."""
    return Startup(
        model=row["model"],
        vllm_version=row["vllm_version"],
        flags=VllmFlags.from_mapping(json.loads(row["flags_json"] or "{}")),
        logged_kv_dtype=row["kv_cache_dtype"],
        backend=row["backend"],
        weights_gib=row["weights_gib"],
        activation_gib=row["activation_gib"],
        non_torch_gib=row["non_torch_gib"],
        cuda_graph_gib=row["cuda_graph_gib"],
        kv_pool_gib=row["kv_pool_gib"],
        kv_tokens=None if row["kv_tokens"] is None else int(row["kv_tokens"]),
        max_concurrency=row["max_concurrency"],
    )


def doubt(row: StartupRow) -> Note | None:
    if row["overhead_gib"] is None or row["predicted_overhead_gib"] is None:
        return None
    return overhead_doubt(row["gpu"] or "", row["overhead_gib"], row["predicted_overhead_gib"])


def last_failure(setup: Setup, on_this_gpu: Iterable[StartupRow]) -> StartupRow | None:
    """The newest start-up of this very set-up, if it failed."""
    same = [
        row
        for row in on_this_gpu
        if findable_name(row["model"] or "") == setup.model.name
        and _same_card(row, setup)
        and same_server(setup, setup_of(startup_of(row), setup.gpu, setup.model))
    ]
    newest = max(same, key=lambda row: row["created_at"], default=None)
    return newest if newest and newest["failure"] else None


def _same_card(row: StartupRow, setup: Setup) -> bool:
    return same_size(row["gpu_memory_gib"] or setup.gpu.memory_gib, setup.gpu.memory_gib)


def overhead_shift_gib(setup: Setup, on_this_gpu: Iterable[StartupRow]) -> float | None:
    """How far the overhead was from its prediction, in the start-ups most like this one."""
    shifts = [
        (row, row["overhead_gib"] - row["predicted_overhead_gib"])
        for row in on_this_gpu
        if row["overhead_gib"] is not None
        and row["predicted_overhead_gib"] is not None
        and not doubt(row)
        and _same_card(row, setup)
        and row["vllm_version"]
        and releases.parse_version(row["vllm_version"])[:2] == setup.version[:2]
    ]
    tp, model = setup.flags.tensor_parallel_size or 1, setup.model.name
    shifts = [(row, gib) for row, gib in shifts if row["tensor_parallel_size"] == tp] or shifts
    same = [(row, gib) for row, gib in shifts if findable_name(row["model"] or "") == model]
    return statistics.median(gib for _, gib in same or shifts) if shifts else None


_SUBJECTS = {
    "this": "This set-up",
    "given": "The set-up that you gave",
    "command": "The command's set-up",
}


def failure_note(setup: Setup, rows: Iterable[StartupRow], subject: str = "this") -> Note | None:
    """`subject` says which set-up it is: "this", the one "given", or that of a "command"."""
    if not (row := last_failure(setup, (row for row in rows if row["gpu"] == setup.gpu.name))):
        return None
    return notes.stop(
        "evidence.stored",
        "{subject} failed in {name}, which was stored on {day}. {cause} {remedy}",
        subject=_SUBJECTS[subject],
        name=row["name"],
        day=f"{row['created_at']:%Y-%m-%d}",
        cause=row["failure"],
        remedy=row["remedy"],
    )
