"""Rows of the `experiments` and `runs` tables, for every kind of experiment."""

import contextlib
import dataclasses
from datetime import UTC, datetime
from importlib import metadata
from typing import cast

from workbench import catalog
from workbench.core.dtypes import find_dtype
from workbench.core.errors import WorkbenchError
from workbench.core.outside_text import without_secrets
from workbench.core.rows import ExperimentRow, RunRow
from workbench.core.variants import Variant
from workbench.engines.arms import ArmsEngine
from workbench.engines.base import Engine, Resolved
from workbench.engines.spec import EngineSpec
from workbench.memory.variant_bytes import cache_bytes_per_token


def experiment_row(
    experiment_id: str, spec: EngineSpec, engine: Engine, workload: str
) -> ExperimentRow:
    return {
        "experiment_id": experiment_id,
        "created_at": _now(),
        "kind": spec.kind,
        "name": spec.name,
        "tags": spec.tags,
        "model": spec.model,
        "engine": engine.name,
        "origin": engine.origin,
        "device": engine.device,
        "workload": workload,
        "variants": spec.variants,
        "spec_json": spec.model_dump_json(),
        "workbench_version": metadata.version("kv-workbench"),
    }


def run_row(
    experiment_id: str, position: int, variant: Variant, engine: Engine, resolved: Resolved
) -> RunRow:
    return cast(RunRow, dataclasses.asdict(resolved)) | {
        "run_id": f"{experiment_id}-{position}",
        "experiment_id": experiment_id,
        "position": position,
        "created_at": _now(),
        "variant": variant.name,
        "origin": engine.origin,
        "kv_dtype": variant.kv,
        "cache_bytes_per_token": _cache_bytes(engine, position, variant, resolved),
        "warnings": list(resolved.warnings),
        "log": resolved.log and without_secrets(resolved.log),
    }


def _cache_bytes(engine: Engine, position: int, variant: Variant, resolved: Resolved) -> int | None:
    """Stored, because a folder's config may be gone, or elsewhere, when the run is read."""
    own = engine.part_at(position).engine if isinstance(engine, ArmsEngine) else engine
    if row := find_dtype(resolved.resolved_kv_dtype):
        variant = variant.changed(kv=row.short)
    with contextlib.suppress(WorkbenchError):
        if model := getattr(own, "model", None):
            return cache_bytes_per_token(catalog.load_model(model), variant)
    return None


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
