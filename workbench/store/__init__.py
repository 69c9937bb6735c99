"""Results in DuckDB, safe to share between processes. See docs/results.md for the design."""

from workbench.store.reads import query, read, read_each, read_packed
from workbench.store.writes import check, delete, delete_startup, replace_startup, save

__all__ = [
    "check",
    "delete",
    "delete_startup",
    "query",
    "read",
    "read_each",
    "read_packed",
    "replace_startup",
    "save",
]
