"""Traces in CSV: Azure's, BurstGPT's, and any table of times and lengths."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from workbench.core.errors import InputError
from workbench.core.load import MAX_TOKENS, MAX_TURNS
from workbench.core.words import counted
from workbench.performance.traces.strands import Row

# Matched against a column's name in lower case, with letters alone.
_LENGTH = "(tokens?|len|length)"
_COLUMNS = {
    "prompt": rf"(num)?(input|prompt|context|request|prefill){_LENGTH}|input|in|isl",
    "output": rf"(num)?(output|generated|response|completion|decode){_LENGTH}|output|out|osl",
    "time_ms": "(timestamp|time|arrival|arrivaltime)ms",
    "time": "(timestamp|time|t|arrival|arrivaltime|arrivedat)(s|sec|seconds)?",
    "conversation": "(session|conversation)(id)?",
    "turn": "turn",
    "pause": "(think|thinktime|pause)s?",
}
# As seconds since 1970 this is the year 5138, so it is milliseconds.
_EPOCH_MS = 1e11


def is_trace(text: str) -> bool:
    return _header(text) is not None


def rows(text: str, name: str, remarks: list[str]) -> Iterator[Row]:
    header = _header(text)
    assert header
    above, delimiter, columns = header
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    filled = (cells for cells in reader if reader.line_num > above and any(map(str.strip, cells)))
    earlier: dict[str, list[int]] = {}
    failed = 0
    try:
        width = len(next(filled))
        for cells in filled:
            where = f"{name} line {reader.line_num}"
            if len(cells) <= max(columns.values()) or any(map(str.strip, cells[width:])):
                raise InputError(f"{where} has {len(cells)} cells, and the header has {width}.")
            values = {role: cells[index].strip() for role, index in columns.items()}
            row = _row(values, where, delimiter)
            if not (row.prompt and row.output):
                failed += 1
            elif "turn" in values and (conversation := values.get("conversation")):
                ends = earlier.setdefault(conversation, [])
                if ends and row.prompt <= ends[-1]:
                    # A prompt that has shrunk was rewritten, so it starts afresh.
                    ends[:] = []
                ends.append(row.prompt)
                if len(ends) > MAX_TURNS:
                    raise InputError(f"{where} is past the limit of {MAX_TURNS:,} turns.")
                yield row._replace(keys=[*ends], ends=[*ends], scope=conversation)
            else:
                yield row
    except csv.Error as problem:
        raise InputError(f"{name} line {reader.line_num} is not valid CSV: {problem}.") from None
    if failed:
        remarks.append(f"{counted(failed, 'failed request')} with no tokens: left out.")
    if earlier:
        remarks.append("Each turn is taken to begin with the prompt of the turn before.")


def _header(text: str) -> tuple[int, str, dict[str, int]] | None:
    """The lines above it, such as a title, its delimiter, and the place of each column."""
    for above, line in enumerate(text[:10_000].split("\n")[:20]):
        delimiter = max(",;\t", key=line.count)
        names = [re.sub("[^a-z]", "", each.lower()) for each in line.split(delimiter)]
        columns = {
            role: index
            for role, pattern in _COLUMNS.items()
            for index, name in reversed(list(enumerate(names)))
            if re.fullmatch(pattern, name)
        }
        if {"prompt", "output"} <= columns.keys():
            return above, delimiter, columns
    return None


def _row(values: dict[str, str], where: str, delimiter: str) -> Row:
    at_s = None
    if (time := values.get("time_ms", values.get("time"))) is not None:
        at_s = _seconds(time, where, delimiter)
        at_s /= 1000 if "time_ms" in values or at_s > _EPOCH_MS else 1
    prompt, output = (_tokens(values[role], role, where) for role in ("prompt", "output"))
    pause_s = _seconds(values.get("pause") or "0", where, delimiter)
    return Row(at_s, prompt, output, None, (), values.get("conversation") or None, pause_s=pause_s)


def _seconds(text: str, where: str, delimiter: str) -> float:
    # Where semicolons part the cells, a comma is the decimal mark.
    text = text.replace(",", ".") if delimiter == ";" else text
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{where}: the time {text[:40]!r} is neither seconds nor a date such as "
            "2023-11-16 18:15:46.68."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _tokens(text: str, role: str, where: str) -> int:
    # 1.200 may be a fraction or a thousand, so it is not taken.
    digits = re.sub(r"(?<=\d)[,\s](?=\d{3}\b)|[.,]0{1,2}$", "", text)
    count = float(digits) if re.fullmatch(r"\d{1,9}|\d\.?\d*[eE]\+?\d{1,2}", digits) else -1
    if not 0 <= count <= MAX_TOKENS or count % 1:
        raise InputError(
            f"{where}: the {role}'s length must be a count up to {MAX_TOKENS:,}, not {text[:40]!r}."
        )
    return int(count)
