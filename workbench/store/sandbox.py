"""The process that runs one of the user's queries.

The request comes on standard input. The reply goes to the file descriptor that is its argument.
"""

import faulthandler
import json
import os
import pickle
import sys
from typing import Any, NoReturn

import duckdb
import psutil
import pyarrow as pa

from workbench.core.errors import InputError, WorkbenchError
from workbench.store import guarded, reads

_READ_ONLY = "Queries can read the store's tables, and cannot change them or reach other files."
_PLAIN_SCHEMAS = (None, "", "information_schema")
_PLAIN_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree")


def main() -> NoReturn:
    request: guarded.Request = pickle.load(sys.stdin.buffer)
    try:
        connection, covered = reads.snapshot(request.extra_tables, request.demo)
    except (WorkbenchError, OSError, duckdb.Error) as problem:
        _leave(guarded.BAD_STORE, str(problem).encode())
    _confine(connection, request.timeout_s)
    try:
        if covered:
            _keep_to_the_copies(connection, request.query)
        table = _plain(_fetch(connection, request))
    except (duckdb.Error, InputError, pa.ArrowException, OSError, MemoryError, TypeError) as error:
        _leave(guarded.BAD_QUERY, _explained(error, request).encode(errors="replace"))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    _leave(0, sink.getvalue())


def _confine(connection: duckdb.DuckDBPyConnection, timeout_s: float) -> None:
    """Read-only alone would still read and write other files."""
    connection.execute(f"""
        SET threads = {min(4, os.cpu_count() or 1)};
        SET memory_limit = '{guarded.MEMORY_BYTES * 5 // 8}B';
        SET temp_directory = '';
        SET enable_progress_bar = false;
        SET TimeZone = 'UTC';
        SET autoinstall_known_extensions = false;
        SET autoload_known_extensions = false;
        SET allow_persistent_secrets = false;
        SET python_enable_replacements = false;
        SET enable_external_access = false;
        SET disabled_filesystems = 'LocalFileSystem';
        SET max_execution_time = {max(1, round(timeout_s * 1000))};
        SET lock_configuration = true;
    """)
    # Some functions ignore DuckDB's limits, so the process has limits of its own. They hold even
    # if whoever asked is gone.
    faulthandler.dump_traceback_later(timeout_s + 0.5, exit=True)
    if sys.platform == "linux":
        import resource

        most_bytes = psutil.Process().memory_info().data + guarded.MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _keep_to_the_copies(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    """A table's full name, or SQL made from text, would reach the rows behind its filtered copy."""
    connection.extract_statements(query)  # for its own words about a syntax error
    [(parsed,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    refusal = InputError(
        "Some rows that an earlier release stored are shown with placeholders. While they are in "
        "the store, a query must be a SELECT that names its tables plainly, such as FROM runs."
    )

    def checked(node: dict[str, Any]) -> dict[str, Any]:
        kind = node.get("type")
        qualified = node.get("catalog_name") or node.get("schema_name") not in _PLAIN_SCHEMAS
        function = node["function"]["function_name"] if kind == "TABLE_FUNCTION" else "range"
        if node.get("error") or qualified or function not in _PLAIN_FUNCTIONS:
            raise refusal
        return node

    json.loads(parsed, object_hook=checked)


def _fetch(connection: duckdb.DuckDBPyConnection, request: guarded.Request) -> pa.Table:
    """One row more than the limit, if there is one."""
    relation = connection.sql(request.query)
    if relation is None:
        raise InputError(f"The statement gives no rows. {_READ_ONLY}")
    reader = relation.to_arrow_reader(1024)
    batches, rows, size_bytes = [], 0, 0
    for batch in reader:
        batches.append(batch.slice(0, request.max_rows + 1 - rows))
        rows, size_bytes = rows + len(batch), size_bytes + batches[-1].nbytes
        if size_bytes > guarded.MAX_RESULT_BYTES:
            limit_mib = guarded.MAX_RESULT_BYTES // 2**20
            raise InputError(f"The result is past the limit of {limit_mib} MiB. Select less.")
        if rows > request.max_rows:
            break
    return pa.Table.from_batches(batches, reader.schema)


def _plain(table: pa.Table) -> pa.Table:
    """Distinct names, and types that pandas, JSON and Parquet can all hold."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        while name in columns:
            name += "_"
        columns[name] = _plain_column(column)
    return pa.table(columns)


def _plain_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_decimal(kind):
        # A sum of integers arrives as a decimal.
        whole = kind.scale == 0 and all(abs(n or 0) < 2**63 for n in column.to_pylist())
        return column.cast(pa.int64() if whole else pa.float64())
    if not any(word in str(kind) for word in ("interval", "union", "binary", "date", "time")):
        return column
    try:
        values = column.to_pylist()
    except (OverflowError, ValueError):
        return column.cast(pa.string())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return column
    if pa.types.is_interval(kind):
        # As in DuckDB's own arithmetic, a month counts as 30 days.
        spans = [
            v and (v.months * 30 + v.days) * 86_400 * 10**6 + v.nanoseconds // 1000 for v in values
        ]
        return pa.chunked_array([pa.array(spans, pa.duration("us"))])
    return pa.chunked_array([[None if v is None else str(v) for v in values]], pa.string())


def _explained(problem: Exception, request: guarded.Request) -> str:
    said = str(problem)[:2000]
    start = said[:60].lower()
    if isinstance(problem, MemoryError) or "out of memory" in start or "alloc" in start:
        return guarded.OUT_OF_MEMORY
    if "interrupt" in start or "maximum execution time" in said:
        return request.out_of_time
    refused = isinstance(problem, duckdb.PermissionException) or any(
        sign in said for sign in ("read-only", "base table", "has been locked")
    )
    return f"{_READ_ONLY} {said}" if refused else said


def _leave(code: int, output: bytes) -> NoReturn:
    """Without waiting for a query that was left half read."""
    with os.fdopen(int(sys.argv[1]), "wb") as pipe:
        pipe.write(output)
    os._exit(code)


if __name__ == "__main__":
    main()
