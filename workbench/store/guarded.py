"""Users' SQL, run in a process of its own that can be killed. See `sandbox` for the other side.

Functions such as `sleep_ms` and `repeat` ignore DuckDB's own deadline and memory limit. Off Linux,
that limit is the only one on memory.
"""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from workbench.core.errors import InputError, WorkbenchError
from workbench.store import database, schema

if TYPE_CHECKING:
    import pandas as pd

MAX_QUERY_CHARACTERS = 100_000
MAX_ROWS = 1_000_000
MAX_RESULT_BYTES = 128 * 2**20
MEMORY_BYTES = 2**30
DEFAULT_ROWS = 10_000
DEFAULT_TIMEOUT_S = 10.0
MAX_TIMEOUT_S = 3600
# Exit codes of the child, whose reply is then the message.
BAD_QUERY, BAD_STORE = 12, 13

# Bounds the memory that an app's visitors can take together.
_SLOTS = threading.Semaphore(4)

OUT_OF_MEMORY = (
    f"The query needs more than its memory limit of {MEMORY_BYTES // 2**20:,} MiB. "
    "Filter or aggregate earlier."
)


@dataclass(frozen=True)
class Request:
    query: str
    max_rows: int
    timeout_s: float
    demo: bool
    extra_tables: schema.Tables

    @property
    def out_of_time(self) -> str:
        return f"The query was stopped at its time limit of {self.timeout_s:g} s."


@dataclass(frozen=True)
class Answer:
    table: pa.Table
    # The query has more rows than these.
    truncated: bool

    @property
    def frame(self) -> "pd.DataFrame":
        frame: pd.DataFrame = self.table.to_pandas()
        return frame

    @property
    def truncation_note(self) -> str:
        return f"Only the first {len(self.table):,} rows were kept. The query has more."


def run(request: Request) -> Answer:
    _check(request)
    with _SLOTS:
        child, reply = _ask_child(request)
    if child.returncode == 0:
        table = pa.ipc.open_stream(reply).read_all()
        return Answer(table.slice(0, request.max_rows), len(table) > request.max_rows)
    if child.returncode in (BAD_QUERY, BAD_STORE):
        kind = InputError if child.returncode == BAD_QUERY else WorkbenchError
        raise kind(reply.decode(errors="replace"))
    said = child.stderr.decode(errors="replace").strip()
    if "Timeout (" in said:
        raise InputError(request.out_of_time)
    if "alloc" in said or "MemoryError" in said:
        raise InputError(OUT_OF_MEMORY)
    raise WorkbenchError(f"The query's process failed ({child.returncode}). {said[-300:]}")


def _ask_child(request: Request) -> tuple[subprocess.CompletedProcess[bytes], bytes]:
    """The reply has a pipe to itself, as DuckDB and any library may write to standard output."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as pipe, ThreadPoolExecutor(1) as reader:
        try:
            reply = reader.submit(pipe.read)
            # With -P, a file in the current folder cannot stand in for a module.
            child = subprocess.run(
                [sys.executable, "-P", "-m", "workbench.store.sandbox", str(write_end)],
                input=pickle.dumps(request),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[write_end],
                # The child keeps the query's own deadline, which starts once the store is open.
                timeout=request.timeout_s + database.WRITER_WAIT_S + 30,
            )
        except subprocess.TimeoutExpired:
            raise InputError(request.out_of_time) from None
        finally:
            os.close(write_end)
        return child, reply.result()


def _check(request: Request) -> None:
    if not request.query.strip():
        raise InputError("The query is empty.")
    if len(request.query) > MAX_QUERY_CHARACTERS:
        raise InputError(f"The query is past the limit of {MAX_QUERY_CHARACTERS:,} characters.")
    if not 1 <= request.max_rows <= MAX_ROWS:
        raise InputError(f"The row limit must be from 1 to {MAX_ROWS:,}.")
    if not 0 < request.timeout_s <= MAX_TIMEOUT_S:
        raise InputError(f"The time limit must be above 0 and at most {MAX_TIMEOUT_S:,} s.")
