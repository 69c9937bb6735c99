"""An experiment, a chat or an inspection as a zip of a manifest and a Parquet file for each table.

Nothing is ever unpacked to disk, and only members with a table's name are read.
"""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Container, Iterator

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from workbench.core.errors import InputError
from workbench.store import schema
from workbench.store.rows import conform

SUFFIX = ".kvwb"
MAX_FILE_BYTES = 2**30
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
_MANIFEST = "kv-workbench.json"


def is_archive(data: bytes) -> bool:
    """By the first member's name, which a file that was cut short still has."""
    return data.startswith(b"PK\x03\x04") and data[30:].startswith(_MANIFEST.encode())


def collect(
    connection: duckdb.DuckDBPyConnection, owner_id: str, owner: str = "experiment_id"
) -> dict[str, pa.Table]:
    """Its rows of every table."""
    chosen = duckdb.ColumnExpression(owner) == duckdb.ConstantExpression(owner_id)
    return {
        name: connection.sql(f"FROM {name}").filter(chosen).to_arrow_table()
        for name in schema.owned_tables(owner)
    }


def owner_in(names: Container[str]) -> str:
    """The column that ties these tables together."""
    found = (owner for owner, (_, table) in schema.OWNERS.items() if table in names)
    return next(found, "experiment_id")


def is_id(text: str) -> bool:
    """An id becomes part of a path, so one from a file is held to this."""
    return bool(re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", text, re.ASCII))


def pack(tables: schema.Tables) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps({"schema_version": schema.VERSION}))
        for name, rows in tables.items():
            if len(rows):
                with archive.open(zipfile.ZipInfo(f"{name}.parquet"), "w") as member:
                    pq.write_table(rows, member, compression="zstd")
    return packed.getvalue()


def unpack(data: bytes, name: str) -> tuple[str, dict[str, pa.Table]]:
    """Its id, and its rows in today's schema."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"it unpacks to more than {MAX_FILE_BYTES / 2**30:g} GiB")
            version = _version(archive, name)
            tables = {
                table: conform(table, rows, version) for table, rows in _tables(archive, version)
            }
        owner_id = _only_id(tables)
    except InputError as problem:
        raise InputError(f"{name} cannot be imported: {str(problem).rstrip('.')}.") from None
    except (
        *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
        *(OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError),
    ) as problem:
        raise InputError(f"{name} is damaged or incomplete: {problem}") from None
    return owner_id, _upgraded(tables, version, owner_id)


def _upgraded(tables: dict[str, pa.Table], version: int, owner_id: str) -> dict[str, pa.Table]:
    """A table that no later step names stays as it is, which spares a copy of the tokens."""
    if version == schema.VERSION:
        return tables
    kept = {name: rows for name, rows in tables.items() if not schema.changed_since(version, name)}
    with schema.filled({name: tables[name] for name in tables.keys() - kept}, version) as migrated:
        return collect(migrated, owner_id, owner_in(tables)) | kept


def _version(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(_MANIFEST) as manifest:
        version = json.loads(manifest.read(4096))["schema_version"]
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no schema version")
    if version > schema.VERSION:
        raise InputError(str(schema.NewerStoreError("it", version)))
    return version


def _tables(archive: zipfile.ZipFile, version: int) -> Iterator[tuple[str, pa.Table]]:
    owner = owner_in([member.removesuffix(".parquet") for member in archive.namelist()])
    known = {f"{table}.parquet": table for table in schema.owned_tables(owner, version)}
    if strangers := set(archive.namelist()) - {_MANIFEST, *known}:
        raise InputError(f"it holds {min(strangers)[:80]!r}, which is not one of its tables")
    too_large = InputError(
        f"it is past the limit of {MAX_ROWS:,} rows a table, or of "
        f"{MAX_UNPACKED_BYTES / 2**30:g} GiB in memory"
    )
    room_bytes = MAX_UNPACKED_BYTES
    for member in known.keys() & archive.namelist():
        file = pq.ParquetFile(
            pa.BufferReader(archive.read(member)), pre_buffer=False, buffer_size=2**20
        )
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        if file.metadata.num_rows > MAX_ROWS or sum(g.total_byte_size for g in groups) > room_bytes:
            raise too_large
        joined: list[pa.RecordBatch] = []
        loose = []
        # Repeated values are stored once, so the true size shows only as they are read.
        for batch in file.iter_batches(1024, use_threads=False):
            if (room_bytes := room_bytes - batch.nbytes) < 0:
                raise too_large
            loose.append(batch)
            if len(loose) == 32:
                # The reader gives each batch about twice the memory that it fills.
                joined, loose = [*joined, pa.concat_batches(loose)], []
        yield known[member], pa.Table.from_batches([*joined, *loose], file.schema_arrow)


def _only_id(tables: schema.Tables) -> str:
    kind, main_table = schema.OWNERS[owner := owner_in(tables)]
    ids = {each for rows in tables.values() for each in rows[owner].unique().to_pylist()}
    count = len(tables.get(main_table, ()))
    if kind == "experiment" and (count != 1 or not len(tables.get("runs", ()))):
        raise InputError("it must hold exactly one experiment, with at least one run")
    if len(ids) != 1 or not count:
        raise InputError(f"it must hold exactly one {kind}")
    [owner_id] = ids
    if not is_id(owner_id):
        raise InputError(f"{owner_id[:80]!r} is not an id")
    return str(owner_id)
