"""An agent's transcript: many files are read, and then edits must quote earlier lines exactly.

KL is measured on the right edit's tokens, so it is informative even for a model that cannot write
the edit.
"""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from workbench.core.chat import Message
from workbench.core.paths import DATA_DIR
from workbench.core.prompt import Prompt
from workbench.quality.prompts.needles import most_that_fit

_LINES_IN_A_FILE = 24
# The request, the call and its result. The last edit has no result.
MESSAGES_IN_AN_EDIT = 3


@dataclass(frozen=True)
class _Line:
    """Its name is unique in its file, and turns up in other files with other values."""

    path: str
    name: str
    text: str


def agent_transcript(
    budget_tokens: int, depths: Sequence[float], seed: str, measure: Callable[[Prompt], int]
) -> Prompt:
    """The longest transcript within the budget. It ends with one edit for each depth."""

    def write(more_lines: int) -> Prompt:
        return _write(len(depths) + more_lines, depths, seed)

    return write(most_that_fit("An agent's transcript", budget_tokens, write, measure))


def _write(line_count: int, depths: Sequence[float], seed: str) -> Prompt:
    words, lines = _words(), _lines(line_count, seed)
    messages: list[Message] = [
        {"role": "system", "content": words["system"]},
        {"role": "user", "content": words["opening"]},
    ]
    for start in range(0, line_count, _LINES_IN_A_FILE):
        file = lines[start : start + _LINES_IN_A_FILE]
        content = "\n".join([words["file_head"], *(line.text for line in file)])
        messages += _exchange(len(messages), "read_file", {"path": file[0].path}, content)
    messages.append({"role": "assistant", "content": words["ready"]})
    untouched = list(range(line_count))
    for depth in depths:
        place = min(untouched, key=lambda index: abs(index - depth * (line_count - 1)))
        untouched.remove(place)
        line = lines[place]
        request = words["request"].format(path=line.path, name=line.name)
        messages.append({"role": "user", "content": request})
        edit = {"path": line.path, "old": line.text, "new": words["new"].format(name=line.name)}
        messages += _exchange(len(messages), "edit_file", edit, words["edited"])
    return Prompt(messages=messages[:-1], tools=words["tools"], language="en")


def _lines(count: int, seed: str) -> list[_Line]:
    """A longer list begins with the shorter one, so that length grows with the count."""
    words, chance, lines = _words(), random.Random(seed), []
    names = [noun + part for noun in words["nouns"] for part in words["parts"]]
    for number in range(-(-count // _LINES_IN_A_FILE)):
        path = f"src/{chance.choice(words['nouns'])}/{chance.choice(words['verbs'])}_{number}.py"
        for name in chance.sample(names, _LINES_IN_A_FILE):
            text = chance.choice(words["lines"]).format(
                name=name,
                verb=chance.choice(words["verbs"]),
                noun=chance.choice(words["nouns"]),
                number=chance.randrange(100, 100_000),
                code=f"{chance.getrandbits(24):06x}",
            )
            lines.append(_Line(path, name, text))
    return lines[:count]


def _exchange(number: int, tool: str, arguments: dict[str, str], result: str) -> list[Message]:
    # Mistral's template takes ids of nine letters and digits only.
    call_id = f"c{number:08}"
    call: Message = {"role": "assistant", "content": ""}
    call["tool_calls"] = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": tool, "arguments": json.dumps(arguments)},
        }
    ]
    return [call, {"role": "tool", "tool_call_id": call_id, "content": result}]


@cache
def _words() -> Any:
    return json.loads((DATA_DIR / "prompts" / "agent.json").read_text(encoding="utf-8"))
