"""`LLM(...)` and its like in a Python file, and a `vllm serve` that the file starts."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.core.errors import InputError
from workbench.core.flags import option
from workbench.memory.deployments import launches
from workbench.memory.deployments.placed import Text, Word
from workbench.memory.deployments.python_values import (
    CHANGED,
    OBJECT,
    Entry,
    Follower,
    NotKnownError,
    Table,
    Unknown,
    line_of,
)
from workbench.memory.deployments.scope import File, Scope
from workbench.memory.deployments.server import Change, Edit, Editor, Server
from workbench.memory.logs.serve_command import as_words

CALL = re.compile(r"\b(LLM|LLMConfig|(Async)?EngineArgs)\s{0,20}\(")
_STARTS_A_PROGRAM = ("run", "Popen", "call", "check_call", "check_output", "system", "execvp")


class _Engine(NamedTuple):
    call: ast.Call
    settings: Table
    environment: Table


def python_servers(file: File) -> list[Server]:
    # A notebook's `!pip` and `%time` lines are blanked, and a snippet may come indented.
    code = re.sub(r"(?m)^[!%].*", lambda line: " " * len(line[0]), file.text.value)
    first = next((line for line in code.split("\n") if line.strip()), "")
    tree = ast.parse(("if 1:\n" if first[:1] in (" ", "\t") else "\n") + code)
    other_names = re.findall(r"\bLLM as (\w+)", code)
    engines: list[_Engine] = []
    programs: list[Server] = []

    def on_call(call: ast.Call, given: list[Entry], named: Table) -> object:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if name in _STARTS_A_PROGRAM and given and follower.counts:
            programs.extend(_program(given[-1 if name == "execvp" else 0], follower))
        if not (CALL.fullmatch(f"{name}(") or name in other_names):
            return None
        if OBJECT in named and len(call.keywords) == 1:
            # As in `LLM(**asdict(args))`, whose arguments were met before.
            return Unknown(name)
        settings = _ray_settings(named) if name == "LLMConfig" else named
        if given and not isinstance(given[0].value, dict):
            settings = {"model": given[0]} | settings
        _check_once(call, named, follower)
        if follower.counts:
            engines.append(_Engine(call, settings, dict(follower.environment)))
        if len(engines) > launches.MAX_SERVERS:
            raise InputError(f"it starts more than the limit of {launches.MAX_SERVERS} servers")
        # The arguments' own object can still be changed, through its attributes.
        settings[OBJECT] = Entry(None, call)
        return settings if name.endswith("Args") else Unknown(name)

    follower = Follower(file, on_call)
    follower.follow(tree)
    return [*(_server(each, follower) for each in engines), *programs]


def _check_once(call: ast.Call, named: Table, follower: Follower) -> None:
    """Python refuses a keyword that a `**` gives too."""
    for spread in (each.value for each in call.keywords if not each.arg):
        table = follower.value(spread) if isinstance(spread, ast.Name | ast.Dict) else None
        own = {each.arg for each in call.keywords}
        if isinstance(table, dict) and (twice := own & table.keys()):
            raise InputError(f"the call on {line_of(call)} gets {min(map(str, twice))} twice")


def _ray_settings(named: Table) -> Table:
    loading, engine = (
        entry.value if (entry := named.get(key)) else {}
        for key in ("model_loading_config", "engine_kwargs")
    )
    loading = loading if isinstance(loading, dict) else {}
    model = loading.get("model_source") or loading.get("model_id")
    unread = (
        {CHANGED: Entry(Unknown("engine_kwargs"), named["engine_kwargs"].node)}
        if not isinstance(engine, dict)
        else dict(engine)
    )
    return ({"model": model} if model else {}) | unread


def _scope(environment: Table, follower: Follower) -> Scope:
    scope = Scope(follower.file)
    for name, entry in environment.items():
        scope.export(name, _text(entry.value, entry.node))
    return scope


def _text(value: object, node: ast.expr) -> Text:
    if isinstance(value, str | int | float):
        return Text.of(str(value), line_of(node))
    return Text.unknown(value.cause if isinstance(value, Unknown) else line_of(node))


def _program(command: Entry, follower: Follower) -> list[Server]:
    scope = _scope(follower.environment, follower)
    if isinstance(command.value, tuple):
        words = [Word(_text(each, command.node)) for each in command.value]
        follower.file.spend(sum(len(word.text) for word in words))
        return launches.in_command(words, scope)
    line = _text(command.value, command.node)
    return launches.in_script(line, scope) if launches.NAMES_VLLM.search(line.value) else []


def _server(engine: _Engine, follower: Follower) -> Server:
    words: list[Word] = []
    unread = []
    for name, (value, node) in engine.settings.items():
        if name == CHANGED:
            cause = value.cause if isinstance(value, Unknown) else "its arguments"
            unread.append(f"what {cause} holds" + f" after {line_of(node)}" * cause.isidentifier())
            continue
        try:
            texts = [
                Text.of(each, line_of(node)) for each in as_words({name: follower.plain(value)})
            ]
        except NotKnownError as unknown:
            texts = [Text.of(f"{option(name)}=", line_of(node)) + Text.unknown(str(unknown))]
        words += map(Word, texts)
    where, scope = line_of(engine.call), _scope(engine.environment, follower)
    editor = _editor(follower.file.text.value, engine)
    return Server(where, where, words, scope, editor, unread=tuple(unread))


def _editor(text: str, engine: _Engine) -> Editor:
    call = engine.call

    def index(line: int | None, byte: int | None) -> int:
        lines = ["", "", *(f"{each}\n" for each in text.split("\n"))]
        return len("".join(lines[:line])) + len(lines[line or 0].encode()[:byte].decode())

    def span(node: ast.expr | ast.keyword) -> tuple[int, int]:
        return index(node.lineno, node.col_offset), index(node.end_lineno, node.end_col_offset)

    def attempts(changes: Sequence[Change]) -> Iterator[list[Edit]]:
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        named = {keyword.arg: keyword for keyword in call.keywords}
        # A dictionary that is not wholly known may hold the keyword already.
        if not given or CHANGED in engine.settings:
            return
        given.sort(key=span)
        last, end = given[-1], span(given[-1])[1]
        between = ", " if last.lineno == call.lineno else ",\n" + " " * last.col_offset
        edits = []
        for change in changes:
            value, old = change.value, engine.settings.get(change.name)
            spelled = json.dumps(value) if isinstance(value, str) else repr(value)
            if value is None and change.name in named:
                place = given.index(named[change.name])
                start, stop = span(given[place])
                if place:
                    edits.append(Edit(span(given[place - 1])[1], stop, ""))
                else:
                    edits.append(Edit(start, span(given[1])[0] if given[1:] else stop, ""))
            elif old and value is not None and hasattr(old.node, "lineno"):
                edits.append(Edit(*span(old.node), spelled))
            elif value is not None:
                edits.append(Edit(end, end, f"{between}{change.name}={spelled}"))
        yield edits

    return attempts
