"""Objective scoring of one output. Generated code is parsed, and never run."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

from workbench.core.prompt import Prompt

_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?")
_FENCED = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)
_XML_CALL = re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_XML_ARGUMENT = re.compile(r"<parameter=([\w.-]+)>(.*?)</parameter>", re.DOTALL)


def task_of(prompt: Prompt) -> str | None:
    return prompt.task or ("answer" if prompt.expected is not None else None)


def is_correct(prompt: Prompt, output: str) -> bool | None:
    """None for a prompt with no checked answer."""
    if prompt.expected is None:
        return None
    # Reasoning is not the answer, and reasoning that never ends leaves none.
    answer = output.rpartition("</think>")[2].partition("<think>")[0]
    if prompt.task == "arithmetic":
        return _last_number(answer) == _last_number(str(prompt.expected))
    if prompt.task == "code":
        return _defines(answer, _named(prompt.expected))
    if prompt.task == "tool_call":
        return _calls(answer, _named(prompt.expected), prompt.tools or [])
    wanted = prompt.expected if isinstance(prompt.expected, list) else [prompt.expected]
    return all(_mentions(answer, str(part)) for part in wanted)


def expectation_problem(prompt: Prompt) -> str | None:
    """Why a prompt's expected answer could never be met, if it could not."""
    expected = prompt.expected
    if expected is None:
        return None
    if prompt.task == "arithmetic":
        return "its expected answer has no number" if _last_number(str(expected)) is None else None
    if prompt.task in ("code", "tool_call"):
        named = isinstance(_named(expected).get("name"), str)
        return None if named else 'its expected answer must be a name, or an object with a "name"'
    if isinstance(expected, dict):
        return "an object as the expected answer needs the task code or tool_call"
    return None


def _named(expected: Any) -> dict[str, Any]:
    return expected if isinstance(expected, dict) else {"name": expected}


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


def _defines(answer: str, expected: dict[str, Any]) -> bool:
    for source in _FENCED.findall(answer) or [answer]:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source.strip())
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        if any(_is_definition(node, expected) for node in tree.body):
            return True
    return False


def _is_definition(node: ast.AST, expected: dict[str, Any]) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        parameters = [argument.arg for argument in node.args.args]
        return node.name == expected["name"] and expected.get("parameters") in (None, parameters)
    if isinstance(node, ast.ClassDef):
        methods = {child.name for child in node.body if isinstance(child, ast.FunctionDef)}
        return node.name == expected["name"] and methods >= set(expected.get("methods", ()))
    return False


def _calls(answer: str, expected: dict[str, Any], tools: list[dict[str, Any]]) -> bool:
    """The first call must be to the right tool, with arguments that fit its schema."""
    functions = [tool.get("function", tool) for tool in tools]
    schemas = {function.get("name"): function.get("parameters") or {} for function in functions}
    name, arguments = next(_tool_calls(answer, schemas), (None, None))
    if name != expected["name"] or not isinstance(arguments, dict):
        return False
    wanted = expected.get("arguments") or {}
    same = all(_folded(str(arguments.get(key))) == _folded(str(wanted[key])) for key in wanted)
    return same and _fits(arguments, schemas.get(name, {}))


def _fits(arguments: dict[str, Any], schema: dict[str, Any]) -> bool:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # An empty registry, so that a `$ref` in a user's schema never fetches anything.
        jsonschema.validate(arguments, schema, registry=Registry())
    except (jsonschema.ValidationError, jsonschema.SchemaError, Unresolvable):
        return False
    return True


def _tool_calls(answer: str, schemas: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Calls as templates write them: XML tags, a JSON object, or a name before its arguments."""
    for name, body in _XML_CALL.findall(answer):
        types = schemas.get(name, {}).get("properties", {})
        yield (
            name,
            {
                key: text.strip() if types.get(key, {}).get("type") == "string" else _json(text)
                for key, text in _XML_ARGUMENT.findall(body)
            },
        )
    start = answer.find("{")
    found = _json(answer[start:]) if start >= 0 else None
    if not isinstance(found, dict):
        return
    call = found["function"] if isinstance(found.get("function"), dict) else found
    arguments = call.get("arguments", call.get("parameters"))
    if "name" in call and arguments is not None:
        yield call["name"], _json(arguments) if isinstance(arguments, str) else arguments
    yield from ((word, found) for word in re.findall(r"[\w-]+", answer[:start]) if word in schemas)


def _json(text: str) -> Any:
    """The JSON value at the start of the text, or None."""
    try:
        return json.JSONDecoder().raw_decode(text.strip())[0]
    except (ValueError, RecursionError):
        return None
