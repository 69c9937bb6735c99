"""One row of a table, or one JSON object, as a prompt."""

import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import InputError
from workbench.core.options import OptionError
from workbench.core.prompt import Prompt
from workbench.core.text import parse_json
from workbench.quality.prompts.conversation import read_messages, read_tools

MAX_PROMPTS = 100_000

_CONVERSATION = ("messages", "conversations", "conversation")
# The first group with a match holds the prompt. Two matches in it are ambiguous.
_PROMPT_GROUPS = (
    _CONVERSATION,
    ("prompt", "프롬프트"),
    ("user_prompt", "prompt_text", "question", "instruction", "query", "problem", "질문", "문제"),
    ("input", "text", "content", "message", "user", "입력", "내용"),
    ("prompts", "questions", "turns"),
)
PROMPT_NAMES = tuple(name for group in _PROMPT_GROUPS for name in group)
_OTHER_FIELDS = {
    "expected": (
        *("expected", "expected_answer", "expected_output", "answer", "answers", "정답"),
        *("ground_truth", "target", "ideal", "reference"),
    ),
    "system": ("system", "system_prompt", "시스템"),
    "context": ("context", "passage", "지문"),
    "tools": ("tools", "functions"),
    "task": ("task",),
    "language": ("language", "lang", "언어"),
}
KNOWN_NAMES = frozenset(PROMPT_NAMES).union(*_OTHER_FIELDS.values(), ["function"])


@dataclass(frozen=True)
class Record:
    where: str
    fields: dict[str, Any]


def field_name(written: str) -> str:
    """A header without its case, spacing or punctuation: `Expected Answer:` is expected_answer."""
    text = re.sub(r"(?<=[a-z])(?=(?:Prompt|Answer|Output|Text|Truth)$)", "_", written.strip())
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


def to_prompt(record: Record, field: str | None) -> tuple[Prompt, list[str]]:
    """The prompt, and the names of the fields that it leaves out."""
    where, unused = record.where, dict(record.fields)

    def take(names: Iterable[str]) -> Any:
        for name in names:
            for key in [key for key in unused if field_name(key) == name]:
                if not _blank(value := unused.pop(key)):
                    return value
        return None

    key = _prompt_key(record, field)
    value = unused.pop(key)
    if _blank(value):
        raise InputError(f"{where}: {key!r} is empty. Fill it in or remove the row.")
    if field_name(key) in _CONVERSATION or isinstance(value, list):
        messages = read_messages(value, where)
    else:
        # Alpaca's files put the material for an instruction in `input`.
        after = take(["input"]) if field_name(key) == "instruction" else None
        parts = (take(_OTHER_FIELDS["context"]), value, after)
        text = "\n\n".join(_text(part, where) for part in parts if part is not None)
        messages = [{"role": "user", "content": text}]
    if messages[0]["role"] != "system" and (system := take(_OTHER_FIELDS["system"])):
        messages = read_messages([{"role": "system", "content": system}], where) + messages
    tools, task, language = (take(_OTHER_FIELDS[name]) for name in ("tools", "task", "language"))
    expected = _expected(take(_OTHER_FIELDS["expected"]), structured=bool(tools or task))
    if tools and task is None and isinstance(expected, dict):
        task = "tool_call"
    prompt = Prompt(
        messages=messages,
        tools=None if tools is None else read_tools(tools, where),
        task=None if task is None else _text(task, where),
        language=None if language is None else _text(language, where),
        expected=expected,
        label=where,
    )
    return prompt, [key for key, value in unused.items() if not _blank(value)]


def _prompt_key(record: Record, field: str | None) -> str:
    for group in [(field_name(field),)] if field else _PROMPT_GROUPS:
        keys = [key for key in record.fields if field_name(key) in group]
        filled = [key for key in keys if not _blank(record.fields[key])]
        if len(filled) > 1:
            raise OptionError(
                f"{record.where}: both {filled[0]!r} and {filled[1]!r} could be the prompt. "
                "If one of them is renamed, the other is used.",
                "field",
            )
        if filled:
            return filled[0]
        # Data sets that mix both kinds of row leave the conversation empty in a plain one.
        if keys and not (group is _CONVERSATION and _has_plain_prompt(record)):
            return keys[0]
    wanted = repr(field) if field else "prompt, messages or conversations"
    raise OptionError(
        f"{record.where} has no field named {wanted}; it has {listed(record.fields)}. "
        "A field named 'prompt' is found by itself.",
        "field",
    )


def _has_plain_prompt(record: Record) -> bool:
    return any(field_name(key) in set(PROMPT_NAMES) - set(_CONVERSATION) for key in record.fields)


def too_many(name: str, limit: int) -> InputError:
    return InputError(f"{name} holds more than the limit of {limit:,} prompts.")


def listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:12]) or "none"


def _blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where}: expected text, and found {json.dumps(value)[:60]}.")
    return value


def _expected(value: Any, structured: bool = False) -> Any:
    """A number becomes text, so that JSON and a spreadsheet give the same answer."""
    if isinstance(value, str):
        # A cell can hold a tool call's object, or several answers, only as JSON.
        if re.match(r'\[\s*"', value) or (structured and re.match(r'\{\s*"name"', value)):
            with suppress(InputError):
                return _expected(parse_json(value, "the answer"))
        # GSM8K's worked answers end with the result after four hashes.
        return value.rpartition("\n#### ")[2].strip()
    if isinstance(value, list):
        return [_expected(item) for item in value]
    return value if value is None or isinstance(value, dict) else json.dumps(value)
