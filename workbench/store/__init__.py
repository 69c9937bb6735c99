"""Results in DuckDB, safe to share between processes. `spool` says how.

Experiment ids start with their time, so DuckDB skips row groups by their range of ids, and reads
barely slow as the store grows.
"""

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
