"""The tool calls in a model's text, in the forms that chat templates teach."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from workbench.core.chat import Call

# A tool's JSON Schema, by its name.
Schemas = Mapping[str, Mapping[str, Any]]

_START = re.compile(r"<function=([\w.-]+)>|\{")
_XML_ARGUMENT = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_MARKER = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=")
_OBJECT = re.compile(r'\{\s*(?:["\']|\Z)')
_CALL_KEY = re.compile(r'\{\s*["\'](?:name|function|arguments|parameters)["\']')
# How a text ends when it stops in the first few characters of one more call.
_BARELY_BEGUN = re.compile(r'(?:\{\s*(?:"\w*)?|<(?:tool|func)\w*|\A\s*,)\s*\Z')


@dataclass(frozen=True)
class Written:
    calls: list[Call]
    # Reading stops at a call that never ends, or that is not JSON. `rest` is the text from there.
    broken: Literal["cut", "malformed"] | None = None
    rest: str = ""


def written_calls(text: str, schemas: Schemas) -> Written:
    """XML tags, JSON objects, or a tool's name before its arguments. Other text is passed over."""
    calls: list[Call] = []
    end = position = 0
    while start := _START.search(text, position):
        rest = text[start.start() :]
        if name := start[1]:
            body, closed, _ = text[start.end() :].partition("</function>")
            if not closed:
                return Written(calls, "cut", rest)
            if (arguments := _xml_arguments(body, schemas.get(name, {}))) is None:
                return Written(calls, "malformed", rest)
            calls.append({"name": name, "arguments": arguments})
            end = position = start.end() + len(body) + len(closed)
            continue
        before = text[position : start.start()]
        named = _last_named(before, schemas)
        try:
            found, position = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            if (named and _OBJECT.match(rest)) or _MARKER.search(before) or _CALL_KEY.match(rest):
                return Written(calls, "malformed" if _closes(rest) else "cut", rest)
            position = start.end()
            continue
        if call := _json_call(found, named, schemas):
            calls.append(call)
            end = position
    if begun := _MARKER.search(text[end:]) or (_BARELY_BEGUN.search(text[end:]) if calls else None):
        return Written(calls, "cut", text[end + begun.start() :])
    return Written(calls)


def parsed(arguments: Any) -> Any:
    """Arguments may come as JSON text. Text that is not JSON stays as it is."""
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _last_named(text: str, schemas: Schemas) -> str | None:
    """Some templates write `functions.NAME`."""
    words = re.findall(r"[\w-]+(?:\.[\w-]+)*", text)
    names = (name for word in reversed(words) for name in (word, word.partition(".")[2]))
    return next((name for name in names if name in schemas), None)


def _json_call(found: dict[str, Any], named: str | None, schemas: Schemas) -> Call | None:
    call = found["function"] if isinstance(found.get("function"), dict) else found
    name, arguments = call.get("name"), call.get("arguments", call.get("parameters"))
    if isinstance(name, str) and arguments is not None:
        return {"name": name, "arguments": parsed(arguments)}
    if named:
        return {"name": named, "arguments": found}
    return {"name": name, "arguments": {}} if isinstance(name, str) and name in schemas else None


def _xml_arguments(body: str, schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """Templates put one line break on each side of a value. Other space is part of it."""
    pairs = _XML_ARGUMENT.findall(body)
    if _XML_ARGUMENT.sub("", body).strip():
        whole = None if pairs else parsed(body)
        return whole if isinstance(whole, dict) else None
    properties = schema.get("properties") or {}
    return {key: text if _is_text(properties.get(key)) else parsed(text) for key, text in pairs}


def _is_text(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "string"


def _closes(text: str) -> bool:
    return text.count("}") >= text.count("{") or "</tool_call>" in text
