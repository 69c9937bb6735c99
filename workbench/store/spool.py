"""Writes that are committed but not yet in the database file.

A write is a folder of Parquet files. It is made in `staging`, synced, and renamed into `spool`:
that rename is the commit. No write needs the database's lock.
"""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from workbench.core.errors import WorkbenchError
from workbench.core.paths import home
from workbench.store import schema

ABANDONED_AFTER_S = 3600


@dataclass(frozen=True)
class Commit:
    folder: Path
    version: int
    key: str | None
    owner_id: str | None
    deletes_id: str | None
    tables: list[str]
    deletes_startup_id: str | None = None  # commits of version 1 lack it

    def file(self, table: str) -> str:
        return str(self.folder / f"{table}.parquet")


def folders() -> list[Path]:
    """Committed writes, oldest first."""
    return sorted((home() / "spool").glob("[0-9]*-*"))


def load(folder: Path) -> Commit:
    try:
        facts = json.loads((folder / "commit.json").read_bytes())
        if facts["version"] > schema.VERSION:
            raise schema.NewerStoreError(folder, facts["version"])
        return Commit(folder, **facts)
    except (OSError, ValueError, KeyError, TypeError) as problem:
        raise WorkbenchError(
            f"The pending write {folder} is damaged ({problem}). Move that folder away to go on."
        ) from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder on the store's own disk, from which a rename is atomic."""
    (home() / "staging").mkdir(parents=True, exist_ok=True)
    folder = home() / "staging" / uuid.uuid4().hex
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write(
    folder: Path,
    key: str | None,
    tables: schema.Tables,
    deletes_id: str | None,
    deletes_startup_id: str | None = None,
) -> None:
    owners = (rows[name] for rows in tables.values() if (name := schema.owner_column(rows.schema)))
    facts = {
        "version": schema.VERSION,
        "key": key,
        "owner_id": next((ids[0].as_py() for ids in owners), None),
        "deletes_id": deletes_id,
        "tables": list(tables),
    }
    if deletes_startup_id:
        facts["deletes_startup_id"] = deletes_startup_id
    for name, rows in tables.items():
        pq.write_table(rows, folder / f"{name}.parquet")
    (folder / "commit.json").write_text(json.dumps(facts))
    for path in [*folder.iterdir(), folder]:
        sync(path)


def publish(folder: Path) -> None:
    """Commit a written folder. The caller holds the commit lock."""
    (home() / "spool").mkdir(exist_ok=True)
    # Later than every pending write, even if the clock was set back.
    order = max([time.time_ns(), *(int(path.name.partition("-")[0]) + 1 for path in folders())])
    folder.rename(home() / "spool" / f"{order:020}-{folder.name[:8]}")
    sync(home() / "spool")


def clear(taken_in: list[Path]) -> None:
    """Remove writes that the database now holds, and whatever killed writers left behind."""
    for folder in taken_in:
        shutil.rmtree(folder, ignore_errors=True)
    for folder in (home() / "staging").glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > ABANDONED_AFTER_S:
                shutil.rmtree(folder, ignore_errors=True)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
