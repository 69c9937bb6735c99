"""A query's result as a file to download."""

import csv
import io
import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

# A spreadsheet would run such a cell as a formula, even after blanks or in full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def to_csv(table: pa.Table) -> bytes:
    """UTF-8 with a byte-order mark, without which Excel garbles Korean."""
    file = io.StringIO()
    # Quoting all text keeps a cell whole in a spreadsheet that splits on semicolons too.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, table.column_names))
    writer.writerows(map(_cell, row.values()) for row in table.to_pylist())
    return file.getvalue().encode("utf-8-sig")


def to_parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
