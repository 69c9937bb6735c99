"""Whether an answer makes the expected tool calls, and if not, the first thing that is wrong."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from workbench.core.chat import Call, Reply
from workbench.core.prompt import Prompt
from workbench.quality.analysis.written_calls import Schemas, Written, parsed, written_calls

FaultKind = Literal[
    "no_call",
    "cut",
    "malformed",
    "unparsed",
    "wrong_tool",
    "missing_call",
    "extra_call",
    "wrong_argument",
    "missing_argument",
    "extra_argument",
    "schema",
]
# Makes two texts equal when they should count as the same. None compares exactly.
Fold = Callable[[str], str] | None


class ExpectedCall(TypedDict):
    name: str
    # Left out, any arguments that fit the schema will do.
    arguments: NotRequired[Any]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    tool: str | None = None
    argument: str | None = None
    # The part that differs, as JSON where it is a value.
    expected: str | None = None
    written: str | None = None


def expected_calls(expected: Any) -> list[ExpectedCall]:
    """From a name, a call, or a list of either."""
    listed: list[Any] = expected if isinstance(expected, list) else [expected]
    calls: list[Any] = [each if isinstance(each, dict) else {"name": each} for each in listed]
    return [each["function"] if isinstance(each.get("function"), dict) else each for each in calls]


def expected_calls_problem(expected: Any) -> str | None:
    calls = expected_calls(expected)
    if not calls or not all(isinstance(call.get("name"), str) for call in calls):
        return 'its expected answer must be a name, an object with a "name", or a list of those'
    if not all(isinstance(parsed(call.get("arguments") or {}), dict) for call in calls):
        return 'the "arguments" of its expected call must be an object'
    return None


def call_fault(answer: str | Reply, prompt: Prompt, fold: Fold = None) -> Fault | None:
    """Calls may come in any order. With `fold`, more calls and arguments are allowed too."""
    functions: list[Any] = [tool.get("function", tool) for tool in prompt.tools or []]
    schemas = {function.get("name"): function.get("parameters") or {} for function in functions}
    text = answer if isinstance(answer, str) else answer["content"]
    written = written_calls(text, schemas)
    if not isinstance(answer, str):
        if written.calls:
            return Fault("unparsed", written=text)
        written = written if written.broken else _server_calls(answer)
    if written.broken:
        return Fault(written.broken, written=written.rest)
    wanted = expected_calls(prompt.expected)
    if not written.calls:
        return Fault("no_call", wanted[0]["name"], written=text)
    return _pair_up(wanted, list(written.calls), schemas, fold)


def _server_calls(reply: Reply) -> Written:
    """A parser may close a cut call by itself, so the reason for stopping decides."""
    calls: list[Call] = [c | {"arguments": parsed(c["arguments"] or {})} for c in reply["calls"]]
    if calls and reply["finish_reason"] == "length":
        return Written(calls, "cut", _shown(calls[-1]))
    return Written(calls)


def _pair_up(
    wanted: list[ExpectedCall], calls: list[Call], schemas: Schemas, fold: Fold
) -> Fault | None:
    unmet = []
    # Those that state the most choose first, so that a bare name does not take their call.
    for each in sorted(wanted, key=lambda call: -len(parsed(call.get("arguments")) or {})):
        met = [call for call in calls if not _difference(each, call, schemas, fold)]
        if met:
            calls.remove(met[0])
        else:
            unmet.append(each)
    if unmet:
        if not calls:
            return Fault("missing_call", unmet[0]["name"], expected=_shown(unmet[0]))
        nearest = next((call for call in calls if call["name"] == unmet[0]["name"]), calls[0])
        return _difference(unmet[0], nearest, schemas, fold)
    for call in calls:
        if fold is None or (schemas and call["name"] not in schemas):
            return Fault("extra_call", call["name"], written=_shown(call))
        if fault := _difference({"name": call["name"]}, call, schemas, fold):
            return fault
    return None


def _difference(wanted: ExpectedCall, call: Call, schemas: Schemas, fold: Fold) -> Fault | None:
    tool, given = call["name"], call["arguments"]
    if tool != wanted["name"]:
        return Fault("wrong_tool", wanted["name"], expected=wanted["name"], written=tool)
    if not isinstance(given, dict):
        return Fault("malformed", tool, written=_shown(given))
    schema, stated = schemas.get(tool, {}), parsed(wanted.get("arguments"))
    for key, value in (stated or {}).items():
        if key not in given:
            return Fault("missing_argument", tool, key, _shown(value))
        if not _same(value, given[key], fold):
            return Fault("wrong_argument", tool, key, _shown(value), _shown(given[key]))
    if isinstance(stated, dict) and fold is None:
        for key, value in given.items():
            if key not in stated and not _is_implied(key, value, schema):
                return Fault("extra_argument", tool, key, written=_shown(value))
    return _schema_fault(tool, given, schema)


def _is_implied(key: str, value: Any, schema: Mapping[str, Any]) -> bool:
    """The model had to give it, or giving it changes nothing."""
    own = (schema.get("properties") or {}).get(key)
    is_default = isinstance(own, dict) and "default" in own and _same(own["default"], value, None)
    return is_default or key in (schema.get("required") or ())


def _same(wanted: Any, given: Any, fold: Fold) -> bool:
    if isinstance(wanted, dict) and isinstance(given, dict):
        keys = wanted.keys()
        return keys == given.keys() and all(_same(wanted[key], given[key], fold) for key in keys)
    if isinstance(wanted, list) and isinstance(given, list):
        pairs = zip(wanted, given, strict=False)
        return len(wanted) == len(given) and all(_same(a, b, fold) for a, b in pairs)
    # In Python, true equals 1.
    equal = wanted == given and isinstance(wanted, bool) == isinstance(given, bool)
    return equal or (fold is not None and fold(str(wanted)) == fold(str(given)))


def _schema_fault(tool: str, arguments: dict[str, Any], schema: Mapping[str, Any]) -> Fault | None:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # An empty registry, so that a `$ref` in a user's schema never fetches anything.
        jsonschema.validate(arguments, schema, registry=Registry())
    except jsonschema.ValidationError as problem:
        argument = str(problem.absolute_path[0]) if problem.absolute_path else None
        return Fault("schema", tool, argument, written=problem.message)
    except (jsonschema.SchemaError, Unresolvable):
        return Fault("schema", tool, written=_shown(arguments))
    return None


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
