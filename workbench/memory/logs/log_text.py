"""Undoes what terminals, containers and copying do to a log's lines."""

import contextlib
import itertools
import json
import re

# Colours, also as they look after a copy has dropped or spelt out the escape character.
_COLOUR = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|␛|\\x1b|\\033|#033|�)?\[\d{1,2}(?:;\d{1,3})*m"
)
_TYPOGRAPHY = str.maketrans("\xa0\u202f‘’“”", "  ''\"\"", "\u200b\ufeff")
_LINE_CHARACTERS = 20_000
_LEVEL = r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\b"
_PROCESS = r"\(\w{1,60} pid=\d+\)"
_PREFIX = re.compile(
    r"(?:> ?)*(?:[a-z0-9][\w.-]{0,80} +\| ?)?(?:\d{4}-\d\d-\d\d[T ][\d:.,+Z-]{8,30} )?"
    rf"(?:{_PROCESS} ?|\[rank\d+\]: ?)*(?:{_LEVEL}:? ?(?:[\d-]+ [\d:.]+ )?(?:\[[\w./]+:\d+\])?)?"
)
_NEW_RECORD = re.compile(rf"{_LEVEL}|{_PROCESS}|Traceback|non-default args|Initializing an? ")
_EXCEPTION = re.compile(r"[\w.]{1,100}(?:Error|Exception): ")
_USUAL_COLUMNS = (72, 80, 100, 120, 132, 160)


def clean(text: str) -> str:
    """Without colours and JSON wrappers, and with the lines that a terminal cut made whole."""
    lines = []
    for line in text.splitlines():
        if line.startswith('{"'):  # Docker's own log files, and JSON loggers
            with contextlib.suppress(ValueError, RecursionError):
                record = json.loads(line)
                line = str(record.get("log") or record.get("message") or line).rstrip()
        lines.append(_COLOUR.sub("", line[:_LINE_CHARACTERS]).translate(_TYPOGRAPHY))
    return "\n".join(_uncut([line for line in lines if line.strip()]))


def message(line: str) -> str:
    """A line without its container, process, level and time."""
    return " ".join(_PREFIX.sub("", line.lstrip(), count=1).split())


def unwrapped(text: str) -> str:
    """A line for each record, however its words were wrapped."""
    return "".join(
        ("\n" if _NEW_RECORD.search(line[:120]) else " ") + message(line)
        for line in text.split("\n")
    )


def _uncut(lines: list[str]) -> list[str]:
    """A terminal cuts at its last column, even inside a word. Word wrapping is ragged instead."""
    columns = max(map(len, lines), default=0)
    if not 40 <= columns <= 400:
        return lines
    continued = {
        index: len(line)
        for index, (line, following) in enumerate(itertools.pairwise(lines))
        if len(line) > columns - 12 and not _starts_record(following)
    }
    cut = {index for index, length in continued.items() if length == columns}
    if len(cut) < 0.6 * len(continued) or (len(cut) < 3 and columns not in _USUAL_COLUMNS):
        return lines
    ends = ("" if index in cut else "\n" for index in range(len(lines)))
    return "".join(line + end for line, end in zip(lines, ends, strict=True)).splitlines()


def _starts_record(line: str) -> bool:
    prefix = _PREFIX.match(line)
    return bool((prefix and prefix[0]) or _NEW_RECORD.match(line) or _EXCEPTION.match(line))
