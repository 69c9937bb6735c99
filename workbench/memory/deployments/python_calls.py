"""`LLM(...)` in a Python file. It is parsed, and never run."""

import ast
import json
import operator
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

from workbench.memory.deployments.server import Change, Edit, Editor, Server
from workbench.memory.logs.serve_command import as_words

CALL = re.compile(r"\b(LLM|(Async)?EngineArgs)\s*\(")
_ENVIRONMENT = re.compile(r"(environ(\.get)?|getenv)$")
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: base ** min(power, 64),
}


def python_servers(text: str) -> Iterator[Server]:
    # A notebook's `!pip` and `%time` lines are blanked, and a snippet may come indented.
    code = re.sub(r"(?m)^[!%].*", lambda line: " " * len(line[0]), text)
    tree = ast.parse(("if 1:\n" if re.match(r"\s*?(?<![^\n])[ \t]+\S", code) else "\n") + code)
    assigned: dict[str, list[ast.expr]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                assigned.setdefault(ast.unparse(target), []).append(node.value)
    # A name that is set twice could hold either value.
    names = {name: values[0] for name, values in assigned.items() if len(values) == 1}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and CALL.search(f"{ast.unparse(call.func)[-20:]}("):
            settings = {"model": _value(call.args[0], names)} if call.args else {}
            unread = []
            for keyword in call.keywords:
                value = _value(keyword.value, names)
                if keyword.arg:
                    settings[keyword.arg] = value
                elif isinstance(value, dict):
                    settings |= value
                else:
                    unread.append(f"**{_names_in(keyword.value)}")
            line = shlex.join(["vllm", "serve", *as_words(settings)])
            yield Server(f"line {call.lineno - 1}", line, _editor(text, call), unread=tuple(unread))


def _value(node: ast.expr, names: Mapping[str, ast.expr]) -> object:
    """What it plainly is, or else a variable with no value."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in names:
            return _value(names[name], {key: each for key, each in names.items() if key != name})
        case ast.List(values) | ast.Tuple(values):
            return [_value(each, names) for each in values]
        case ast.Dict(keys, values) if all(keys):
            pairs = zip(filter(None, keys), values, strict=True)
            return {str(_value(key, names)): _value(each, names) for key, each in pairs}
        case ast.Call(ast.Name("dict"), [], keywords) if all(each.arg for each in keywords):
            return {each.arg: _value(each.value, names) for each in keywords}
        case ast.Call(ast.Name("int" | "float" | "str"), [inner]):
            return _value(inner, names)
        case ast.Call(function, [_, default]) if _ENVIRONMENT.search(ast.unparse(function)):
            return _value(default, names)
        case ast.Attribute(ast.Name("torch"), dtype):
            return dtype
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            first, second = _value(left, names), _value(right, names)
            numbers = isinstance(first, int | float) and isinstance(second, int | float)
            if numbers and 0 < first < 2**64 and 0 < second < 2**64:  # type: ignore[operator]
                return _ARITHMETIC[type(sign)](first, second)  # type: ignore[arg-type]
    return "${_" + _names_in(node) + "}"


def _names_in(node: ast.expr) -> str:
    """What to call an expression. Its text may be secret, unless it names a variable."""
    match node:
        case ast.Subscript(source, ast.Constant(str(name))) | ast.Call(
            source, [ast.Constant(str(name))]
        ) if _ENVIRONMENT.search(ast.unparse(source)) and name.isidentifier():
            return name
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name):
            return f"{_names_in(owner)}_{name}"
        case ast.Call(inner) | ast.Subscript(inner) | ast.BinOp(inner):
            return _names_in(inner)
    return "expression"


def _editor(text: str, call: ast.Call) -> Editor:
    lines = ["", "", *(f"{line}\n" for line in text.split("\n"))]

    def index(line: int | None, byte: int | None) -> int:
        before = "".join(lines[:line])
        return len(before) + len(lines[line or 0].encode()[:byte].decode())

    def span(node: ast.expr | ast.keyword) -> tuple[int, int]:
        return index(node.lineno, node.col_offset), index(node.end_lineno, node.end_col_offset)

    def edits(changes: Sequence[Change]) -> list[Edit]:
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        named = {keyword.arg: keyword for keyword in call.keywords}
        if not given:
            return []
        last, end = given[-1], span(given[-1])[1]
        between = ", " if last.lineno == call.lineno else ",\n" + " " * last.col_offset
        found = []
        for change in changes:
            value = change.value
            spelled = json.dumps(value) if isinstance(value, str) else repr(value)
            if (old := named.get(change.name)) is None:
                found += [Edit(end, end, f"{between}{change.name}={spelled}")] * (value is not None)
            elif value is None and (place := given.index(old)):
                found.append(Edit(span(given[place - 1])[1], span(old)[1], ""))
            else:
                found.append(Edit(*span(old.value), spelled))
        return found

    return edits
