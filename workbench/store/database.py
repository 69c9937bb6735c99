"""Opening the database file, which takes many readers or one writer at a time.

Readers open it briefly. The only writer is `take_in_spool`, which gives way to everyone.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from workbench.core.errors import WorkbenchError
from workbench.core.paths import home
from workbench.core.rows import hide_progress_bar
from workbench.store import pending, schema, spool

WRITER_WAIT_S = 120
# DuckDB 1.4 and later can then open the file.
_FILE_FORMAT: dict[str, str | bool | int | float | list[str]] = {
    "storage_compatibility_version": "v1.4.0"
}


class BusyError(WorkbenchError):
    """Another connection keeps this one out."""


class DamagedError(WorkbenchError):
    """The file cannot be read. Writes still go to the spool, where a new file finds them."""

    def __init__(self, cause: object) -> None:
        super().__init__(
            f"Cannot read {path()}, which was left untouched: {str(cause).rstrip('.')}. To go on, "
            "restore it from a backup, or rename it (and its .wal file, if any) and a new store "
            "will start. Results that were saved since the damage wait beside it, and will be "
            "taken in."
        )


def path() -> Path:
    return home() / "results.duckdb"


def stamp() -> tuple[object, ...]:
    """Differs after any write, and costs far less than a read."""
    waiting = [folder.name for folder in spool.folders()]
    files = []
    for file in (path(), path().with_suffix(".duckdb.wal")):
        with suppress(OSError):
            files.append((file.stat().st_mtime_ns, file.stat().st_size))
    return (*waiting, *files)


def open_reader() -> duckdb.DuckDBPyConnection:
    """A read-only connection to the file in today's schema, without the spool's rows."""
    if path().exists():
        with suppress(BusyError):
            connection, version = _open(read_only=True)
            if version == schema.VERSION:
                return connection
            connection.close()
    # Our own writer holds this lock, so whoever is still in the way is some other program.
    with _writer_lock(WRITER_WAIT_S):
        if not path().exists():
            _create()
        connection, version = _open(read_only=True)
        if version == schema.VERSION:
            return connection
        connection.close()
        _upgrade()
        return _open(read_only=True)[0]


@contextmanager
def reading() -> Iterator[duckdb.DuckDBPyConnection]:
    """A brief connection that sees every committed write."""
    try:
        take_in_spool()
        with open_reader() as connection:
            pending.show(connection)
            yield connection
    except (duckdb.IOException, duckdb.SerializationException) as problem:
        raise DamagedError(problem) from None
    except (OSError, duckdb.InvalidInputException) as problem:
        raise WorkbenchError(f"Cannot read the results in {home()}: {problem}") from None


def take_in_spool() -> None:
    """Empty the spool if nobody is in the way. If this fails, its writes are still safe there."""
    if not spool.folders():
        return
    with suppress(BusyError, DamagedError, OSError, duckdb.Error), _writer_lock(0):
        # Opening a newer store for writing could change it, so look first.
        open_reader().close()
        connection, version = _open(read_only=False)
        with connection:
            _take_in(connection, version)


def _take_in(connection: duckdb.DuckDBPyConnection, version: int) -> None:
    folders = spool.folders()
    pending.take_in(connection, version)
    # Still under the file's lock, so no reader is using these folders.
    spool.clear(folders)


def _upgrade() -> None:
    connection, version = _open(read_only=False)
    with connection:
        # Pending writes are in the old schema, and are migrated with the rest.
        _take_in(connection, version)
        schema.migrate(connection, version, schema.VERSION)


def _create() -> None:
    """The file appears whole or not at all."""
    with spool.scratch_folder() as folder:
        with duckdb.connect(folder / path().name, config=_FILE_FORMAT) as connection:
            schema.migrate(connection, 0, schema.VERSION)
            connection.execute("CHECKPOINT")
        (folder / path().name).rename(path())
    spool.sync(home())


def _open(read_only: bool) -> tuple[duckdb.DuckDBPyConnection, int]:
    try:
        connection = duckdb.connect(path(), read_only=read_only)
    except (duckdb.Error, UnicodeError) as problem:
        raise _explained(problem) from None
    try:
        hide_progress_bar(connection)
        [(version,)] = connection.execute("SELECT version FROM schema_version").fetchall()
    except (duckdb.Error, ValueError):
        connection.close()
        raise DamagedError("it is not a KV Workbench store") from None
    if version > schema.VERSION:
        connection.close()
        raise schema.NewerStoreError(path(), version)
    return connection, version


def _explained(problem: Exception) -> WorkbenchError:
    signs = ("lock", "different configuration", "already attached", "another process")
    if any(sign in str(problem).replace(str(path()), "").replace("block", "") for sign in signs):
        return BusyError(
            f"Another connection holds {path()}. The usual cause is duckdb.connect() in a "
            "notebook: close it, and use workbench.connect(), which shares the store. "
            f"DuckDB said: {problem}"
        )
    return DamagedError(problem)


@contextmanager
def _writer_lock(wait_s: float) -> Iterator[None]:
    home().mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(home() / "writer.lock", is_singleton=True).acquire(wait_s, 0.01):
            yield
    except Timeout:
        raise BusyError(f"Another process has been writing {path()} for {wait_s} s.") from None
