"""Adding to the store and deleting from it. Each call is one atomic commit."""

import errno
from collections.abc import Mapping
from contextlib import suppress

import duckdb
from filelock import FileLock

from workbench.core.errors import WorkbenchError
from workbench.core.paths import home
from workbench.store import database, pending, schema, shown, spool
from workbench.store.rows import Rows, conform


def save(key: str, tables: Mapping[str, Rows], take_in: bool = True) -> bool:
    """Add rows to several tables at once. Returns False, adding none, if `key` is already saved.

    The rows have at most one owner. Deleting it makes the key free again.
    Without `take_in` they wait in the spool, as safe, until the caller has let go of its copy.
    """
    typed = {name: shown.table(conform(name, rows)) for name, rows in tables.items() if len(rows)}
    if (saved := _commit(key, typed)) and take_in:
        database.take_in_spool()
    return saved


def delete(owner_id: str) -> None:
    """Remove the rows of an experiment, a conversation or an inspection from every table."""
    _commit(None, {}, deletes_id=owner_id)
    database.take_in_spool()


def delete_startup(startup_id: str) -> None:
    """Remove a start-up, which was saved with its id as the key. That key is free again."""
    _commit(None, {}, deletes_startup_id=startup_id)
    database.take_in_spool()


def replace_startup(startup_id: str, key: str, rows: Rows) -> None:
    """Remove a start-up and save another, both or neither. One that is there already stays."""
    _commit(
        key, {"startups": shown.table(conform("startups", rows))}, deletes_startup_id=startup_id
    )
    database.take_in_spool()


def check() -> None:
    """Raise now what would keep the results of long work from being saved or read."""
    with suppress(database.BusyError), database.reading() as connection:
        connection.execute("SELECT max(run_id), max(key) FROM runs POSITIONAL JOIN commits")
    try:
        with spool.scratch_folder() as folder:
            (folder / "probe").write_bytes(b"\0" * 4096)
    except OSError as problem:
        raise WorkbenchError(f"Cannot save results in {home()}: {problem.strerror}.") from None


def _commit(
    key: str | None,
    tables: schema.Tables,
    deletes_id: str | None = None,
    deletes_startup_id: str | None = None,
) -> bool:
    # A deletion holds even if what comes with it is a repeat, which is dropped when it is read.
    new_key = None if deletes_startup_id else key
    try:
        # Before anything is written, so that a newer store is refused untouched.
        if _known(new_key):
            return False
        with spool.scratch_folder() as folder:
            spool.write(folder, key, tables, deletes_id, deletes_startup_id)
            with FileLock(home() / "commit.lock", poll_interval=0.01):
                if _known(new_key):
                    return False
                spool.publish(folder)
    except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as e:
        full = getattr(e, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space" in str(e)
        cause = "the disk is full. Free some space and try again" if full else e
        raise WorkbenchError(
            f"Could not save to {home()}: {cause}. Earlier results are intact."
        ) from None
    return True


def _known(key: str | None) -> bool:
    try:
        with database.open_reader() as connection:
            return key is not None and pending.knows(connection, key)
    except (database.BusyError, database.DamagedError):
        # Neither a stray connection nor a damaged file may cost a finished run. A repeat is
        # dropped when it is read.
        return False
