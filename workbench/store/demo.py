"""The experiment that ships with the product. It never enters the user's store.

To make it again, on a CPU:

    kv-workbench run HuggingFaceTB/SmolLM2-135M-Instruct --engine torch --prompts quick \\
      --variant bf16/bf16 --variant bf16/fp8 --variant fp8/bf16 --variant fp8/fp8 \\
      --top-k 10 --name "Demo: four pairs on SmolLM2-135M"
    kv-workbench export latest -o data/demo.kvwb
"""

import functools
import threading

import duckdb

from workbench.core.paths import DATA_DIR
from workbench.store import archive, schema

DEMO_ID = "demo"
FILE = DATA_DIR / f"demo{archive.SUFFIX}"
_LOADING = threading.Lock()


def connect() -> duckdb.DuckDBPyConnection:
    """A connection to a store in memory that holds only the demo."""
    with _LOADING:
        return _loaded().cursor()


@functools.cache
def _loaded() -> duckdb.DuckDBPyConnection:
    if not FILE.exists():
        return schema.in_memory()
    original_id, tables = archive.unpack(FILE.read_bytes(), FILE.name)
    connection = schema.filled(tables)
    for name, rows in tables.items():
        for column in {"experiment_id", "run_id"}.intersection(rows.column_names):
            change = f"UPDATE {name} SET {column} = replace({column}, ?, ?)"
            connection.execute(change, [original_id, DEMO_ID])
    return connection
