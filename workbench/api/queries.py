"""SQL over the results, and saved queries."""

import re
import uuid
import warnings
from datetime import UTC, datetime

import duckdb
import pandas as pd
import pyarrow as pa

from workbench import store
from workbench.core.errors import InputError
from workbench.core.paths import DATA_DIR
from workbench.performance.published import published_comparisons as published_comparisons
from workbench.store import guarded, reads, reference, shipped
from workbench.store.guarded import Answer as Answer

MAX_NAME_CHARACTERS = 200
_PUBLISHED_FIGURES = ("concurrency", "ttft_ms", "tpot_ms", "output_tokens_per_s")


def sql(
    query: str,
    max_rows: int = guarded.DEFAULT_ROWS,
    timeout_s: float = guarded.DEFAULT_TIMEOUT_S,
    demo: bool = False,
) -> pd.DataFrame:
    """Query the results with DuckDB's SQL, read-only and within limits.

    `query` may also be a saved query's name. Rows past `max_rows` are left out, with a warning.
    `demo` queries the shipped experiment in place of your own results.
    """
    found = answer(named_or_sql(query), max_rows, timeout_s, demo)
    if found.truncated:
        warnings.warn(f"{found.truncation_note} Raise max_rows, or use connect().", stacklevel=2)
    return found.frame


def answer(
    query: str,
    max_rows: int = guarded.DEFAULT_ROWS,
    timeout_s: float = guarded.DEFAULT_TIMEOUT_S,
    demo: bool = False,
) -> Answer:
    return guarded.run(guarded.Request(query, max_rows, timeout_s, demo, published_tables()))


def connect() -> duckdb.DuckDBPyConnection:
    """A read-only DuckDB connection without limits, which sees the results as they are now.

    Unlike `duckdb.connect`, it lets the app and other writers go on while it is open.
    """
    return reads.snapshot(published_tables())[0]


def published_tables() -> dict[str, pa.Table]:
    """Other people's figures, in tables of their own."""
    rows = [
        {"model": each.model, "gpu": each.gpu, "vllm_version": each.vllm_version}
        | {"variant": point["variant"], "input_tokens": each.input_len}
        | {"output_tokens": each.output_len}
        | {name: point.get(name) for name in _PUBLISHED_FIGURES}
        | {"origin": "published", "source": each.source, "url": each.url}
        for each in published_comparisons()
        for point in each.points
    ]
    return {"published_speeds": pa.Table.from_pylist(rows)} | shipped.tables()


def table_reference() -> dict[str, reference.TableReference]:
    """What each table and column holds."""
    return reference.tables()


def named_or_sql(text: str) -> str:
    """The saved query of this name, or else the text itself, which SQL always is."""
    is_sql = text.lower().split()[:1] in (["select"], ["from"], ["with"])
    return text if is_sql else (shipped_queries() | saved_queries()).get(text, text)


def shipped_queries() -> dict[str, str]:
    text = (DATA_DIR / "queries.sql").read_text(encoding="utf-8")
    return dict(re.findall(r"^-- (.+)\n([^;]+);", text, re.MULTILINE))


def saved_queries() -> dict[str, str]:
    """The team's own, by name."""
    edits = store.read("saved_queries").sort_values("edited_at", kind="stable")
    latest = edits.drop_duplicates("name", keep="last").dropna().sort_values("name")
    return dict(zip(latest["name"], latest["query"], strict=True))


def save_query(name: str, query: str) -> None:
    """Keep a query under a name, in place of any that has it."""
    if not 0 < len(name.strip()) <= MAX_NAME_CHARACTERS:
        raise InputError(f"Give the query a name of 1 to {MAX_NAME_CHARACTERS} characters.")
    if name.strip() in shipped_queries():
        raise InputError(f"A built-in query is named {name.strip()!r}. Choose another name.")
    if not 0 < len(query.strip()) <= guarded.MAX_QUERY_CHARACTERS:
        raise InputError(f"A query must have 1 to {guarded.MAX_QUERY_CHARACTERS:,} characters.")
    _edit(name.strip(), query)


def remove_query(name: str) -> None:
    _edit(name, None)


def _edit(name: str, query: str | None) -> None:
    row = {"name": name, "query": query, "edited_at": datetime.now(UTC)}
    store.save(f"query-{uuid.uuid4()}", {"saved_queries": [row]})
