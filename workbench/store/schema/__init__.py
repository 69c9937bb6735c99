"""The store's tables. Folder `vN` holds the SQL that takes a store from version N-1 to N.

A released folder never changes. A comment above a table or after a column is its documentation.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import duckdb
import pyarrow as pa

from workbench.core.errors import WorkbenchError

FOLDER = Path(__file__).parent
VERSION = len(list(FOLDER.glob("v[0-9]*")))
BOOKKEEPING = ("schema_version", "commits")
# A row with one of these columns belongs to what it names, and is exported and deleted with that.
# Each has what it is called, and the table that always has rows of it.
OWNERS = {
    "experiment_id": ("experiment", "experiments"),
    "conversation_id": ("chat", "live_turns"),
    "inspection_id": ("inspection", "server_snapshots"),
}

Tables = Mapping[str, pa.Table]


class NewerStoreError(WorkbenchError):
    """Data in a schema that this release does not know."""

    def __init__(self, what: object, version: int) -> None:
        super().__init__(
            f"{what} was written by a newer KV Workbench (schema {version}; this release knows "
            f"up to {VERSION}). It was left untouched. Upgrade KV Workbench to open it."
        )


def scripts(version: int) -> list[str]:
    return [path.read_text("utf-8") for path in sorted((FOLDER / f"v{version}").glob("*.sql"))]


def changed_since(version: int, table: str) -> bool:
    """Whether the SQL of any later version names the table."""
    later = "\n".join(text for each in range(version + 1, VERSION + 1) for text in scripts(each))
    return bool(re.search(rf"\b{table}\b", re.sub(r"--.*", "", later), re.IGNORECASE))


def migrate(connection: duckdb.DuckDBPyConnection, start: int, end: int) -> None:
    """Take a database from one version to a later one, wholly or not at all."""
    connection.begin()
    for version in range(start + 1, end + 1):
        for script in scripts(version):
            connection.execute(script)
    connection.execute(f"DELETE FROM schema_version; INSERT INTO schema_version VALUES ({end})")
    connection.commit()


def in_memory(version: int | None = None) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    migrate(connection, 0, version or VERSION)
    return connection


@functools.cache
def layouts(version: int | None = None) -> dict[str, pa.Schema]:
    """The columns of each table that holds results."""
    with in_memory(version) as connection:
        listed = connection.execute(
            "SELECT table_name, list(column_name) FILTER (NOT is_nullable) FROM duckdb_columns() "
            "WHERE NOT internal GROUP BY table_name ORDER BY min(table_oid)"
        ).fetchall()
        return {
            table: pa.schema(
                field.with_nullable(field.name not in (required or ()))
                for field in connection.table(table).to_arrow_table().schema
            )
            for table, required in listed
            if table not in BOOKKEEPING
        }


def owned_tables(owner: str = "experiment_id", version: int | None = None) -> list[str]:
    return [name for name, layout in layouts(version).items() if owner in layout.names]


def owner_column(layout: pa.Schema) -> str | None:
    return next((name for name in OWNERS if name in layout.names), None)


def filled(tables: Tables, version: int | None = None) -> duckdb.DuckDBPyConnection:
    """A database in memory, in today's schema, with rows that were written under `version`."""
    connection = in_memory(version)
    for name, rows in tables.items():
        connection.register("incoming", rows)
        connection.execute(f'INSERT INTO "{name}" BY NAME FROM incoming')
        connection.unregister("incoming")
    migrate(connection, version or VERSION, VERSION)
    return connection


@functools.cache
def notes() -> dict[tuple[str, str | None], str]:
    """The comment on each (table, column), and on each (table, None)."""
    text = "\n".join(script for version in range(1, VERSION + 1) for script in scripts(version))
    found: dict[tuple[str, str | None], str] = {}
    declaration = r"((?:^--.*\n)*)CREATE TABLE (\w+) \(\n((?:.*\n)*?)\);"
    for above, table, body in re.findall(declaration, text, re.MULTILINE):
        found[table, None] = " ".join(line[2:].strip() for line in above.splitlines())
        for column, note in re.findall(r'^ +"?(\w+)"? .*?-- (.*)$', body, re.MULTILINE):
            found[table, column] = note
    added = r"^ALTER TABLE (\w+) ADD COLUMN (\w+) .*?-- (.*)$"
    return found | {(table, column): note for table, column, note in re.findall(added, text, re.M)}
