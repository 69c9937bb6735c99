"""A conversation as token ids, with its tools in whichever way the chat template allows."""

import json
from functools import cached_property
from typing import Any

from workbench.core.chat import Call, ChatRequest, Message, Tool, ToolCall
from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.engines.tokenizer import Tokenizer

_TOOLS_PROMPT = (
    "You can call these tools:\n{tools}\n"
    'To call one, reply with JSON only: {{"name": "the tool", "arguments": {{...}}}}'
)
_PROBE_NAME = "probe_tool_name"
_PROBE_TOOL: Tool = {
    "type": "function",
    "function": {
        "name": _PROBE_NAME,
        "description": "Does nothing.",
        "parameters": {"type": "object", "properties": {}},
    },
}


class Renderer:
    def __init__(self, tokenizer: Tokenizer, chat_template: bool, thinking: bool | None) -> None:
        self.tokenizer = tokenizer
        self.templated = chat_template and tokenizer.has_chat_template
        self._options = {} if thinking is None else {"enable_thinking": thinking}

    @cached_property
    def renders_tools(self) -> bool:
        """Many templates take tools and drop them in silence, so look at what comes out."""
        if not self.templated:
            return False
        try:
            rendered = self.tokenizer.encode_chat(
                [{"role": "user", "content": "Hi"}], [_PROBE_TOOL]
            )
        except InputError:
            return False
        return _PROBE_NAME in self.tokenizer.decode_many([rendered])[0]

    def tool_format(self, prompt: Prompt) -> str | None:
        if not prompt.tools and not any(message.get("tool_calls") for message in prompt.messages):
            return None
        return "template" if self.renders_tools else "system prompt"

    def encode(self, prompt: Prompt, turns: int | None = None) -> list[int]:
        """The first `turns` messages, and the cue to reply unless the last is itself a reply."""
        messages, tools = self._messages(prompt, turns)
        if not self.templated:
            return self.tokenizer.encode("\n\n".join(map(text_of, messages)))
        cue = messages[-1]["role"] != "assistant"
        return self.tokenizer.encode_chat(
            messages, tools, add_generation_prompt=cue, **self._options
        )

    def chat_request(self, prompt: Prompt) -> ChatRequest:
        """For a server to render. Its parser runs only for a request that has tools."""
        messages, tools = self._messages(prompt, None)[0], prompt.tools or []
        return {"messages": messages, "tools": tools, "chat_template_kwargs": self._options}

    def _messages(
        self, prompt: Prompt, turns: int | None
    ) -> tuple[list[Message], list[Tool] | None]:
        messages = [message | {"content": text_of(message)} for message in prompt.messages[:turns]]
        if self.tool_format(prompt) == "system prompt":
            return _tools_as_text(messages, prompt.tools), None
        return [_with_json_arguments(message) for message in messages], prompt.tools


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise InputError("it has content that is not text")
    return "\n".join(part["text"] for part in content)


def calls_of(message: Message) -> list[Call]:
    """A message's tool calls, each with its `name` and its parsed `arguments`."""
    calls: list[Call] = []
    for call in message.get("tool_calls") or []:
        try:
            function: Any = call.get("function", call)
            arguments = function.get("arguments") or {}
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            calls.append({"name": function["name"], "arguments": arguments})
        except (ValueError, KeyError, AttributeError):
            raise InputError("a tool call lacks a name, or its arguments are not JSON") from None
    return calls


def _with_json_arguments(message: Message) -> Message:
    """Calls in OpenAI's own form, which is what a server accepts."""
    if not message.get("tool_calls"):
        return message
    calls: list[ToolCall] = [
        {
            "id": given.get("id") or f"call{index:05}",
            "type": "function",
            "function": call | {"arguments": json.dumps(call["arguments"], ensure_ascii=False)},
        }
        for index, (given, call) in enumerate(
            zip(message["tool_calls"], calls_of(message), strict=True)
        )
    ]
    return {**message, "tool_calls": calls}


def _tools_as_text(messages: list[Message], tools: list[Tool] | None) -> list[Message]:
    """Tools go in the system prompt, calls become JSON replies, and results the user's words."""
    written: list[Message] = []
    if tools:
        listed = (json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
        written.append({"role": "system", "content": _TOOLS_PROMPT.format(tools="\n".join(listed))})
    for message in messages:
        calls = [json.dumps(call, ensure_ascii=False) for call in calls_of(message)]
        role, text = message["role"], "\n".join(filter(None, [text_of(message), *calls]))
        if role == "tool":
            role, text = "user", f"Tool result: {text}"
        if written and written[-1]["role"] == role != "assistant":
            # Strict templates refuse two turns in a row from one speaker.
            written[-1]["content"] = f"{text_of(written[-1])}\n\n{text}"
        else:
            written.append({"role": role, "content": text})
    return written
