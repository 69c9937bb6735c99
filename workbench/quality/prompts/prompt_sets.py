"""The prompt sets that ship with the workbench."""

import json
from typing import Any

from workbench.core.chat import Message
from workbench.core.errors import InputError
from workbench.core.paths import DATA_DIR
from workbench.core.prompt import Prompt
from workbench.quality.spec import AgentGrid, NeedleGrid

_TASK_FILES = ("writing", "arithmetic", "code", "tools")
PROMPT_SETS = {
    "quick": "16 prompts of writing, arithmetic and code, a quarter of them in Korean",
    "writing": "24 open prompts, which have statistics only",
    "arithmetic": "24 problems with a checked answer",
    "code": "16 requests for Python, which must parse and define what was asked",
    "tools": "16 requests that need the right tool, with valid arguments",
    "english": "the English prompts of all four tasks",
    "korean": "the Korean prompts of all four tasks",
    "all": "all four tasks, in both languages",
    "needles": "retrieval at chosen lengths and depths",
    "agent": "file reads up to a chosen length, then edits that must quote a line exactly",
}
_GRID_EXAMPLES = {
    "needles": "lengths=1024+max,depths=0+0.5+1,count=3,language=ko",
    "agent": "lengths=4096+max,depths=0+0.5+1,count=6,seed=1",
}
# For `quick`: how many English and Korean prompts to take from each file.
_QUICK = {"writing": (8, 2), "arithmetic": (2, 1), "code": (2, 1)}


def is_prompt_set(name: str) -> bool:
    return name.partition(",")[0].lower() in PROMPT_SETS


def prompt_set(name: str) -> list[Prompt] | NeedleGrid | AgentGrid:
    """A set by name. Generated ones take options: `needles,lengths=1024+max,depths=0+0.5`."""
    name, *options = name.lower().split(",")
    if name in _GRID_EXAMPLES:
        return _grid(name, options)
    if options:
        raise InputError(f"The prompt set {name} takes no options.")
    if name in _TASK_FILES:
        return _read(name)
    if name == "quick":
        return [
            prompt
            for file, counts in _QUICK.items()
            for language, count in zip(("en", "ko"), counts, strict=True)
            for prompt in [each for each in _read(file) if each.language == language][:count]
        ]
    languages = {"english": ("en",), "korean": ("ko",), "all": ("en", "ko")}[name]
    return [each for file in _TASK_FILES for each in _read(file) if each.language in languages]


def calibration_set() -> list[Prompt]:
    """Conversations that no evaluated set holds."""
    return _read("calibration")


def _read(name: str) -> list[Prompt]:
    content = json.loads((DATA_DIR / "prompts" / f"{name}.json").read_text(encoding="utf-8"))
    prompts = []
    for number, row in enumerate(content["prompts"], start=1):
        messages: list[Message] = [{"role": "user", "content": row["prompt"]}]
        if "reply" in row:
            messages.append({"role": "assistant", "content": row["reply"]})
        prompts.append(
            Prompt(
                messages=messages,
                tools=content.get("tools"),
                task=content.get("task"),
                expected=row.get("expected"),
                language=row["language"],
                label=f"{name} prompt {number}",
            )
        )
    return prompts


def _grid(name: str, options: list[str]) -> NeedleGrid | AgentGrid:
    fields: dict[str, Any] = {}
    for option in options:
        key, _, value = option.strip().partition("=")
        fields[key] = value.split("+") if key in ("lengths", "depths") else value
    try:
        return (NeedleGrid if name == "needles" else AgentGrid).checked(**fields)
    except InputError as problem:
        raise InputError(f"{name}, {problem}. An example: {name},{_GRID_EXAMPLES[name]}") from None
