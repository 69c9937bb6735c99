"""The prompts of a request, from a list, a file or the name of a shipped set."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from workbench.core.errors import InputError
from workbench.core.options import OptionError
from workbench.core.prompt import Prompt
from workbench.core.run_options import (
    AGENT_OUTPUT_TOKENS,
)
from workbench.core.text import read_bytes
from workbench.quality.prompts.prompt_file import PromptFile, read_prompt_file
from workbench.quality.prompts.prompt_sets import PROMPT_SETS, is_prompt_set, prompt_set
from workbench.quality.spec import AgentGrid, NeedleGrid

# A set's name or a file's path; or a list of the prompts themselves.
Prompts = str | Path | Sequence[str | Prompt]
OnNote = Callable[[str], object]


class PromptFields(TypedDict):
    prompts: list[Prompt]
    needles: NotRequired[list[NeedleGrid]]
    agents: NotRequired[list[AgentGrid]]
    max_tokens: NotRequired[int]
    workload: NotRequired[str]


def calibration_prompts(prompts: Prompts) -> list[Prompt]:
    try:
        return prompt_fields(prompts)["prompts"]
    except OptionError as problem:
        # `field` and `encoding` are for the other file, so they must not be offered here.
        raise InputError(str(problem)) from None


def prompt_fields(
    prompts: Prompts,
    field: str | None = None,
    on_note: OnNote | None = None,
    encoding: str | None = None,
) -> PromptFields:
    if not isinstance(prompts, str | Path):
        listed = [Prompt.from_text(each) if isinstance(each, str) else each for each in prompts]
        return {"prompts": listed}
    if Path(prompts).is_file():
        file = open_prompt_file(prompts, field, encoding)
        if on_note:
            for note in file.notes:
                on_note(note)
        return {"prompts": file.prompts, "workload": Path(prompts).name}
    if not is_prompt_set(str(prompts)):
        raise InputError(f"{prompts} is neither a file nor a set ({', '.join(PROMPT_SETS)}).")
    chosen = prompt_set(str(prompts))
    if isinstance(chosen, NeedleGrid):
        return {"prompts": [], "needles": [chosen], "workload": str(prompts)}
    if isinstance(chosen, AgentGrid):
        return {
            "prompts": [],
            "agents": [chosen],
            "workload": str(prompts),
            "max_tokens": AGENT_OUTPUT_TOKENS,
        }
    return {"prompts": chosen, "workload": f"the {prompts} set"}


def open_prompt_file(
    path: str | Path, field: str | None = None, encoding: str | None = None
) -> PromptFile:
    """The prompts, with the file's form and notes on whatever was left out."""
    data, file = read_bytes(path), Path(path).expanduser()
    # BFCL keeps each file's answers under the same name, in this folder.
    beside = file.parent / "possible_answer" / file.name
    answers = read_bytes(beside) if beside.is_file() else None
    return read_prompt_file(data, file.name, field, encoding, answers)
