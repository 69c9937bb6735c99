"""Uploaded traces, kept so that a URL can name one. They hold lengths and times, and no text."""

import functools
import hashlib
import json
import re
from pathlib import Path

from workbench.core.errors import InputError
from workbench.core.files import write_whole
from workbench.core.paths import home
from workbench.core.trace import Call, Trace


def keep_trace(trace: Trace) -> str:
    """Returns its id."""
    content = json.dumps(
        [trace.name, trace.calls, trace.request_rate, trace.has_prefixes, trace.remarks]
    )
    trace_id = hashlib.sha256(content.encode()).hexdigest()[:16]
    write_whole(home() / "traces" / f"{trace_id}.json", content, durable=True)
    return trace_id


def kept_trace(trace_id: str) -> Trace:
    path = home() / "traces" / f"{trace_id}.json"
    if not (re.fullmatch("[0-9a-f]{16}", trace_id) and path.exists()):
        raise InputError("The link names a trace that was not uploaded here. Upload it again.")
    return _read(path)


@functools.lru_cache(maxsize=4)
def _read(path: Path) -> Trace:
    name, rows, rate, has_prefixes, remarks = json.loads(path.read_bytes())
    calls = (
        each._replace(text=tuple((a, b) for a, b in each.text)) for each in map(Call._make, rows)
    )
    return Trace(name, tuple(calls), rate, has_prefixes, tuple(remarks))
