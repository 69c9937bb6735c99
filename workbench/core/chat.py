"""Chat messages and tools in OpenAI's format. Keys that are not listed pass through untouched."""

from typing import Any, Required, TypedDict


class TextPart(TypedDict):
    type: str
    text: str


class Call(TypedDict):
    name: str
    # JSON text for a server, and the object itself for a chat template.
    arguments: Any


class ToolCall(TypedDict, total=False):
    id: str
    type: str
    function: Required[Call]


class Message(TypedDict, total=False):
    role: Required[str]
    content: str | list[TextPart] | None
    tool_calls: list[ToolCall]
    tool_call_id: str
    name: str
    reasoning_content: str
    reasoning: str


class Function(TypedDict, total=False):
    name: Required[str]
    description: str
    # A JSON Schema.
    parameters: dict[str, Any]


class Tool(TypedDict):
    type: str
    function: Function


class ChatRequest(TypedDict):
    """A conversation as `/v1/chat/completions` takes it."""

    messages: list[Message]
    tools: list[Tool]
    chat_template_kwargs: dict[str, bool]


class Reply(TypedDict):
    """A chat completion, as the server's own tool parser divided it."""

    content: str
    calls: list[Call]
    finish_reason: str | None
