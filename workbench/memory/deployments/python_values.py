"""Follows a Python file's assignments up to each call. It is parsed, and never run."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.memory.deployments.scope import STEP, File

# The key under which a dictionary says that it may hold other values than those known.
CHANGED = "**"
# The key of a table that stands for an object, which the functions that get it only read.
OBJECT = "class"
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: base ** min(power, 64),
}
_ONLY_READS = re.compile(
    r"print|pprint|len|str|repr|dumps?|debug|info|warning|get|items|keys|values"
)
_MOST_CALLS = 20
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Unknown:
    cause: str


class Entry(NamedTuple):
    value: object  # a constant, a tuple of values, a `Table`, or `Unknown`
    node: ast.expr  # where it is written


Table = dict[str, Entry]
# Given a call and its arguments. It returns the call's value, or None to leave it unknown.
OnCall = Callable[[ast.Call, list[Entry], Table], object]


class Follower:
    def __init__(self, file: File, on_call: OnCall) -> None:
        self.file, self.on_call = file, on_call
        self.environment: Table = {}
        self._functions: dict[str, _Function] = {}
        self._uncalled: list[_Function] = []
        self._journal: list[tuple[Table, str, Entry | None]] = []
        self._depth = 0
        self._globals: Table = {"__name__": Entry("__main__", ast.Constant(None))}
        self._names = self._globals
        self.counts = True  # False in a loop's first round

    def follow(self, module: ast.Module) -> None:
        self._run(module.body)
        while self._uncalled:
            self._call(self._uncalled[0], None, {})

    def _set(self, table: Table, key: str, entry: Entry | None) -> None:
        self.file.spend(STEP)
        self._journal.append((table, key, table.get(key)))
        _put(table, key, entry)

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            self.file.spend(STEP)
            match node:
                case ast.Assign(targets, value):
                    entry = Entry(self.value(value), value)
                    for target in targets:
                        self._bind(target, entry)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._bind(target, Entry(self.value(value), value))
                case ast.AugAssign(target, sign, value):
                    old, more = self.value(target), self.value(value)
                    if isinstance(old, dict):
                        self._update(old, _table(more, value))
                    else:
                        self._bind(target, Entry(self._operate(old, sign, more, value), target))
                case ast.Delete(targets):
                    for target in targets:
                        self._bind(target, None)
                case ast.If(test, body, otherwise):
                    if isinstance(asked := self.value(test), Unknown):
                        self._either([body, otherwise], asked.cause)
                    else:
                        self._run(body if asked else otherwise)
                case ast.For() | ast.AsyncFor() | ast.While():
                    self._loop(node)
                case ast.Try(body, handlers, otherwise, last):
                    blocks = [
                        body + otherwise,
                        *(each.body for each in handlers if not _raises(each)),
                    ]
                    self._either(blocks, f"the try on {line_of(node)}")
                    self._run(last)
                case ast.Match(subject, cases):
                    self._either([[], *(each.body for each in cases)], name_of(subject))
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._functions[node.name] = node
                    if node not in self._uncalled:
                        self._uncalled.append(node)
                case ast.With(items, body) | ast.AsyncWith(items, body):
                    for item in items:
                        entry = Entry(self.value(item.context_expr), item.context_expr)
                        if item.optional_vars:
                            self._bind(item.optional_vars, entry)
                    self._run(body)
                case ast.ClassDef(body=body):
                    outer, self._names = self._names, self._copy(self._names)
                    self._run(body)
                    self._names = outer
                case ast.ImportFrom(names=names) | ast.Import(names=names):
                    for each in names:
                        self._set(self._names, each.asname or each.name, None)
                case ast.Return(ast.expr() as value):
                    self._set(self._names, "return", Entry(self.value(value), value))
                case _:
                    self._look_inside(node)

    def _either(self, blocks: Sequence[Sequence[ast.stmt]], cause: str) -> None:
        """Each block from the same start. What they leave different is unknown afterwards."""
        outcomes = []
        for block in blocks:
            mark = len(self._journal)
            self._run(block)
            written = self._journal[mark:]
            outcomes.append({(id(t), key): (t, key, t.get(key)) for t, key, _ in written})
            for table, key, old in reversed(written):
                _put(table, key, old)
            del self._journal[mark:]
        for place, (table, key, _) in {k: v for each in outcomes for k, v in each.items()}.items():
            entries = [each[place][2] if place in each else table.get(key) for each in outcomes]
            if known := next(filter(None, entries), None):
                agree = all(each and _same(each.value, known.value) for each in entries)
                self._set(table, key, known if agree else Entry(Unknown(cause), known.node))
            else:
                self._set(table, key, None)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        self.value(node.test if isinstance(node, ast.While) else node.iter)
        if not isinstance(node, ast.While):
            self._bind(node.target, Entry(Unknown(name_of(node.target)), node.target))
        counts = self.counts
        # The first round shows which names change.
        for self.counts in (False, counts):
            self._either([node.body + node.orelse, []], f"the loop on {line_of(node)}")

    def _bind(self, target: ast.expr, entry: Entry | None) -> None:
        match target:
            case ast.Name(name):
                self._set(self._names, name, entry)
            case ast.Subscript(owner) | ast.Attribute(owner):
                key = target.attr if isinstance(target, ast.Attribute) else self.value(target.slice)
                if not isinstance(table := self.value(owner), dict):
                    if isinstance(table, tuple):
                        self._bind(owner, Entry(Unknown(name_of(owner)), owner))
                elif isinstance(key, str):
                    self._set(table, key, entry)
                else:
                    self._set(table, CHANGED, Entry(Unknown(name_of(owner)), target))
            case ast.Tuple(parts) | ast.List(parts):
                values = entry.value if entry and isinstance(entry.value, tuple) else ()
                for index, part in enumerate(parts):
                    value = values[index] if len(values) == len(parts) else Unknown(name_of(part))
                    self._bind(part, Entry(value, part))

    def _update(self, table: Table, more: Table) -> None:
        for key, entry in list(more.items()):
            self._set(table, key, entry)

    def _copy(self, table: Table) -> Table:
        self.file.spend(len(table))
        return dict(table)

    def _look_inside(self, node: ast.AST) -> None:
        """For the calls in it."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
            elif not isinstance(child, ast.stmt):
                self._look_inside(child)

    def value(self, node: ast.expr) -> object:
        self.file.spend(STEP)
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name("environ") | ast.Attribute(ast.Name("os"), "environ"):
                return self.environment
            case ast.Name(name):
                return self._names[name].value if name in self._names else Unknown(name)
            case ast.Attribute(ast.Name("torch"), dtype):
                return dtype
            case ast.Subscript(owner) | ast.Attribute(owner):
                key = node.attr if isinstance(node, ast.Attribute) else self.value(node.slice)
                if isinstance(table := self.value(owner), dict) and isinstance(key, str):
                    return self._get(
                        table, key, Unknown(key if key.isidentifier() else name_of(node))
                    )
            case ast.List(parts) | ast.Tuple(parts):
                return tuple(self.value(each) for each in parts)
            case ast.Dict(keys, values):
                built: Table = {}
                for key_node, each in zip(keys, values, strict=True):
                    key, value = key_node and self.value(key_node), self.value(each)
                    built |= (
                        {str(key): Entry(value, each)}
                        if isinstance(key, str | int)
                        else self._copy(_table(None if key_node else value, each))
                    )
                return built
            case ast.JoinedStr(parts):
                texts = [self.value(each) for each in parts]
                if all(isinstance(each, str | int | float) for each in texts):
                    self.file.spend(sum(len(str(each)) for each in texts))
                    return "".join(map(str, texts))
                return next(
                    (each for each in texts if isinstance(each, Unknown)), Unknown(name_of(node))
                )
            case ast.FormattedValue(inner, -1, None):
                return self.value(inner)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return -number
            case ast.UnaryOp(ast.Not(), inner):
                return asked if isinstance(asked := self.value(inner), Unknown) else not asked
            case ast.BinOp(left, sign, right):
                return self._operate(self.value(left), sign, self.value(right), node)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as sign], [right]):
                sides = self.value(left), self.value(right)
                unknown = next((each for each in sides if isinstance(each, Unknown)), None)
                return unknown or _same(*sides) == isinstance(sign, ast.Eq)
            case ast.IfExp(test, yes, no):
                if not isinstance(asked := self.value(test), Unknown):
                    return self.value(yes if asked else no)
                self.value(yes), self.value(no)
                return asked
            case ast.Call():
                return self._called(node)
            case _:
                # A comprehension or a lambda has names of its own.
                for part in ast.walk(node):
                    self.file.spend(1)
                    if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                        self._set(self._names, part.id, None)
                    elif isinstance(part, ast.arg):
                        self._set(self._names, part.arg, None)
                self._look_inside(node)
        return Unknown(name_of(node))

    def _get(self, table: Table, key: str, default: object) -> object:
        entry = table.get(CHANGED) or table.get(key)
        return entry.value if entry else default

    def _operate(self, left: object, sign: ast.operator, right: object, node: ast.expr) -> object:
        if isinstance(sign, ast.BitOr) and isinstance(left, dict):
            return self._copy(left | _table(right, node))
        if (
            isinstance(sign, ast.Add)
            and isinstance(left, str | tuple)
            and type(left) is type(right)
        ):
            self.file.spend(len(whole := operator.add(left, right)))
            return whole
        match left, right:
            case int() | float(), int() | float() if 0 < left < 2**40 and 0 < right < 2**40:
                with suppress(KeyError, OverflowError):
                    return _OPERATORS[type(sign)](left, right)
        return next(
            (each for each in (left, right) if isinstance(each, Unknown)), Unknown(name_of(node))
        )

    def _called(self, node: ast.Call) -> object:
        given = [Entry(self.value(each), each) for each in node.args]
        named: Table = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            named |= (
                {keyword.arg: Entry(value, keyword.value)}
                if keyword.arg
                else self._copy(_table(value, keyword.value))
            )
        if (result := self.on_call(node, given, named)) is not None:
            return result
        owner_node = node.func.value if isinstance(node.func, ast.Attribute) else None
        name = (
            node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        )
        owner = self.environment if name == "getenv" else owner_node and self.value(owner_node)
        first = _table(given[0].value, given[0].node) if given else {}
        match name, owner, [each.value for each in given]:
            case "dict" | "deepcopy" | "copy" | "vars" | "asdict", _, _:
                return self._copy((owner if isinstance(owner, dict) else first) | named)
            case "int" | "float" | "str" | "dumps", _, [inner]:
                return _converted(name, inner)
            case "get" | "getenv", dict(table), [str(key), *default]:
                is_name = table is self.environment and key.isidentifier()
                return self._get(
                    table,
                    key,
                    default[0] if default else Unknown(key if is_name else name_of(node)),
                )
            case "update", dict(table), _:
                self._update(table, first | named)
            case "setdefault", dict(table), [str(key), _]:
                self._set(table, key, table.get(key, given[1]))
            case "pop", dict(table), [str(key), *_]:
                self._set(table, key, None)
            case "append" | "extend", tuple(old), [more] if owner_node:
                added = self._operate(old, ast.Add(), (more,) if name == "append" else more, node)
                self._bind(owner_node, Entry(added, owner_node))
            case _, None, _ if name in self._functions:
                return self._call(self._functions[name], given, named)
            case _ if not _ONLY_READS.fullmatch(name):
                passed = [
                    *given,
                    *named.values(),
                    *([Entry(owner, owner_node)] if owner_node else []),
                ]
                for value, place in passed:
                    is_exempt = value is self.environment or not isinstance(place, ast.Name)
                    if isinstance(value, dict) and not is_exempt and OBJECT not in value:
                        self._set(value, CHANGED, Entry(Unknown(name_of(place)), node))
        return Unknown(name_of(node))

    def _call(self, function: _Function, given: list[Entry] | None, named: Table) -> object:
        """Without `given`, its arguments are unknown."""
        if function in self._uncalled:
            self._uncalled.remove(function)
        if self._depth >= _MOST_CALLS:
            return Unknown(function.name)
        signature, names = function.args, self._copy(self._globals)
        ordered = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        keyed = [each.arg for each in signature.kwonlyargs]
        defaults = [
            *zip(ordered[::-1], signature.defaults[::-1], strict=False),
            *zip(keyed, signature.kw_defaults, strict=True),
        ]
        for name in (
            *ordered,
            *keyed,
            *(each.arg for each in (signature.vararg, signature.kwarg) if each),
        ):
            names.pop(name, None)
        if (
            given is not None
            and CHANGED not in named
            and not any(isinstance(each.node, ast.Starred) for each in given)
        ):
            names |= {name: Entry(self.value(node), node) for name, node in defaults if node}
            names |= dict(zip(ordered, given, strict=False))
            names |= {name: named[name] for name in named.keys() & {*ordered, *keyed}}
            if signature.kwarg:
                rest = {
                    name: each for name, each in named.items() if name not in (*ordered, *keyed)
                }
                names[signature.kwarg.arg] = Entry(rest, ast.Constant(None))
        outer, self._names, self._depth = self._names, names, self._depth + 1
        self._run(function.body)
        self._names, self._depth = outer, self._depth - 1
        inside = list(ast.walk(function))
        self.file.spend(len(inside))
        for name in (n for each in inside if isinstance(each, ast.Global) for n in each.names):
            for table in (self._globals, outer):
                self._set(table, name, names.get(name))
        is_single = sum(isinstance(each, ast.Return) for each in inside) == 1
        return names["return"].value if is_single and "return" in names else Unknown(function.name)

    def plain(self, value: object) -> Any:
        """A value as JSON has it. Raises `NotKnownError` if a part of it is unknown."""
        self.file.spend(STEP + (len(value) if isinstance(value, str | bytes) else 0))
        if isinstance(value, Unknown):
            raise NotKnownError(value.cause)
        if isinstance(value, dict):
            return {key: self.plain(entry.value) for key, entry in value.items()}
        return [self.plain(each) for each in value] if isinstance(value, tuple) else value


