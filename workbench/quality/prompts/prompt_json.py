"""Prompts in JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from workbench.core.errors import InputError
from workbench.core.text import parse_json_at
from workbench.quality.prompts.conversation import is_message
from workbench.quality.prompts.prompt_record import (
    KNOWN_NAMES,
    PROMPT_NAMES,
    Record,
    field_name,
    listed,
)

_BETWEEN_VALUES = re.compile(r"[\s,\x1e]*")
_WRAPPERS = ("prompts", "questions", "data", "rows", "items", "examples", "records", "requests")


def read_json(text: str, name: str, field: str | None, notes: list[str]) -> Iterator[Record]:
    """Values may follow each other, a line each or not, or be the items of one list."""
    wanted = {*PROMPT_NAMES, field_name(field or "prompt")}
    loose: list[tuple[str, Any]] = []
    for where, value in _items(text, name, wanted, notes):
        if is_message(value):
            loose.append((where, value))
        else:
            yield _record(where, value, field)
    # Messages that stand alone are one conversation if anyone else speaks, else a prompt each.
    speakers = {str(value.get("role", value.get("from"))).lower() for _, value in loose}
    if speakers <= {"user", "human"}:
        yield from (_record(where, [value], field) for where, value in loose)
    else:
        notes.append(f"{len(loose)} messages that stand alone were read as one conversation.")
        yield _record(loose[0][0], [value for _, value in loose], field)


def _items(text: str, name: str, wanted: set[str], notes: list[str]) -> Iterator[tuple[str, Any]]:
    line, counted = 1, 0

    def place(position: int) -> str:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, position), position
        return f"{name} line {line}"

    first = start = _skip(text, 0)
    while start < len(text):
        value, end = parse_json_at(text, start, name, unique_keys=True)
        alone = start == first and _skip(text, end) == len(text)
        if isinstance(value, list) and value and all(map(is_message, value)):
            yield place(start), value
        elif isinstance(value, list):
            position = start + 1
            for number, item in enumerate(value, 1):
                position = _skip(text, position)
                yield f"{place(position)}, item {number}", item
                position = json.JSONDecoder().raw_decode(text, position)[1]
        elif alone and isinstance(value, dict):
            yield from _unwrapped(value, place(start), wanted, notes)
        else:
            yield place(start), value
        start = _skip(text, end)


def _unwrapped(
    whole: dict[str, Any], where: str, wanted: set[str], notes: list[str]
) -> Iterator[tuple[str, Any]]:
    """A file that is one object: a prompt, columns of prompts, or a list under some key."""
    # One question of BFCL or MT-Bench has lists too.
    if (
        whole.keys() >= {"question", "function"}
        or "turns" in whole
        or whole.keys() == {"id", "ground_truth"}
    ):
        yield where, whole
        return
    lists = {
        key: value
        for key, value in whole.items()
        if isinstance(value, list) and value and not any(map(is_message, value))
    }
    holders = [key for key in lists if field_name(key) in (*_WRAPPERS, *wanted)]
    if not holders and not wanted.intersection(map(field_name, whole)):
        holders = [key for key, value in lists.items() if isinstance(value[0], dict)]
    if len(holders) > 1:
        raise InputError(f"{where}: any of {listed(holders)} could hold the prompts. Keep one.")
    if not holders:
        yield where, whole
        return
    items = whole[holders[0]]
    beside = {key: value for key, value in whole.items() if key != holders[0]}
    if left_out := [key for key in beside if field_name(key) not in KNOWN_NAMES]:
        notes.append(f"Not used, beside the list {holders[0]!r}: {listed(left_out)}.")
    for index, item in enumerate(items):
        fields = {key: beside[key] for key in beside if key not in left_out}
        for key in fields.keys() & lists.keys() - {"tools", "functions"}:
            if len(lists[key]) != len(items):
                raise InputError(f"{where}: {key!r} and {holders[0]!r} differ in length.")
            fields[key] = lists[key][index]
        place = f"{where}, item {index + 1} of {holders[0]!r}"
        yield place, fields | _record(place, item, None).fields


def _record(where: str, value: Any, field: str | None) -> Record:
    if isinstance(value, str | list):
        return Record(where, {field or "prompt": value})
    if not isinstance(value, dict):
        raise InputError(f"{where} is {json.dumps(value)}, not a prompt's text or object.")
    # A line of OpenAI's batch files holds its request in `body`.
    for key in ("body", "request"):
        if isinstance(value.get(key), dict):
            return Record(where, {k: v for k, v in value.items() if k != key} | value[key])
    return Record(where, value)


def _skip(text: str, position: int) -> int:
    match = _BETWEEN_VALUES.match(text, position)
    return match.end() if match else position
