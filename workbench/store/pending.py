"""What the spool adds to the database, shown to a reader or taken in for good."""

from dataclasses import dataclass, field

import duckdb

from workbench.store import schema, spool


@dataclass
class Pending:
    """The net effect of the spool: first drop what is deleted, then add `writes`."""

    commits: list[spool.Commit] = field(default_factory=list)
    writes: dict[str | None, spool.Commit] = field(default_factory=dict)
    deleted_ids: list[str] = field(default_factory=list)
    # A start-up is saved under its id, so these are keys too.
    deleted_startup_ids: list[str] = field(default_factory=list)

    def files(self, table: str) -> list[str]:
        return [commit.file(table) for commit in self.writes.values() if table in commit.tables]


def find(connection: duckdb.DuckDBPyConnection) -> Pending:
    """The open connection keeps others from emptying the spool meanwhile."""
    pending = Pending()
    if not (folders := spool.folders()):
        return pending
    # A writer that was killed after taking the spool in leaves its folders behind.
    applied = dict(_stored(connection, "commit_id", [folder.name for folder in folders]))
    pending.commits = [spool.load(folder) for folder in folders if folder.name not in applied]
    owners = dict(_stored(connection, "key", [commit.key for commit in pending.commits]))
    for commit in pending.commits:
        if gone := commit.deletes_startup_id:
            pending.deleted_startup_ids.append(gone)
            owners.pop(gone, None)
            pending.writes.pop(gone, None)
        if gone := commit.deletes_id:
            pending.deleted_ids.append(gone)
            owners = {key: owner for key, owner in owners.items() if owner != gone}
            pending.writes = {key: old for key, old in pending.writes.items() if key in owners}
        elif commit.key is not None and commit.key not in owners:
            owners[commit.key] = commit.owner_id
            pending.writes[commit.key] = commit
    return pending


def knows(connection: duckdb.DuckDBPyConnection, key: str) -> bool:
    pending = find(connection)
    stored = [] if key in pending.deleted_startup_ids else _stored(connection, "key", [key])
    owners = [owner for _, owner in stored]
    return key in pending.writes or any(owner not in pending.deleted_ids for owner in owners)


def show(connection: duckdb.DuckDBPyConnection, copy: bool = False) -> None:
    """Cover each changed table with a temporary view of the same name.

    With `copy` the new rows are read now, and the connection needs the spool no longer.
    """
    pending = find(connection)
    if not pending.commits:
        return
    for table, layout in schema.layouts().items():
        parts = [stored := f"FROM results.main.{table}"]
        if pending.deleted_ids and (owner := schema.owner_column(layout)):
            parts[0] += f" WHERE {owner} NOT IN {_literals(pending.deleted_ids)}"
        if pending.deleted_startup_ids and table == "startups":
            parts[0] += f" WHERE startup_id NOT IN {_literals(pending.deleted_startup_ids)}"
        if files := pending.files(table):
            parts.append(_parquet(files))
            if copy:
                connection.execute(f"CREATE TEMP TABLE _pending_{table} AS {parts[1]}")
                parts[1] = f"FROM _pending_{table}"
        if parts != [stored]:
            connection.execute(f"CREATE TEMP VIEW {table} AS {' UNION ALL BY NAME '.join(parts)}")


def take_in(connection: duckdb.DuckDBPyConnection, version: int) -> None:
    """Move the spool into the database in one transaction."""
    pending = find(connection)
    connection.begin()
    for gone in pending.deleted_ids:
        for table, layout in schema.layouts(version).items():
            if owner := schema.owner_column(layout):
                connection.execute(f"DELETE FROM {table} WHERE {owner} = ?", [gone])
        connection.execute("UPDATE commits SET key = NULL WHERE owner_id = ?", [gone])
    for gone in pending.deleted_startup_ids:
        connection.execute("DELETE FROM startups WHERE startup_id = ?", [gone])
        connection.execute("UPDATE commits SET key = NULL WHERE key = ?", [gone])
    for table in {table for commit in pending.writes.values() for table in commit.tables}:
        connection.execute(f"INSERT INTO {table} BY NAME {_parquet(pending.files(table))}")
    for commit in pending.commits:
        key = commit.key if pending.writes.get(commit.key) is commit else None
        connection.execute(
            "INSERT INTO commits VALUES (?, ?, ?)", [commit.folder.name, key, commit.owner_id]
        )
    connection.commit()


def _stored(
    connection: duckdb.DuckDBPyConnection, column: str, values: list[str | None]
) -> list[tuple[str | None, str | None]]:
    query = f"SELECT {column}, owner_id FROM commits WHERE {column} IN (SELECT unnest(?))"
    return connection.execute(query, [values]).fetchall()


def _parquet(files: list[str]) -> str:
    # The home folder's name may hold characters that DuckDB reads as a pattern or a partition.
    patterns = ["".join(f"[{c}]" if c in "*?[" else c for c in file) for file in files]
    return f"FROM read_parquet({_literals(patterns)}, hive_partitioning = false)"


def _literals(texts: list[str]) -> str:
    """A list in SQL, for views, which take no parameters."""
    return "[" + ", ".join("'" + text.replace("'", "''") + "'" for text in texts) + "]"
