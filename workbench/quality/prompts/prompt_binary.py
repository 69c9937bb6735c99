"""Prompts in Parquet files and Excel workbooks, both of which can unpack to any size."""

import csv
import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from typing import Any

from workbench.core.errors import InputError
from workbench.core.text import MAX_FILE_BYTES
from workbench.quality.prompts.prompt_record import (
    KNOWN_NAMES,
    MAX_PROMPTS,
    Record,
    field_name,
    listed,
    too_many,
)
from workbench.quality.prompts.prompt_table import find_header, read_headerless, read_table

MAX_UNPACKED_BYTES = MAX_FILE_BYTES
MAX_COLUMNS = 256
# Room for a title, a header and blank rows.
_MAX_SHEET_ROWS = 2 * MAX_PROMPTS


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1\x15")


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in data


def read_parquet(data: bytes, name: str, field: str | None) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if file.metadata.num_rows > MAX_PROMPTS:
            raise too_many(name, MAX_PROMPTS)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        stored_bytes = sum(group.total_byte_size for group in groups)
        _check_unpacked(stored_bytes, name)
        # A value that is stored once may fill every row, so a large file is unpacked by few rows.
        batch_rows = min(1024, 4 * MAX_UNPACKED_BYTES // max(stored_bytes, 1))
        wanted = KNOWN_NAMES | {field_name(field or "prompt")}
        number = size_bytes = 0
        for batch in file.iter_batches(batch_rows):
            size_bytes += batch.nbytes
            _check_unpacked(size_bytes, name)
            for row in batch.to_pylist():
                number += 1
                if any(value not in (None, "") for value in row.values()):
                    where = f"{name} row {number}"
                    fields = {
                        key: _as_json(value, key) if field_name(key) in wanted else value
                        for key, value in row.items()
                    }
                    yield Record(where, fields)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as problem:
        raise InputError(f"{name} is a Parquet file that cannot be read: {problem}") from None


def _as_json(value: Any, key: str) -> Any:
    """Parquet gives each object the keys of all others in its column, filled with nulls."""
    if isinstance(value, dict):
        return {k: _as_json(v, key) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        if value and all(isinstance(item, tuple) for item in value):
            return _as_json(dict(value), key)
        return [_as_json(item, key) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"the column {key!r} holds bytes that are not text.") from None
    if isinstance(value, float):
        # pandas turns a column of whole numbers with a gap into floats.
        return None if value != value else int(value) if value.is_integer() else value
    return value if value is None or isinstance(value, str | int) else _cell(value)


def read_workbook(data: bytes, name: str, field: str | None, notes: list[str]) -> Iterator[Record]:
    """The first sheet with a header, else the first that is not empty, read as a table."""
    sheets = _sheets(data, name)
    if not sheets:
        return iter(())
    headers = {title: find_header(text, field, sheet=True) for title, text in sheets.items()}
    title = next((title for title in sheets if headers[title]), next(iter(sheets)))
    if others := [other for other in sheets if other != title]:
        notes.append(f"The sheet {title!r} was read. Sheets that were not: {listed(others)}.")
    if header := headers[title]:
        return read_table(sheets[title], name, header, notes)
    return read_headerless(sheets[title], name, field, notes, sheet=True)


def _sheets(data: bytes, name: str) -> dict[str, str]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            _check_unpacked(sum(part.file_size for part in archive.infolist()), name)
        # openpyxl warns of every style and extension that it leaves out.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(io.BytesIO(data), True, data_only=True)) as book,
        ):
            texts: dict[str, str] = {}
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    texts[sheet.title] = _as_tsv(sheet, name, sum(map(len, texts.values())))
    except InputError:
        raise
    # openpyxl has no one error for a damaged file.
    except Exception as problem:
        raise InputError(f"{name} is an Excel workbook that cannot be read: {problem}") from None
    return {title: text for title, text in texts.items() if text.strip()}


def _as_tsv(sheet: Any, name: str, used_bytes: int) -> str:
    from openpyxl.utils.escape import unescape

    # Some writers state a wrong extent, which would cut the sheet.
    sheet.reset_dimensions()
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [unescape(_shown(cell)).replace("\r\n", "\n").replace("\r", "\n") for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and number > _MAX_SHEET_ROWS:
            raise too_many(name, MAX_PROMPTS)
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{name} row {number} is wider than the limit of {MAX_COLUMNS} cells.")
        writer.writerow(cells)
        _check_unpacked(used_bytes + text.tell(), name)
    return text.getvalue()


def _shown(cell: Any) -> str:
    if cell.data_type == "n" and cell.value is not None and cell.number_format.endswith("%"):
        return f"{_cell(cell.value * 100.0)}%"
    return _cell(cell.value)


def _cell(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, bool):
        return json.dumps(value)
    # Excel keeps 15 digits.
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _check_unpacked(size_bytes: int, name: str) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**20:g} MiB. "
            "Save fewer rows, or only the columns that are needed."
        )
