"""Loading a model's files with transformers. Only the worker imports this."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import errors as hub_errors
from transformers import AutoTokenizer

from workbench.core.chat import Message, Tool, ToolCall
from workbench.core.errors import InputError
from workbench.engines.download import fetch as fetch
from workbench.engines.tokenizer import Tokenizer


@contextmanager
def load_errors(model: str) -> Iterator[None]:
    """Turn transformers' refusal of a model's files into an error for users."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, OSError, hub_errors.StrictDataclassError) as problem:
        if "trust_remote_code" in str(problem):
            raise InputError(
                f"{model} needs its own Python code. If you trust its authors, run it from the "
                "command line with --trust-remote-code."
            ) from None
        cause = str(problem).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load {model}: {cause}") from None


class LocalTokenizer(Tokenizer):
    def __init__(self, model: str, folder: Path, remote_code: bool = False) -> None:
        super().__init__()
        with load_errors(model):
            self.inner: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code)
        if not self.encode("a", special_tokens=False):
            raise InputError(f"{model} has no tokenizer files.")

    @property
    def has_chat_template(self) -> bool:
        return bool(self.inner.chat_template)

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        return list(self.inner.encode(text, add_special_tokens=special_tokens, verbose=False))

    def encode_chat(
        self, messages: list[Message], tools: list[Tool] | None = None, **template_options: Any
    ) -> list[int]:
        try:
            text = self.inner.apply_chat_template(
                [_with_parsed_arguments(message) for message in messages],
                tools=tools,
                tokenize=False,
                **template_options,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as problem:
            raise InputError(f"the chat template refused it: {problem}") from None
        return self.encode(text, special_tokens=False)

    def decode_many(self, sequences: list[list[int]]) -> list[str]:
        return list(self.inner.decode(sequences, clean_up_tokenization_spaces=False))


def _with_parsed_arguments(message: Message) -> Message:
    """OpenAI's format holds a call's arguments as JSON text; chat templates expect an object."""
    if not message.get("tool_calls"):
        return message
    calls: list[ToolCall] = []
    for call in message["tool_calls"]:
        arguments = json.loads(call["function"].get("arguments") or "{}")
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return {**message, "tool_calls": calls}
