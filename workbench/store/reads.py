"""Reading tables."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from workbench.core.errors import InputError
from workbench.store import archive, database, demo, pending, schema, shown

_BATCH_ROWS = 16_384


def read(table: str, columns: Sequence[str] | None = None, **equals: Any) -> pd.DataFrame:
    """The rows whose columns equal the given values, in the order saved. A list means any of."""
    with holding(equals.get("experiment_id")) as connection:
        return _select(connection, table, columns, equals)


def read_each(
    tables: Sequence[str], owner_id: str, owner: str = "experiment_id"
) -> dict[str, pd.DataFrame]:
    """One owner's rows in several tables. Opening the file costs more than most reads."""
    with holding(owner_id) as connection:
        return {table: _select(connection, table, None, {owner: owner_id}) for table in tables}


def _select(
    connection: duckdb.DuckDBPyConnection,
    table: str,
    columns: Sequence[str] | None,
    equals: Mapping[str, Any],
) -> pd.DataFrame:
    conditions, parameters = ["true"], []
    for column, value in equals.items():
        if value is None:
            conditions.append(f"{_quoted(column)} IS NULL")
            continue
        values = list(value) if pd.api.types.is_list_like(value) else [value]
        conditions.append(f"{_quoted(column)} IN ({', '.join('?' * len(values)) or 'NULL'})")
        parameters += [item.item() if hasattr(item, "item") else item for item in values]
    chosen = ", ".join(map(_quoted, columns)) if columns else "*"
    statement = f"SELECT {chosen} FROM {_quoted(table)} WHERE {' AND '.join(conditions)}"
    return shown.frame(connection.execute(statement, parameters).df())


def read_packed(table: str, experiment_id: str) -> pa.Table:
    """An experiment's rows in Arrow. They are streamed, so that DuckDB holds no second copy."""
    with holding(experiment_id) as connection:
        chosen = duckdb.ColumnExpression("experiment_id") == duckdb.ConstantExpression(
            experiment_id
        )
        rows = connection.sql(f"FROM {_quoted(table)}").filter(chosen)
        return shown.table(rows.to_arrow_reader(_BATCH_ROWS).read_all())


def owner_of(owner_id: str) -> str | None:
    """The column under which the store has this id, such as conversation_id."""
    with holding(owner_id) as connection:
        for owner, (_, table) in schema.OWNERS.items():
            if len(_select(connection, table, [owner], {owner: owner_id})):
                return owner
    return None


def exported(owner_id: str) -> bytes:
    """An experiment, a chat or an inspection as a .kvwb file."""
    if (owner := owner_of(owner_id)) is None:
        raise InputError(f"There is no experiment, chat or inspection {owner_id[:40]!r}.")
    with holding(owner_id) as connection:
        tables = archive.collect(connection, owner_id, owner)
    return archive.pack({name: shown.table(rows) for name, rows in tables.items()})


def query(
    statement: str, parameters: Sequence[Any] = (), beside: str | None = None
) -> pd.DataFrame:
    """The product's own SQL, run where the experiment `beside` is. Users' goes to `guarded`."""
    with holding(beside) as connection:
        return shown.frame(connection.execute(statement, parameters).df())


def holding(experiment_id: object) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
    """A brief connection to wherever this experiment is."""
    is_demo = isinstance(experiment_id, str) and experiment_id == demo.DEMO_ID
    return demo.connect() if is_demo else database.reading()


def snapshot(
    extra_tables: schema.Tables, of_demo: bool = False
) -> tuple[duckdb.DuckDBPyConnection, bool]:
    """A connection that may stay open: it sees the store as it is now, and holds up no save.

    With it comes whether some table is shown through a filtered copy.
    """
    if of_demo:
        connection = demo.connect()
    else:
        database.take_in_spool()
        connection = database.open_reader()
        pending.show(connection, copy=True)
    for name, rows in extra_tables.items():
        connection.register("incoming", rows)
        connection.execute(f"CREATE TEMP TABLE {name} AS FROM incoming")
        connection.unregister("incoming")
    return connection, not of_demo and shown.cover(connection)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
