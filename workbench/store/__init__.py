"""Results in DuckDB, safe to share between processes. See docs/results.md for the design."""

from workbench.store.reads import query, read, read_packed
from workbench.store.writes import check, delete, save

__all__ = ["check", "delete", "query", "read", "read_packed", "save"]
