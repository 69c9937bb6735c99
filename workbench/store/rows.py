"""Rows from callers, held to the declared columns before anything is written."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from workbench.core.errors import InputError
from workbench.store import schema

Rows: TypeAlias = "pd.DataFrame | pa.Table | Sequence[Mapping[str, Any]]"


def conform(table: str, rows: Rows, version: int | None = None) -> pa.Table:
    """The rows in the table's own types. A column that is not given is NULL."""
    layout = schema.layouts(version).get(table)
    if layout is None:
        raise InputError(f"The store has no table {table!r}.")
    given = _columns(rows)
    if unknown := [name for name in given if name not in layout.names]:
        raise InputError(f"Table {table} has no column {unknown[0]!r}.")
    columns = []
    for field in layout:
        try:
            column = _typed(given.get(field.name), field.type, len(rows))
        except (pa.ArrowException, UnicodeError, OverflowError) as problem:
            raise InputError(f"{table}.{field.name} cannot hold a value: {problem}") from None
        if column.null_count and not field.nullable:
            raise InputError(f"{table}.{field.name} needs a value in every row.")
        columns.append(column)
    return pa.table(columns, names=layout.names)


def _columns(rows: Rows) -> dict[str, Any]:
    if isinstance(rows, pd.DataFrame):
        return {name: rows[name] for name in rows.columns}
    if isinstance(rows, pa.Table):
        return dict(zip(rows.column_names, rows.columns, strict=True))
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _typed(values: Any, declared: pa.DataType, count: int) -> Any:
    if values is None:
        return pa.nulls(count, declared)
    if not isinstance(values, pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            # Lists of mixed number types have no type of their own.
            values = pa.array([_listed(value) for value in values], declared, from_pandas=True)
    if values.null_count == count:
        return pa.nulls(count, declared)
    values.validate(full=True)
    return values.cast(declared, safe=not pa.types.is_floating(declared))


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
