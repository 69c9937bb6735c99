"""Objective scoring of one output. Generated code is parsed, and never run."""

import ast
import difflib
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict, cast

from workbench.core.chat import Reply
from workbench.core.prompt import Prompt
from workbench.quality.analysis.reasoning import answer_of
from workbench.quality.analysis.tool_calls import Fault, call_fault, expected_calls_problem

_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?")
_FENCED = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)
# "arithmatic" and "toolcall" are this close to a task's name; "decode" and "coding" are not.
_NEAR_MISS = 0.85


@dataclass(frozen=True)
class Task:
    """A row of `TASKS`, which is at the end of this file."""

    name: str
    # Whether an answer is right for a prompt.
    score: Callable[[str, Prompt], bool]
    # Why an expected answer could never be met, if it could not.
    check: Callable[[Any], str | None]


class _Named(TypedDict, total=False):
    """An expected definition."""

    name: str
    parameters: list[str]
    methods: list[str]


def task_of(prompt: Prompt) -> str | None:
    """The name that its scores are grouped by: a task's, or the user's own category."""
    if _spelled(prompt) in TASKS:
        return _spelled(prompt)
    return (prompt.task or "").strip() or (_TEXT.name if prompt.expected is not None else None)


def is_correct(prompt: Prompt, output: str) -> bool | None:
    """None for a prompt with no checked answer."""
    if prompt.expected is None:
        return None
    return TASKS.get(_spelled(prompt), _TEXT).score(answer_of(output), prompt)


def expects_calls(prompt: Prompt) -> bool:
    return prompt.expected is not None and _spelled(prompt) == _TOOL_CALL.name


def tool_fault(prompt: Prompt, output: str | Reply, loose: bool = False) -> Fault | None:
    """What is wrong with the calls. `loose` overlooks case, spacing, and valid additions."""
    if isinstance(output, str):
        output = answer_of(output)
    else:
        output = output | {"content": answer_of(output["content"])}
    return call_fault(output, prompt, _folded if loose else None)


def expectation_problem(prompt: Prompt) -> str | None:
    """Why a prompt's expected answer could never be met, or would be scored the wrong way."""
    if prompt.expected is None:
        return None
    name = _spelled(prompt)
    if name not in TASKS and (meant := _near_miss(name)):
        return (
            f"the task {prompt.task!r} is unknown. Did you mean {meant}? The tasks are "
            f"{', '.join(TASKS)}, and a plainly different name is scored as text"
        )
    return TASKS.get(name, _TEXT).check(prompt.expected)


def own_categories(prompts: Iterable[Prompt]) -> tuple[str, ...]:
    """The names that are no task's, among prompts that are scored. Those are scored as text."""
    names = (task_of(prompt) for prompt in prompts if prompt.expected is not None)
    return tuple(name for name in dict.fromkeys(names) if name and name not in TASKS)


def _spelled(prompt: Prompt) -> str:
    return "_".join((prompt.task or "").casefold().replace("-", " ").split())


def _near_miss(name: str) -> str | None:
    # A slip in the name of a task that is scored as text changes no score.
    names = [task.name for task in TASKS.values() if task.score is not _TEXT.score]
    swapped = [known for known in names if sorted(known) == sorted(name)]
    return next(iter(swapped or difflib.get_close_matches(name, names, 1, _NEAR_MISS)), None)


def _needs_text(expected: Any) -> str | None:
    problem = "an object as the expected answer needs the task code or tool_call"
    return problem if isinstance(expected, dict) else None


def _needs_number(expected: Any) -> str | None:
    return "its expected answer has no number" if _last_number(str(expected)) is None else None


def _needs_name(expected: Any) -> str | None:
    named = isinstance(_named(expected).get("name"), str)
    return None if named else 'its expected answer must be a name, or an object with a "name"'


def _mentions_all(answer: str, prompt: Prompt) -> bool:
    wanted = prompt.expected if isinstance(prompt.expected, list) else [prompt.expected]
    return all(_mentions(answer, str(part)) for part in wanted)


def _ends_on_the_number(answer: str, prompt: Prompt) -> bool:
    return _last_number(answer) == _last_number(str(prompt.expected))


def _named(expected: Any) -> _Named:
    return cast(_Named, expected) if isinstance(expected, dict) else {"name": expected}


def _last_number(text: str) -> float | None:
    numbers = _NUMBER.findall(text.replace("−", "-"))
    return float(numbers[-1].replace(",", "")) if numbers else None


def _mentions(text: str, wanted: str) -> bool:
    """As a whole word or number. Korean particles may follow without a space."""
    text, wanted = _folded(text), _folded(wanted)
    before, after = r"(?<![a-z0-9])(?<!\d\.)", r"(?![a-z0-9]|\.0*[1-9])"
    return re.search(before + re.escape(wanted) + after, text) is not None


def _folded(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _defines(answer: str, prompt: Prompt) -> bool:
    expected = _named(prompt.expected)
    for source in _FENCED.findall(answer) or [answer]:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source.strip())
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        if any(_is_definition(node, expected) for node in tree.body):
            return True
    return False


def _is_definition(node: ast.AST, expected: _Named) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        parameters = [argument.arg for argument in node.args.args]
        return node.name == expected["name"] and expected.get("parameters") in (None, parameters)
    if isinstance(node, ast.ClassDef):
        methods = {child.name for child in node.body if isinstance(child, ast.FunctionDef)}
        return node.name == expected["name"] and methods >= set(expected.get("methods", ()))
    return False


def _calls(answer: str, prompt: Prompt) -> bool:
    return call_fault(answer, prompt) is None


_TEXT = Task("answer", _mentions_all, _needs_text)
_TOOL_CALL = Task("tool_call", _calls, expected_calls_problem)
TASKS = {
    task.name: task
    for task in (
        _TEXT,
        Task("arithmetic", _ends_on_the_number, _needs_number),
        Task("code", _defines, _needs_name),
        _TOOL_CALL,
        Task("needle", _mentions_all, _needs_text),
    )
}
