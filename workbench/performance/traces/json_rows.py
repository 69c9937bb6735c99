"""Traces in JSON: Mooncake's, Bailian's and WEKA's."""

import math
import re
from collections.abc import Iterator
from typing import Any

from workbench.core.errors import InputError
from workbench.core.load import MAX_TOKENS
from workbench.core.text import parse_json_at
from workbench.performance.traces.strands import Row

# Of the first value. Any other JSON may be a file of prompts.
_MARKS = re.compile(r'(?<!\\)"(input_length|hash_ids|hash_id_scope)"\s*:')
_SPACE = re.compile(r"\s*")
_MOONCAKE_BLOCK, _BAILIAN_BLOCK, _WEKA_BLOCK = 512, 16, 64


def is_trace(text: str) -> bool:
    return bool(_MARKS.search(text, 0, 10_000))


def rows(text: str, name: str, remarks: list[str]) -> Iterator[Row]:
    roots: dict[Any, Any] = {}
    sessions = 0
    for where, record in _records(text, name):
        if not isinstance(record, dict):
            raise InputError(f"{where} is not a JSON object.")
        if "requests" in record:
            sessions += 1
            yield from _weka(record, where, sessions)
        elif "chat_id" in record:
            chat, parent = str(record["chat_id"]), str(record.get("parent_chat_id"))
            roots[chat] = roots.get(parent, chat)
            yield _request(record, where, 1, _BAILIAN_BLOCK)._replace(conversation=roots[chat])
        elif "session_id" in record:
            raise InputError(
                f"{where} has a session_id, as in AIPerf's traces, whose lengths count only new "
                "tokens. Give whole prompts' lengths, without that key."
            )
        else:
            yield _request(record, where, 0.001, _MOONCAKE_BLOCK)
    if sessions > 1:
        remarks.append(f"Its {sessions:,} conversations are taken to begin together.")


def _records(text: str, name: str) -> Iterator[tuple[str, Any]]:
    """Each value of the file, or of a list in it, with the words that say where it is."""
    end, line, counted = 0, 1, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        value, end = parse_json_at(text, start, name)
        if isinstance(value, list):
            yield from ((f"{name} item {n}", each) for n, each in enumerate(value, 1))
        else:
            yield f"{name} line {line}", value


def _request(record: dict[str, Any], where: str, unit_s: float, block: int) -> Row:
    at_s = _number(record, "timestamp", where) * unit_s
    row = Row(at_s, _count(record, "input_length", where), _count(record, "output_length", where))
    return _hashed(row, record, where, block)


def _weka(session: dict[str, Any], where: str, number: int) -> Iterator[Row]:
    block = _count(session, "block_size", where) if "block_size" in session else _WEKA_BLOCK
    scope = None if session.get("hash_id_scope") == "global" else number
    # WEKA times a subagent from its own start. AgentX, which lacks this key, does not.
    relative = "tool_tokens" in session

    def walk(parent: dict[str, Any], where: str, from_s: float) -> Iterator[Row]:
        requests = parent["requests"]
        if not (isinstance(requests, list) and all(isinstance(e, dict) for e in requests)):
            raise InputError(f"{where}: requests must be a list of objects.")
        for index, each in enumerate(requests, 1):
            here = f"{where}, request {index}"
            at_s = from_s + _number(each, "t", here)
            if "requests" in each:
                yield from walk(each, here, at_s * relative)
            else:
                row = Row(at_s, _count(each, "in", here), _count(each, "out", here))
                yield _hashed(row, each, here, block)._replace(conversation=number, scope=scope)

    return walk(session, where, 0)


def _hashed(row: Row, record: dict[str, Any], where: str, block: int) -> Row:
    if (keys := record.get("hash_ids")) is None:
        return row
    if not (isinstance(keys, list) and {*map(type, keys)} <= {int, float, str}):
        raise InputError(f"{where}: hash_ids must be a list of numbers.")
    blocks = math.ceil(row.prompt / block)
    if keys and not (blocks - 1) / 2 <= len(keys) <= blocks + 1:
        raise InputError(
            f"{where} has {len(keys):,} hash_ids for {row.prompt:,} tokens. In this format each "
            f"stands for {block}."
        )
    keys = keys[:blocks]
    ends = [*range(block, block * len(keys), block), min(block * len(keys), row.prompt)]
    return row._replace(keys=keys, ends=ends, partial=block * len(keys) > row.prompt)


def _number(record: dict[str, Any], key: str, where: str) -> float:
    if key not in record:
        raise InputError(f"{where} has no {key}.")
    value = record[key]
    if type(value) not in (int, float) or not 0 <= value < 1e18:
        raise InputError(f"{where}: {key} must be a number from 0 up, not {str(value)[:40]!r}.")
    return float(value)


def _count(record: dict[str, Any], key: str, where: str) -> int:
    if (value := _number(record, key, where)) > MAX_TOKENS or value % 1:
        raise InputError(f"{where}: {key} must be a count up to {MAX_TOKENS:,}, not {value:g}.")
    # Even an empty reply takes a step.
    return max(int(value), 1)
