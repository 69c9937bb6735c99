"""Conversations and tool lists, from the forms that people keep them in to OpenAI's."""

import json
from typing import Any, cast

from workbench.core.chat import Function, Message, Tool, ToolCall
from workbench.core.errors import InputError
from workbench.core.text import parse_json

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
_KEPT = ("name", "tool_call_id", "reasoning_content", "reasoning")


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    keys = {key.strip().lower() for key in value}
    return bool(keys & {"role", "from"} and keys & {"content", "value", "tool_calls"})


def read_messages(turns: Any, where: str) -> list[Message]:
    turns = _unpacked(turns, where)
    if not isinstance(turns, list) or not turns:
        raise InputError(f"{where}: a conversation must be a list of at least one message.")
    return [
        message
        for number, turn in enumerate(turns, 1)
        for message in _messages(turn, f"{where}, message {number}")
    ]


def read_tools(tools: Any, where: str) -> list[Tool] | None:
    tools = _unpacked(tools, where)
    if not isinstance(tools, list):
        raise InputError(f"{where}: tools must be a list.")
    return [_tool(tool, f"{where}, tool {n}") for n, tool in enumerate(tools, 1)] or None


def _messages(turn: Any, where: str) -> list[Message]:
    """One turn's messages. A turn that carries tool results as parts gives several."""
    if not isinstance(turn, dict):
        raise InputError(f"{where} must be an object with a role and content.")
    turn = {key.strip().lower(): value for key, value in turn.items() if value is not None}
    speaker = str(turn.get("role", turn.get("from", ""))).strip().lower()
    if speaker not in _ROLES:
        raise InputError(f"{where}: the role {speaker!r} is not system, user, assistant or tool.")
    content = turn.get("content", turn.get("value", turn.get("text")))
    calls = _listed(turn.get("tool_calls", turn.get("function_call", [])), where)
    if speaker in ("function_call", "tool_call"):
        content, calls = "", _listed(content, where)
    if content is None and not calls:
        raise InputError(f"{where} has no content.")
    if _ROLES[speaker] == "tool" and not (isinstance(content, str) or _is_parts(content)):
        content = json.dumps(content, ensure_ascii=False)
    parts = content if isinstance(content, list) else [content or ""]
    results = [_result(part, where) for part in _of_type(parts, "tool_result")]
    calls = calls + _of_type(parts, "tool_use")
    message: Message = {"role": _ROLES[speaker], "content": _text(parts, where)}
    message |= cast(Message, {key: turn[key] for key in _KEPT if isinstance(turn.get(key), str)})
    if thoughts := _of_type(parts, "thinking"):
        message["reasoning_content"] = "\n".join(str(part.get("thinking", "")) for part in thoughts)
    if calls:
        message["tool_calls"] = [_call(call, where) for call in calls]
    return results if results and not message["content"] else [*results, message]


def _result(part: dict[str, Any], where: str) -> Message:
    message: Message = {"role": "tool", "content": _text(part.get("content") or "", where)}
    if "tool_use_id" in part:
        message["tool_call_id"] = part["tool_use_id"]
    return message


def _text(content: Any, where: str) -> str:
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type", "text") if isinstance(part, dict) else "text"
        if kind in ("tool_use", "tool_result", "thinking"):
            continue
        text = part.get("text") if isinstance(part, dict) else part
        if not isinstance(text, str):
            what = "content that is not text" if kind == "text" else f"a part of type {kind!r}"
            raise InputError(f"{where} has {what}. Only text can be compared.")
        texts.append(text)
    # vLLM joins text parts the same way.
    return "\n".join(texts)


def _call(call: Any, where: str) -> ToolCall:
    function = _function(call, f"{where}: a tool call")
    arguments = function.get("arguments", function.get("input", function.get("parameters", {})))
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    read: ToolCall = {
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }
    return {"id": call["id"], **read} if "id" in call else read


def _tool(tool: Any, where: str) -> Tool:
    function = {
        "parameters" if key == "input_schema" else key: value
        for key, value in _function(tool, where).items()
        if key != "type" and value is not None
    }
    if not isinstance(function.get("parameters", {}), dict):
        raise InputError(f"{where}: its parameters must be a JSON Schema object.")
    return {"type": "function", "function": cast(Function, function)}


def _function(value: Any, what: str) -> dict[str, Any]:
    function = value.get("function", value) if isinstance(value, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"{what} has no function name.")
    return function


def _is_parts(content: Any) -> bool:
    return isinstance(content, list) and 0 < len(content) == len(_of_type(content, "text"))


def _of_type(parts: list[Any], kind: str) -> list[dict[str, Any]]:
    return [part for part in parts if isinstance(part, dict) and part.get("type") == kind]


def _listed(value: Any, where: str) -> list[Any]:
    value = _unpacked(value, where)
    return value if isinstance(value, list) else [value]


def _unpacked(value: Any, where: str) -> Any:
    """Spreadsheets and some data sets hold JSON inside a string."""
    return (
        parse_json(value, f"{where}: the JSON inside it, at its")
        if isinstance(value, str)
        else value
    )
