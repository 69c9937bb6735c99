"""The allow-list, applied to the columns that can quote a user's flags or a server's log.

Rows pass it on their way in. Those of earlier releases stay whole, and pass it on their way out.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from workbench.core import allow_list
from workbench.core.shown_log import shown_log
from workbench.store import schema


def _json(change: Callable[[dict[str, Any]], dict[str, Any]]) -> Callable[[str], str]:
    def shown(text: str) -> str:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            changed = change(fields := json.loads(text))
            return text if changed == fields else json.dumps(changed, ensure_ascii=False)
        return shown_log(text)

    return shown


def _request(request: dict[str, Any]) -> dict[str, Any]:
    """Its prompts and messages are the user's own text, and stay as they are."""
    filters: dict[str, Callable[[Any], Any]] = {
        "model": allow_list.without_credentials,
        "variants": lambda names: [*map(shown_log, names)],
        "flags": allow_list.shown_flags,
        "extra_args": allow_list.shown_arguments,
    }
    return request | {
        key: shown(request[key]) for key, shown in filters.items() if request.get(key)
    }


_FILTERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("command", "log", "warnings", "failure", "remedy", "first_error"), shown_log),
    **dict.fromkeys(("model", "served_model"), allow_list.without_credentials),
    "spec_json": _json(_request),
    "flags_json": _json(allow_list.shown_flags),
    "speculation": _json(lambda given: allow_list.shown_settings("speculative_config", given)),
}


def _value(column: str, value: Any) -> Any:
    if isinstance(value, str):
        return _FILTERS[column](value)
    return [_value(column, each) for each in value] if pd.api.types.is_list_like(value) else value


def table(rows: pa.Table) -> pa.Table:
    for column in _FILTERS.keys() & rows.column_names:
        stored = rows[column].to_pylist()
        if (shown := _value(column, stored)) != stored:
            field = rows.field(column)
            rows = rows.set_column(
                rows.column_names.index(column), field, pa.array(shown, field.type)
            )
    return rows


def frame(rows: pd.DataFrame) -> pd.DataFrame:
    for column in _FILTERS.keys() & set(rows.columns):
        for label, stored in rows[column].dropna().items():
            plain = stored if isinstance(stored, str) else list(stored)
            if (shown := _value(column, plain)) != plain:
                rows.at[label, column] = shown
    return rows


def cover(connection: duckdb.DuckDBPyConnection) -> bool:
    """Put a filtered copy in front of each table that needs one. Returns whether any did."""
    covered = False
    for name, layout in schema.layouts().items():
        if not (columns := _FILTERS.keys() & layout.names):
            continue
        stored = connection.sql(f"SELECT {', '.join(columns)} FROM {name}").to_arrow_table()
        if table(stored) is stored:
            continue
        connection.register("incoming", table(connection.sql(f"FROM {name}").to_arrow_table()))
        connection.execute(f"""
            CREATE OR REPLACE TEMP TABLE _pending_{name} AS FROM incoming;
            CREATE OR REPLACE TEMP VIEW {name} AS FROM _pending_{name};
        """)
        connection.unregister("incoming")
        covered = True
    return covered
