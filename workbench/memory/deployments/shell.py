"""Follows a script from top to bottom, and hands over each command with its words worked out.

Nothing is run. Where a condition is not settled, every branch is followed.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tree_sitter import Node

from workbench.memory.deployments.placed import Text, Word
from workbench.memory.deployments.scope import STEP, Scope, Variables, file_name
from workbench.memory.deployments.shell_conditions import (
    Doubt,
    Outcome,
    matches,
    merged,
    negated,
    tested,
)
from workbench.memory.deployments.shell_syntax import parsed
from workbench.memory.deployments.shell_words import Expander

# Given a command's words, the scope that it starts in, and its standard input.
OnCommand = Callable[[list[Word], Scope, Text | None], None]

# These set up an interpreter or a cluster, and none of a server's own settings.
_SETS_NO_FLAGS = re.compile(r"(activate|conda\.sh|mamba\.sh|rc|profile|setvars\.sh|/bin/env)$")
_ASKS = re.compile(r"test|\[|p?grep|command|which|type|hash|curl|nc|ls|lsof|nvidia-smi|rocm-smi")
_READS_INTO = ("read", "mapfile", "readarray", "getopts", "let", "printf")
_REWRITES = ("sed", "yq", "cp", "mv", "curl", "wget")


@dataclass
class _Run:
    """What a script shares with those that it sources."""

    on_command: OnCommand
    functions: dict[str, tuple["_Shell", Node]] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)
    calls: dict[str, set[str]] = field(default_factory=dict)  # each open one, with its local names
    # The variables at each `return`, `break` or `continue` of the innermost call or loop.
    left_with: list[tuple[Variables, str]] = field(default_factory=list)
    exited: bool = False
    exports_all: bool = False


def follow(script: Text, scope: Scope, on_command: OnCommand, found: Callable[[], bool]) -> None:
    """Functions that nothing calls are followed too, unless `found` says there is no need."""
    run = _Run(on_command)
    _follow(script, scope, run)
    for name, (owner, _) in list(run.functions.items()):
        if name not in run.called and not found():
            owner.call(name, None)


def _follow(script: Text, scope: Scope, run: _Run) -> None:
    scope.file.spend(len(script) + STEP)
    script, root = parsed(script)
    _Shell(script, scope, run).statement(root)


class _Shell(Expander):
    def __init__(self, script: Text, scope: Scope, run: _Run) -> None:
        super().__init__(script, scope)
        self.run = run

    def statement(self, node: Node, guarded: str = "", redirects: Sequence[Node] = ()) -> Outcome:
        self.scope.file.spend(STEP)
        parts = [each for each in node.named_children if each.type != "comment"]
        match node.type:
            case "command":
                return self._command(node, redirects)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self.statement(body, guarded, [each for each in parts if each != body])
            case "variable_assignment":
                self._assign(node)
            case "declaration_command" | "unset_command":
                self._declare(node)
            case "list" if len(parts) == 2:
                return self._list(node, parts, guarded, redirects)
            case "test_command" if len(parts) == 1:
                return tested(self, parts[0], guarded)
            case "negated_command" if parts:
                return negated(self.statement(parts[0], guarded, redirects))
            case "compound_statement" if node.children[0].type == "((":
                number = [self.number(part) for part in parts or [node.children[0]]][-1]
                return Doubt(number) if isinstance(number, str) else bool(number)
            case "if_statement":
                self._if(node.children)
            case "case_statement" if parts:
                self._case(
                    self.text(parts[0]), [each for each in parts if each.type == "case_item"]
                )
            case "for_statement" | "c_style_for_statement" | "while_statement":
                self._loop(node, parts)
            case "function_definition" if len(parts) > 1:
                self.run.functions[self.source(parts[0]).value] = self, parts[1]
            case "subshell":
                self.substitute(node)
            case "pipeline" | "test_command":
                # The grammar counts a whole `a && b` before a pipe as its first part.
                self._block(parts[:1])
                for part in parts[1:]:
                    with self._subshell():
                        self.statement(part, "", redirects if part == parts[-1] else ())
                return Doubt(f"the condition on {self.source(node).where}")
            case _:
                return self._block(parts)
        return True

    def substitute(self, node: Node) -> None:
        with self._subshell():
            self._block(node.named_children)

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        """Only the files that it writes outlast it."""
        variables, folder, exited = self._copy(), self.scope.folder, self.run.exited
        yield
        written = {k: v for k, v in self.scope.variables.items() if k.startswith("file:")}
        self.scope.variables, self.scope.folder = variables | written, folder
        self.run.exited = exited

    def _block(self, nodes: Sequence[Node], guarded: str = "") -> Outcome:
        outcomes = [self.statement(each, guarded) for each in nodes if _is_statement(each)]
        return outcomes[-1] if outcomes else True

    def _copy(self) -> Variables:
        self.scope.file.spend(len(self.scope.variables))
        return dict(self.scope.variables)

    def _branch(self, asked: Outcome, yes: Callable[[], object], no: Callable[[], object]) -> None:
        if not isinstance(asked, Doubt):
            (yes if asked else no)()
            return
        before, exited, reached = self._copy(), self.run.exited, []
        for branch in (yes, no):
            self.scope.variables, self.run.exited = dict(before), False
            branch()
            reached += [] if self.run.exited else [self.scope.variables]
        self.run.exited = exited or not reached
        self.scope.variables = (
            self._merged(reached[0], reached[-1], asked.cause) if reached else before
        )

    def _merged(self, one: Variables, other: Variables, cause: str) -> Variables:
        changed = (words for name, words in one.items() if words is not other.get(name))
        self.scope.file.spend(sum(len(word.text) + STEP for words in changed for word in words))
        return merged(one, other, cause)

    def _list(
        self, node: Node, parts: Sequence[Node], guarded: str, redirects: Sequence[Node]
    ) -> Outcome:
        both = any(each.type == "&&" for each in node.children)
        first = self.statement(parts[0], self.source(parts[1]).value + guarded)
        usual = isinstance(first, Doubt) and first.usually_holds
        goes_on = (usual or first) if both else negated(first)
        second: list[Outcome] = []
        self._branch(
            goes_on, lambda: second.append(self.statement(parts[1], guarded, redirects)), list
        )
        if isinstance(first, Doubt):
            return second[0] if usual and both and second[0] is not True else first
        return second[0] if second else first

    def _if(self, children: Sequence[Node]) -> None:
        then = next((n for n, each in enumerate(children) if each.type == "then"), 0)
        later = [each for each in children if each.type in ("elif_clause", "else_clause")]
        body = [each for each in children[then:] if each not in later]
        end = children[-1].end_byte
        asked = self._block(children[:then], self.script.value[children[then].start_byte : end])

        def otherwise() -> None:
            if later:
                self._if([*later[0].children, *later[1:]])

        self._branch(asked, lambda: self._block(body), otherwise)

    def _case(self, value: Text, items: Sequence[Node]) -> None:
        if not items:
            return
        patterns = items[0].children_by_field_name("value")
        texts = [self.text(each) for each in patterns]
        cause = next((each.cause for each in (value, *texts) if each.cause), None)
        asked: Outcome = (
            Doubt(cause) if cause else any(matches(value.value, t.value) for t in texts)
        )
        body = [each for each in items[0].named_children if each not in patterns]
        is_default = any(each.value == "*" for each in texts)
        self._branch(
            is_default or asked, lambda: self._block(body), lambda: self._case(value, items[1:])
        )

    def _loop(self, node: Node, parts: Sequence[Node]) -> None:
        source, variable = self.source(node), node.child_by_field_name("variable")
        values = self.words(node.children_by_field_name("value")) if variable else []
        with self._early_exits():
            if variable and values and not any(word.text.cause for word in values):
                for word in values:
                    self.scope.variables[self.source(variable).value] = (word,)
                    self.statement(parts[-1])
                return
            if variable:
                self.forget(self.source(variable).value, source)
            for part in parts[:-1]:
                if node.type == "c_style_for_statement" and part.type.endswith("_expression"):
                    self.number(part)
            # A first round, whose commands are passed over, shows which variables change.
            on_command, self.run.on_command = self.run.on_command, lambda *_: None
            doubt = Doubt(f"the loop on {source.where}")
            self._branch(doubt, lambda: self._block(parts), list)
            self.run.on_command = on_command
            self._branch(doubt, lambda: self._block(parts), list)

    @contextmanager
    def _early_exits(self) -> Iterator[None]:
        """What follows a `return` or a `break` may not have run."""
        outer, self.run.left_with = self.run.left_with, []
        yield
        for variables, cause in self.run.left_with:
            self.scope.variables = self._merged(self.scope.variables, variables, cause)
        self.run.left_with = outer

    def call(self, name: str, arguments: Sequence[Word] | None) -> None:
        owner, body = self.run.functions[name]
        self.run.called.add(name)
        if name in self.run.calls:
            return
        before = self._copy()
        self.run.calls[name] = {"@"}
        self._put("@", None if arguments is None else tuple(arguments))
        with self._early_exits():
            owner.statement(body)
        for local in self.run.calls.pop(name):
            self._put(local, before.get(local))

    def _put(self, name: str, words: tuple[Word, ...] | None) -> None:
        if words is None:
            self.scope.variables.pop(name, None)
        else:
            self.scope.variables[name] = words

    def _assign(self, node: Node) -> str:
        source, value = self.source(node), node.child_by_field_name("value")
        found = re.match(r"(\w*)(\+?=)?", source.value)
        assert found
        name, old = found[1], self.scope.variables.get(found[1], ())
        adds = found[2] == "+="
        if self.run.exports_all:
            self.scope.exported.add(name)
        if not found[2]:  # one item of an array
            self.forget(name, source)
        elif value and value.type == "array":
            self.scope.file.spend(len(old))
            self.scope.variables[name] = (*(old if adds else ()), *self.words(value.named_children))
        else:
            text = self.text(value) if value else Text()
            text = old[0].text + text if adds and old else text
            self.scope.file.spend(len(text))
            self.scope.variables[name] = (Word(text, text.span),)
            if len(text) == 1 and (text.cause or "").startswith("the "):
                self.forget(name, source)
        return name

    def _declare(self, node: Node) -> None:
        keyword, source = node.children[0].type, self.source(node)
        exports = keyword == "export" or re.match(r"\w+ -\w*x", source.value)
        for part in node.named_children:
            name = self._assign(part) if part.type == "variable_assignment" else None
            if part.type == "variable_name":
                name = self.source(part).value
                if keyword in ("unset", "local"):
                    self.scope.variables[name] = ()
            elif not name and keyword == "export":
                # As in: export $(cat .env | xargs)
                for word in self.words([part]):
                    if "=" in word.value:
                        self.scope.export_pair(word.text)
                    elif cause := word.text.cause:
                        self.scope.unread += (cause,)
            if name and exports:
                self.scope.exported.add(name)
            elif name and keyword in ("local", "declare") and self.run.calls:
                [*self.run.calls.values()][-1].add(name)

    def _command(self, node: Node, redirects: Sequence[Node]) -> Outcome:
        source = self.source(node)
        redirects = [*node.children_by_field_name("redirect"), *redirects]
        redirects += [r for each in redirects for r in each.children_by_field_name("redirect")]
        settings = [each for each in node.children if each.type == "variable_assignment"]
        own = [each for each in node.children if each not in settings and each not in redirects]
        # The grammar takes the arguments after a redirection for more of its targets.
        own += [n for each in redirects for n in each.children_by_field_name("destination")[1:]]
        words, given = self.words(own), self._input(redirects)
        self._write_files(words, redirects, given, source)
        if not words:
            return True
        name = words[0].value
        with self._only_for_it(settings):
            if name in self.run.functions:
                self.call(name, words[1:])
            elif not self._built_in(name, words[1:], source):
                self.run.on_command(words, self.scope, given)
                self.run.exited |= name == "exec" and len(words) > 1
        if name in ("true", ":", "false"):
            return name != "false"
        cause = words[0].text.cause or f"the condition on {source.where}"
        asks = words[0].text.cause or name in self.run.functions or _ASKS.fullmatch(name)
        return Doubt(cause, usually_holds=not asks)

    @contextmanager
    def _only_for_it(self, settings: Sequence[Node]) -> Iterator[None]:
        """The variables that stand before a command."""
        before = self._copy() if settings else {}
        names = {self._assign(each) for each in settings}
        new = names - self.scope.exported
        self.scope.exported |= new
        yield
        self.scope.exported -= new
        for name in names:
            self._put(name, before.get(name))

    def _built_in(self, name: str, words: Sequence[Word], source: Text) -> bool:
        """Whether it is one of the shell's own commands, which is then followed."""
        scope, values = self.scope, [word.value for word in words]
        if name in ("source", ".") and words:
            self._source(words[0].text)
        elif name == "eval":
            script = Text.joined((word.text for word in words), " ")
            if not (script.cause and len(script) == 1):
                _follow(script, scope, self.run)
        elif name == "cd" and words:
            scope.folder = posixpath.join(scope.folder, words[-1].text.spelled)[:1000]
        elif name == "set" and values[:1] == ["--"]:
            scope.variables["@"] = tuple(words[1:])
        elif name == "set":
            self.run.exports_all |= any(re.fullmatch(r"-\w*a\w*|allexport", v) for v in values)
            self.run.exports_all &= not any(re.fullmatch(r"\+\w*a\w*", v) for v in values)
        elif name == "shift" and (arguments := scope.variables.get("@")) is not None:
            count = int(values[0]) if values and re.fullmatch(r"\d{1,3}", values[0]) else 1
            self._put(
                "@", None if any(w.text.cause for w in arguments[:count]) else arguments[count:]
            )
        elif name in _READS_INTO and (name != "printf" or values[:1] == ["-v"]):
            for value in values[:2] if name == "printf" else values:
                if variable := re.match(r"[A-Za-z_]\w*(?=$|[-+*/]?=|\+\+|--)", value):
                    self.forget(variable[0], source)
        elif name in ("return", "break", "continue"):
            self.run.left_with.append((self._copy(), f"the {name} on {source.where}"))
        elif name == "exit":
            self.run.exited = True
        else:
            return False
        return True

    def _source(self, path: Text) -> None:
        scope, name = self.scope, file_name(path)
        if _SETS_NO_FLAGS.search(path.value) or name in scope.scripts:
            return
        if (script := scope.read(path)) is not None and len(script) > bool(script.cause):
            outer, scope.scripts = scope.scripts, (*scope.scripts, name)
            _follow(script, scope, self.run)
            scope.scripts = outer
        elif script is None or script.cause:
            scope.miss(path)
            for each in [each for each in scope.variables if each.isidentifier()]:
                scope.variables[each] = (Word(Text.unknown(f"{each}, which {name} may set")),)

    def _input(self, redirects: Sequence[Node]) -> Text | None:
        """The here-document among these, if there is one."""
        for redirect in redirects:
            parts = {each.type: each for each in redirect.children}
            if (body := parts.get("heredoc_body")) and (mark := parts.get("heredoc_start")):
                # The grammar leaves out the first line's indentation.
                start = self.script.value.rfind("\n", 0, body.start_byte) + 1
                is_literal = re.search(r"""['"\\]""", self.source(mark).value)
                rest = (
                    self.script[body.start_byte : body.end_byte]
                    if is_literal
                    else self.document(body)
                )
                text = self.script[start : body.start_byte] + rest
                return text.replaced(r"(?m)^\t+", "") if "<<-" in parts else text
        return None

    def _write_files(
        self, words: Sequence[Word], redirects: Sequence[Node], given: Text | None, source: Text
    ) -> None:
        values = [word.value for word in words]
        content = Text.unknown(f"the command on {source.where}")
        if given is not None and (values == ["cat"] or "tee" in values[:2]):
            content = given
        elif values[:1] == ["echo"] and values[1:2] != ["-e"]:
            content = Text.joined((word.text for word in words[1:]), " ") + Text.of("\n", "")
        targets = [(words[-1].text, "-a" in values)] if "tee" in values[:2] else []
        if (
            values[:1]
            and values[0] in _REWRITES
            and (values[0] not in ("sed", "yq") or "-i" in values)
        ):
            targets.append((words[-1].text, False))
        for redirect in redirects:
            target, signs = (
                redirect.child_by_field_name("destination"),
                {each.type for each in redirect.children},
            )
            if target and signs & {">", ">>"} and "file_descriptor" not in signs:
                targets.append((self.text(target), ">>" in signs))
            # As in: cat <<EOF | sudo tee FILE
            for piped in (each for each in redirect.children if each.type == "pipeline"):
                if tee := re.fullmatch(
                    r"\|\s*(?:sudo )?tee (\S+)(?: *> */dev/null)?", self.source(piped).value
                ):
                    targets.append((Text.of(tee[1], ""), False))
        for path, appends in targets:
            whole = (self.scope.read(path) or Text()) + content if appends else content
            self.scope.file.spend(len(whole))
            self.scope.write(path, whole)


def _is_statement(node: Node) -> bool:
    return node.is_named and node.type != "comment"
