"""Rows of the `experiments` and `runs` tables, for every kind of experiment."""

import dataclasses
from datetime import UTC, datetime
from importlib import metadata
from typing import cast

from workbench.core.outside_text import without_secrets
from workbench.core.rows import ExperimentRow, RunRow
from workbench.core.variants import Variant
from workbench.engines.base import Engine, Resolved
from workbench.engines.spec import EngineSpec


def experiment_row(
    experiment_id: str, spec: EngineSpec, engine: Engine, workload: str
) -> ExperimentRow:
    return {
        "experiment_id": experiment_id,
        "created_at": _now(),
        "kind": spec.kind,
        "name": spec.name,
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
        "warnings": list(resolved.warnings),
        "log": resolved.log and without_secrets(resolved.log),
    }


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
