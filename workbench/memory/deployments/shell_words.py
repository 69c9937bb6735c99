"""A shell's words, with their variables, defaults and arithmetic worked out. Nothing is run."""

import fnmatch
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tree_sitter import Node

from workbench.memory.deployments.placed import Text, Word, doubted
from workbench.memory.deployments.scope import STEP, Scope

# A plain `$NAME` is not among these, since the grammar misplaces some.
_PARTS = (
    *("string", "raw_string", "ansi_c_string", "expansion", "arithmetic_expansion"),
    *("command_substitution", "process_substitution", "brace_expression"),
)
_LITERAL = re.compile(
    r"\\(?P<escaped>.)|\$(?P<name>[A-Za-z_]\w*|[\d@*#?$!])|[^\\$]+|.", re.S | re.A
)
_EXPANSION = re.compile(
    r"\$\{(?P<name>\w+|[@*])(?:\[(?P<index>[@*]|\d{1,4})\])?"
    r"(?P<sign>:?[-=+?]|##?|%%?|//?|,,|\^\^|(?=\}))"
)
_WHOLE_ARRAY = re.compile(r'"\$(?:@|\{@\}|\{(\w+)\[@\]\})"')
_OWN_FOLDER = re.compile(r"\$\((?!.*\.\.)(pwd|.*\bdirname .*(\$\{?0|BASH_SOURCE).*)\)")
_LONGEST_TRIMMED = 500
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
    "/": lambda left, right: int(left / right),
    "%": lambda left, right: left - int(left / right) * right,
    "**": lambda left, right: int(left ** min(right, 64)),
    "<<": lambda left, right: left << min(right, 64),
}


class _Piece(NamedTuple):
    text: Text
    splits: bool  # at its spaces, as it is not quoted


# None parts two items of an array.
_Pieces = list[_Piece | None]


