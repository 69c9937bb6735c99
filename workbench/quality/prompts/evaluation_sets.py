"""What is particular to the Berkeley function-calling set (BFCL) and to MT-Bench.

MT-Bench's second turn answers a reply that the file lacks, and its references are for a judge, so
neither is used.
"""

from typing import Any

from workbench.core.errors import InputError
from workbench.core.text import parse_json
from workbench.quality.prompts.conversation import is_message
from workbench.quality.prompts.prompt_record import Record

# BFCL writes Python's, Java's and JavaScript's names for JSON Schema's types.
_TYPES = {
    **dict.fromkeys(("dict", "hashmap", "hashtable", "object"), "object"),
    **dict.fromkeys(("float", "double", "number"), "number"),
    **dict.fromkeys(("int", "long", "short", "byte", "bigint", "integer"), "integer"),
    **dict.fromkeys(("list", "tuple", "arraylist", "queue", "stack", "array"), "array"),
    **dict.fromkeys(("str", "char", "string"), "string"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
}
_LATER_TURNS = (
    "Only the first turn of each question was read, as later turns answer a reply that the file "
    "does not hold."
)


def as_ordinary(record: Record, answers: dict[str, Any], notes: list[str]) -> Record:
    """The record in the fields that any prompt file has. `answers` are BFCL's, by id."""
    fields, said = dict(record.fields), list[str]()
    # Hugging Face's copy of MT-Bench keeps the turns under `prompt`.
    key = "prompt" if "category" in fields and "turns" not in fields else "turns"
    turns = _unpacked(fields.get(key), record.where) if key == "turns" else fields.get(key)
    if isinstance(turns, list) and turns and all(isinstance(turn, str) for turn in turns):
        fields[key] = turns[0]
        if turns[1:]:
            said.append(_LATER_TURNS)
        if fields.pop("reference", None):
            said.append("The references are written for a judge, so they are not scored.")
    if "question" in fields and ("function" in fields or _is_turns(fields["question"])):
        _bfcl(fields, record.where, answers, said)
    elif fields.keys() == {"id", "ground_truth"}:
        raise InputError(
            f"{record.where} holds an answer of BFCL, without its question. Use the file of "
            "questions, which has the same name, one folder up."
        )
    notes.extend(note for note in said if note not in notes)
    return Record(record.where, fields)


def _bfcl(fields: dict[str, Any], where: str, answers: dict[str, Any], said: list[str]) -> None:
    question = _unpacked(fields["question"], where)
    if _is_turns(question):
        fields["question"] = question[0]
        if question[1:]:
            said.append(_LATER_TURNS)
    functions = _unpacked(fields.get("function"), where)
    if not isinstance(functions, list | dict) or "tools" in fields:
        return
    del fields["function"]
    fields["tools"] = [
        each | {"parameters": _schema(each["parameters"])}
        if isinstance(each, dict) and "parameters" in each
        else each
        for each in (functions if isinstance(functions, list) else [functions])
    ]
    truth = _unpacked(fields.pop("ground_truth", answers.get(str(fields.get("id")))), where)
    listed = truth if isinstance(truth, list) else [truth]
    calls = [_expected_call(each, fields["tools"]) for each in listed]
    if calls and all(calls):
        fields |= {"expected": calls if calls[1:] else calls[0], "task": "tool_call"}
    elif truth is not None:
        said.append("Questions whose answer is not a list of calls with arguments are not scored.")


def _expected_call(truth: Any, tools: list[Any]) -> dict[str, Any] | None:
    """BFCL lists each argument's right values. Those that have only one are checked."""
    if not isinstance(truth, dict) or len(truth) != 1:
        return None
    [(name, allowed)] = truth.items()
    if not isinstance(allowed, dict):
        return None
    # "" means that the argument may be left out, and an object holds more lists of choices.
    arguments = {
        key: values[0]
        for key, values in allowed.items()
        if isinstance(values, list) and len(values) == 1
        if isinstance(values[0], str | int | float) and values[0] != ""
    }
    own = [tool for tool in tools if isinstance(tool, dict) and tool.get("name") == name]
    schema = own[0].get("parameters") if own else None
    required = schema.get("required") if isinstance(schema, dict) else None
    # Beside stated arguments, an optional one counts as a fault, though BFCL allows it.
    if all(isinstance(required, list) and key in required for key in allowed.keys() - arguments):
        return {"name": name, "arguments": arguments}
    return {"name": name}


def _schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    read = dict(schema)
    if isinstance(kind := read.get("type"), str):
        read["type"] = _TYPES.get(kind.lower(), kind)
        if kind.lower() in ("any", ""):
            del read["type"]
    if isinstance(read.get("properties"), dict):
        read["properties"] = {key: _schema(each) for key, each in read["properties"].items()}
    return read | {k: _schema(read[k]) for k in ("items", "additionalProperties") if k in read}


def _is_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, list) and bool(first) and all(map(is_message, first))


def _unpacked(value: Any, where: str) -> Any:
    """A cell holds a list as JSON. Any other text stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return parse_json(value, where)
        except InputError:
            return value
    return value
