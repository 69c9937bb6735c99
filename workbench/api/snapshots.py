"""Inspected servers in the store."""

import hashlib
from datetime import UTC, datetime
from typing import NamedTuple

import pandas as pd
from pydantic import TypeAdapter

from workbench import store
from workbench.core.errors import InputError
from workbench.performance.traffic.snapshot import Snapshot
from workbench.performance.traffic.traffic import Traffic

_JSON = TypeAdapter(Snapshot)
_LISTING = """
SELECT inspection_id, source, created_at FROM server_snapshots WHERE position = 0
ORDER BY created_at DESC
"""


class StoredInspection(NamedTuple):
    inspection_id: str
    source: str
    created_at: datetime


def snapshot_rows(source: str, traffic: Traffic) -> list[dict[str, object]]:
    # Without a failure, the text and so the id are those that earlier releases gave.
    texts = [
        _JSON.dump_json(
            each, exclude=None if each.failure else {"failed_readings", "failure"}
        ).decode()
        for each in traffic.snapshots
    ]
    # By content, so that the same file is kept once.
    inspection_id = hashlib.sha256("".join(texts).encode()).hexdigest()[:16]
    start_s, now = traffic.snapshots[0].at_s, datetime.now(UTC)
    return [
        {
            "inspection_id": inspection_id,
            "position": position,
            "created_at": now,
            "source": source,
            "from_log": traffic.from_log,
            "elapsed_s": each.at_s - start_s if each.at_s and start_s else None,
            "model": each.model,
            "kv_cache_dtype": each.kv_cache_dtype,
            "kv_tokens": each.kv_tokens,
            "running": round(each.running) if each.engines else None,
            "waiting": round(each.waiting) if each.engines else None,
            "cache_use": each.cache_use if each.engines else None,
            "preemptions": Traffic([each]).preemptions,
            "snapshot_json": text,
        }
        for position, (each, text) in enumerate(zip(traffic.snapshots, texts, strict=True))
    ]


def save_snapshots(source: str, traffic: Traffic) -> str:
    rows = snapshot_rows(source, traffic)
    inspection_id = str(rows[0]["inspection_id"])
    store.save(f"inspection-{inspection_id}", {"server_snapshots": rows})
    return inspection_id


def delete_inspection(inspection_id: str) -> None:
    """Remove an inspection's snapshots for good."""
    stored_traffic(inspection_id)
    store.delete(inspection_id)


def stored_inspections() -> list[StoredInspection]:
    """The newest first."""
    return [StoredInspection(*row) for row in store.query(_LISTING).itertuples(index=False)]


def stored_traffic(inspection_id: str) -> tuple[str, Traffic]:
    """Its source, and what was seen."""
    rows = store.read("server_snapshots", inspection_id=inspection_id)
    if rows.empty:
        raise InputError(f"There is no inspection {inspection_id!r}.")
    return traffic_of(rows)


def traffic_of(rows: pd.DataFrame) -> tuple[str, Traffic]:
    """The source and the snapshots in one inspection's rows."""
    rows = rows.sort_values("position")
    snapshots = [_JSON.validate_json(text) for text in rows["snapshot_json"]]
    return rows["source"].iloc[0], Traffic(snapshots, bool(rows["from_log"].iloc[0]))