class Expander:
    def __init__(self, script: Text, scope: Scope) -> None:
        self.script, self.scope = script, scope

    def source(self, node: Node) -> Text:
        return self.script[node.start_byte : node.end_byte].stripped()

    def substitute(self, node: Node) -> None:
        """Called for each `$(...)`, whose output is never known."""

    def words(self, nodes: Iterable[Node]) -> list[Word]:
        """The arguments that these nodes stand for."""
        groups: list[list[Node]] = []
        for node in nodes:
            gap = self.script.value[groups[-1][-1].end_byte : node.start_byte] if groups else " "
            if gap in ("", "\\\n"):
                groups[-1].append(node)
            elif node.type != "comment":
                groups.append([node])
        return [word for group in groups for word in self._fields(group)]

    def text(self, node: Node) -> Text:
        """As in an assignment, which splits nothing."""
        return _joined(self._pieces(node.start_byte, node.end_byte, [node], False))

    def document(self, body: Node) -> Text:
        """A here-document's text."""
        return _joined(self._pieces(body.start_byte, body.end_byte, body.children, True))

    def _fields(self, group: Sequence[Node]) -> list[Word]:
        start, end = group[0].start_byte, group[-1].end_byte
        source = self.script[start:end].stripped()
        array = _WHOLE_ARRAY.fullmatch(source.value)
        if array and (items := self.scope.variables.get(array[1] or "@")) is not None:
            self.scope.file.spend(sum(len(item.text) + STEP for item in items))
            return [replace(item, reference=source.span) for item in items]
        fields: list[list[Text]] = [[]]
        for piece in self._pieces(start, end, group, False):
            if piece is None:
                fields.append([])
            elif not piece.splits:
                fields[-1].append(piece.text)
            else:
                for found in re.finditer(r"(\s+)|\S+", piece.text.value):
                    if found[1]:
                        fields.append([])
                    else:
                        fields[-1].append(piece.text[found.start() : found.end()])
        texts = [Text.joined(parts) for parts in fields if parts]
        self.scope.file.spend(STEP * len(texts))
        if len(texts) == 1 and (outer := source.span):
            inner = texts[0].span or outer
            if outer[0] <= inner[0] and inner[1] <= outer[1]:
                return [Word(texts[0], outer)]
        return [Word(text, text.span, reference=source.span) for text in texts]

    def _pieces(self, start: int, end: int, nodes: Iterable[Node], quoted: bool) -> _Pieces:
        pieces: _Pieces = []
        for node in _parts(nodes):
            # The grammar counts the spaces before some parts as theirs.
            spaced = self.script.value[node.start_byte : node.end_byte]
            first = node.end_byte - len(spaced.lstrip())
            if start <= first < end:
                pieces += self._literal(self.script[start:first], quoted)
                pieces += self._part(node, first, quoted)
                start = node.end_byte
        return pieces + self._literal(self.script[start:end], quoted)

    def _literal(self, text: Text, quoted: bool) -> _Pieces:
        self.scope.file.spend(len(text))
        pieces: _Pieces = []
        for found in _LITERAL.finditer(text.value):
            source, escaped = text[found.start() : found.end()], found["escaped"]
            if name := found["name"]:
                pieces += self._variable(name, name if name in "@*" else "0", source, quoted)
            elif not escaped or (quoted and escaped not in '$`"\\\n'):
                pieces.append(_Piece(source, not quoted))
            elif escaped != "\n":
                pieces.append(_Piece(source[1:].standing_at(source), False))
        return pieces

    def _part(self, node: Node, start: int, quoted: bool) -> _Pieces:
        source = self.script[start : node.end_byte]
        self.scope.file.spend(len(source))
        value = None
        match node.type:
            case "string":
                inner = self._pieces(start + 1, node.end_byte - 1, node.children, True)
                return inner or [_Piece(Text(), False)] * ("@" not in source.value)
            case "raw_string":
                return [_Piece(source if quoted else source[1:-1], False)]
            case "ansi_c_string" if "\\" not in source.value:
                return [_Piece(source[2:-1], False)]
            case "expansion" if (pieces := self._expansion(node, source, quoted)) is not None:
                return pieces
            case "arithmetic_expansion" if node.named_child_count == 1 and not node.has_error:
                number = self.number(node.named_children[0])
                origin = source.places[0].origin
                value = (
                    Text.unknown(number)
                    if isinstance(number, str)
                    else Text.of(str(number), origin)
                )
            case "command_substitution" if _OWN_FOLDER.fullmatch(source.value[:300]):
                value = Text.of(".", source.places[0].origin)
            case "command_substitution":
                self.substitute(node)
                value = Text.unknown(f"the command on {source.where}")
        value = value or Text.unknown(f"the expression on {source.where}")
        return [_Piece(value.standing_at(source), not quoted)]

    def _variable(self, name: str, index: str, source: Text, quoted: bool) -> _Pieces:
        if (items := self._items(name)) is None:
            cause = name if name.isidentifier() else f"the script's argument ${name}"
            return [_Piece(Text.unknown(cause).standing_at(source), False)]
        pieces: _Pieces = []
        for item in items if index in "@*" else items[int(index) :][:1]:
            self.scope.file.spend(len(item.text) + STEP)
            gap = _Piece(Text.of(" ", ""), not quoted) if index == "*" else None
            text = item.text if index in "@*" else item.text.standing_at(source)
            pieces += [gap, _Piece(text, not quoted)]
        return pieces[1:]

    def _items(self, name: str) -> tuple[Word, ...] | None:
        arguments = self.scope.variables.get("@")
        if name.isdecimal() and len(name) < 4 and int(name) and arguments is not None:
            # An unknown word may stand for any number of them.
            unknown = [each for each in arguments[: int(name)] if "$@" in (each.text.cause or "")]
            return None if unknown else arguments[int(name) - 1 :][:1]
        return self.scope.variables.get("@" if name == "*" else name)

    def _expansion(self, node: Node, source: Text, quoted: bool) -> _Pieces | None:
        """None for a form that is not followed."""
        if not (found := _EXPANSION.match(source.value)):
            return None
        name, sign = found["name"], found["sign"]
        own = self._variable(
            name, found["index"] or (name if name in "@*" else "0"), source, quoted
        )
        value, is_set = _joined(own), self._items(name) is not None
        is_empty = not own or (sign[:1] == ":" and not value)
        if sign in ("", "?", ":?") or (sign[-1] in "-=" and is_set and not is_empty):
            return own
        if node.has_error:
            return None
        start = node.end_byte - len(source) + found.end()
        other = self._pieces(start, node.end_byte - 1, node.children, quoted)
        if sign[-1] == "+":
            if is_set and not (value.cause and len(value) == 1):
                return [] if is_empty else other
            return [_Piece(doubted(_joined(other), value.cause or name), not quoted)]
        if sign[-1] in "-=":
            if self.scope.unread and not is_set and name.isidentifier():
                cause = f"{name}, which {self.scope.unread[-1]} may set"
                other = [_Piece(Text.unknown(cause), False)]
            if sign[-1] == "=":
                self.scope.variables[name] = (Word(_joined(other)),)
            return [each and _Piece(each.text.standing_at(source), each.splits) for each in other]
        if value.cause:
            return [_Piece(Text.unknown(value.cause).standing_at(source), False)]
        pattern = _joined(other)
        if pattern.cause or len(own) > 1 or len(value) + len(pattern) > _LONGEST_TRIMMED:
            return None
        self.scope.file.spend(len(value) * STEP)
        if (changed := _changed(value.value, sign, pattern.value)) is None:
            return None
        origin = source.places[0].origin
        return [_Piece(Text.of(changed, origin).standing_at(source), not quoted)]

    def number(self, node: Node) -> int | str:
        """An arithmetic expression's value, or what it depends on."""
        self.scope.file.spend(STEP)
        source, parts = self.source(node), node.named_children
        unfollowed = f"the expression on {source.where}"
        sign = next((each.type for each in node.children if not each.is_named), "")
        if not node.type.endswith("_expression"):
            is_name = source.value.isidentifier()
            text = self.scope.text(source.value) if is_name else self.text(node)
            if text is None or text.cause:
                return source.value if text is None else str(text.cause)
            return (
                int(text.value) if re.fullmatch(r"-?([1-9]\d{0,17}|0)", text.value) else unfollowed
            )
        if sign in ("++", "--") or (sign.endswith("=") and sign not in _OPERATORS):
            self.forget(self.source(parts[0]).value, source)
            return unfollowed
        values = [self.number(part) for part in parts]
        match sign, values:
            case "(", [inner]:
                return inner
            case "-", [int(inner)]:
                return -inner
            case "?", [int(asked), yes, no]:
                return yes if asked else no
            case _, [int(left), int(right)] if sign in _OPERATORS:
                is_defined = right > 0 or sign not in ("/", "%", "**", "<<")
                if is_defined and abs(result := int(_OPERATORS[sign](left, right))) < 2**53:
                    return result
        return next((each for each in values if isinstance(each, str)), unfollowed)

    def forget(self, name: str, source: Text) -> None:
        """The variable is set here, to something that is not known."""
        self.scope.variables[name] = (Word(Text.unknown(f"{name} ({source.where})")),)


def _parts(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.type in _PARTS:
            yield node
        elif node.type in ("concatenation", "command_name", "translated_string"):
            yield from _parts(node.children)


def _joined(pieces: _Pieces) -> Text:
    return Text.joined(piece.text if piece else Text.of(" ", "") for piece in pieces)


def _changed(value: str, sign: str, pattern: str) -> str | None:
    """`${NAME##*/}` and its like."""
    if sign in (",,", "^^"):
        return value.lower() if sign == ",," else value.upper()
    if sign[0] == "/":
        old, _, new = pattern.partition("/")
        is_plain = old and not re.search(r"[*?\[#%]", old)
        return value.replace(old, new, 1 if sign == "/" else -1) if is_plain else None
    cuts = range(len(value) + 1)
    for cut in cuts if sign in ("#", "%%") else reversed(cuts):
        dropped, kept = (value[:cut], value[cut:]) if sign[0] == "#" else (value[cut:], value[:cut])
        if fnmatch.fnmatchcase(dropped, pattern):
            return kept
    return value