class NotKnownError(Exception):
    """Its text is what the value depends on."""


def _put(table: Table, key: str, entry: Entry | None) -> None:
    if entry is None:
        table.pop(key, None)
    else:
        table[key] = entry


def _table(value: object, node: ast.expr) -> Table:
    return value if isinstance(value, dict) else {CHANGED: Entry(Unknown(name_of(node)), node)}


def _same(one: object, other: object) -> bool:
    return one is other or (not isinstance(one, dict | tuple) and one == other)


def _raises(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise | ast.Return) or "exit(" in ast.unparse(last)[:20]


def _converted(name: str, value: object) -> object:
    if (
        name == "int"
        and isinstance(value, str | float)
        and re.fullmatch(r"[\d.]{1,15}", str(value))
    ):
        return int(value) if isinstance(value, float) or value.isdecimal() else value
    return value


def line_of(node: ast.expr | ast.stmt) -> str:
    # A line is put before the file's own, so that an indented snippet parses.
    return f"line {getattr(node, 'lineno', 2) - 1}"


def name_of(node: ast.expr) -> str:
    """What to call an expression. Its text may be secret, unless it names a variable."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(owner), name):
            return f"{owner}.{name}"
        case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as inner):
            return f"{name_of(inner)}() on {line_of(node)}"
    return f"the expression on {line_of(node)}"
