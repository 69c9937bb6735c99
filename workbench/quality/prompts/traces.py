"""Calls that Langfuse or LiteLLM recorded, as prompts."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from workbench.core.errors import InputError
from workbench.core.text import parse_json
from workbench.core.words import counted
from workbench.quality.prompts.conversation import is_message
from workbench.quality.prompts.prompt_record import MAX_PROMPTS, Record, too_many

_MARKS = {
    *("traceId", "sessionId", "projectId", "htmlPath", "observations", "modelParameters"),
    *("call_type", "proxy_server_request"),
}
# Where a record may keep the request, the fullest first.
_REQUESTS = ("proxy_server_request", "input", "messages")
_PARAMETERS = ("model_parameters", "modelParameters")
_REDACTED = "redacted-by-litellm"


def with_traces_read(records: Iterable[Record], name: str, notes: list[str]) -> Iterator[Record]:
    """Other records pass as they are. A recorded call becomes the messages that it sent."""
    calls: list[Record] = []
    seen = 0
    for record in records:
        if not _is_trace(record.fields):
            yield record
            continue
        for fields in _calls(record.fields):
            seen += 1
            if request := _request(fields):
                calls.append(Record(record.where, request))
        if len(calls) > MAX_PROMPTS:
            raise too_many(name, MAX_PROMPTS)
    if not seen:
        return
    if not calls:
        raise InputError(
            f"{name} holds {counted(seen, 'recorded call')}, and none has its messages. Export "
            "generations with their input, and have the proxy keep messages in its logs."
        )
    last = _last_of_each_conversation(calls)
    notes.append(
        "Recorded calls were read for their messages and tools. Their replies are not used."
    )
    if skipped := seen - len(calls):
        notes.append(f"Left out {counted(skipped, 'record')} with no chat messages.")
    if earlier := len(calls) - len(last):
        notes.append(f"Left out {counted(earlier, 'call')} whose conversation a later one goes on.")
    yield from last


def _is_trace(fields: dict[str, Any]) -> bool:
    if fields.keys() & _MARKS and fields.keys() & {*_REQUESTS, "observations"}:
        return True
    given = _unpacked(fields.get("input"))
    return isinstance(given, dict) and bool(given.keys() & {"messages", "kwargs"})


def _calls(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """A Langfuse trace may hold its steps, of which the generations went to a model."""
    steps = _unpacked(fields.get("observations"))
    listed = (each for each in steps if isinstance(each, dict)) if isinstance(steps, list) else ()
    return [each for each in listed if each.get("type") == "GENERATION"] or [fields]


def _request(fields: dict[str, Any]) -> dict[str, Any] | None:
    is_chat = "completion" in str(fields.get("call_type") or "completion") or "messages" in str(
        fields["call_type"]
    )
    if not is_chat or str(fields.get("type") or "GENERATION").upper() != "GENERATION":
        return None
    for key in _REQUESTS:
        request = _unpacked(fields.get(key))
        if isinstance(request, dict) and isinstance(request.get("kwargs"), dict):
            request = request["kwargs"]
        request = request if isinstance(request, dict) else {"messages": request}
        messages = request.get("messages") or request.get("prompt")
        if isinstance(messages, str) and messages.strip():
            messages = [{"role": "user", "content": messages}]
        if not (isinstance(messages, list) and messages and all(map(is_message, messages))):
            continue
        if any(each.get("content") == _REDACTED for each in messages):
            return None
        places = [request, fields, *(_unpacked(fields.get(each)) for each in _PARAMETERS)]
        found = {
            part: place[part]
            for place in places[::-1]
            for part in ("tools", "functions", "system", "expectedOutput", "expected")
            if isinstance(place, dict) and place.get(part)
        }
        return {"messages": messages} | found
    return None


def _last_of_each_conversation(calls: list[Record]) -> list[Record]:
    """Each turn sends all those before it, and a conversation must count once."""
    wholes, beginnings = [], set()
    for call in calls:
        digest = hashlib.sha256()
        for message in call.fields["messages"]:
            beginnings.add(digest.digest())
            digest.update(
                json.dumps([message.get("role"), message.get("content")], default=str).encode()
            )
        wholes.append(digest.digest())
    return [call for call, whole in zip(calls, wholes, strict=True) if whole not in beginnings]


def _unpacked(value: Any) -> Any:
    """An export holds a field's JSON as text."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        with suppress(InputError):
            return parse_json(value, "a field")
    return value
