"""The start-ups that the store holds."""

from contextlib import suppress

from workbench.core.paths import home, startups_mark
from workbench.memory.logs import stored


def stored_rows(**equals: str) -> list[stored.StartupRow]:
    """Oldest first. The store is slow to load, so a plan waits for it only if there is one."""
    if not any((home() / name).exists() for name in ("results.duckdb", "spool")):
        return []
    from workbench import store
    from workbench.core.rows import rows_of

    rows = rows_of(stored.StartupRow, store.read("startups", None, **equals))
    if rows and not startups_mark().exists():
        # A store from before the mark, which may be on a read-only disk.
        with suppress(OSError):
            startups_mark().touch()
    return sorted(rows, key=lambda row: row["created_at"])
