"""YAML as nodes, which keep each value's text and its place in the file."""

import json
import re
from collections.abc import Iterator

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from workbench.core.errors import InputError
from workbench.core.flags import option
from workbench.memory.deployments.placed import UNKNOWN, Text, Word
from workbench.memory.deployments.scope import MAX_WORK
from workbench.memory.deployments.server import Edit
from workbench.memory.logs.serve_command import as_words

MAX_NODES = 100_000


def documents(text: str) -> list[Node]:
    found = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node]
    # An alias repeats a node without taking room, and may even contain itself.
    waiting, seen, characters = list(found), 0, 0
    while waiting:
        node, seen = waiting.pop(), seen + 1
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        elif isinstance(node, MappingNode):
            waiting += [each for pair in node.value for each in pair]
        else:
            waiting += items(node)
        if seen + len(waiting) > MAX_NODES or characters > MAX_WORK:
            raise InputError(
                f"with its aliases it passes the limit of {MAX_NODES:,} values, or of "
                f"{MAX_WORK:,} characters"
            )
    return found


def fields(node: Node | None) -> dict[str, Node]:
    """A mapping's values by key, with those that `<<` brings in."""
    if not isinstance(node, MappingNode):
        return {}
    own = {str(key.value): value for key, value in node.value}
    merged = own.pop("<<", None)
    for other in items(merged) or [merged]:
        own = fields(other) | own
    return own


def at(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        node = fields(node).get(key)
    return node


def items(node: Node | None) -> list[Node]:
    return list(node.value) if isinstance(node, SequenceNode) else []


def text_at(node: Node | None, *keys: str) -> str | None:
    found = at(node, *keys)
    is_text = isinstance(found, ScalarNode) and not found.tag.endswith(":null")
    return str(found.value) if found and is_text else None


def placed(file: Text, node: Node | None, *keys: str) -> Text:
    """A scalar's text. Empty if there is none."""
    if not ((node := at(node, *keys)) and (value := text_at(node))):
        return Text()
    raw = file[node.start_mark.index : node.end_mark.index]
    heading = re.match(r"""(?:[&!]\S*\s+)*(?:[|>].*|['"])?""", raw.value)
    raw = raw[heading.end() if heading else 0 :]
    if getattr(node, "style", None) == '"':
        raw = raw.replaced(r"\\(?:u\w{4}|x\w\w|[^\"\\/])", " ")
        # An escape and its character are edited as one.
        raw = raw.replaced(r"\\.", lambda found: _unescaped(raw[found.start() : found.end()]))
    return raw.read_as(value)


def _unescaped(escape: Text) -> Text:
    return escape[1:].standing_at(escape)


def span_of(file: Text, node: Node) -> tuple[int, int] | None:
    return file[node.start_mark.index : end_of(node)].stripped().span


def setting(file: Text, name: str, node: Node) -> list[Word]:
    """A key's value as the arguments that it stands for."""
    source = file[node.start_mark.index : end_of(node)]
    origin = source.places[0].origin if source else ""
    if UNKNOWN in source.value:
        words = [Text.of(f"{option(name)}=", "") + Text.unknown(source.cause or "")]
    else:
        words = [Text.of(each, origin) for each in as_words({name: value_of(node)})]
    # A value with an anchor may be in use elsewhere too.
    is_plain = isinstance(node, ScalarNode) and len(words) == 2 and source.value[0] not in "&|>"
    last = [Word(text, span_of(file, node) if is_plain else None, "setting") for text in words[-1:]]
    return [*map(Word, words[:-1]), *last]


def settings(file: Text, mapping: Node | None) -> dict[str, list[Word]]:
    named = {key.replace("-", "_"): node for key, node in fields(mapping).items()}
    return {name: setting(file, name, node) for name, node in named.items()}


def settings_in(content: Text, name: str) -> dict[str, list[Word]]:
    """Those of a `--config` file."""
    try:
        roots = documents(content.value)
    except yaml.MarkedYAMLError as problem:
        line = problem.problem_mark.line + 1 if problem.problem_mark else 1
        raise InputError(f"{name} is not YAML, on its line {line}") from None
    if roots and not fields(roots[0]):
        raise InputError(f"{name} holds no settings")
    return settings(content, roots[0] if roots else None)


def value_of(node: Node) -> object:
    # In a list, since an empty value is no document by itself.
    return yaml.safe_load(yaml.serialize(SequenceNode("tag:yaml.org,2002:seq", [node])))[0]


def descend(node: Node, above: tuple[Node, ...] = ()) -> Iterator[tuple[Node, ...]]:
    """The path to every node."""
    yield (path := (*above, node))
    for child in [*fields(node).values(), *items(node)]:
        yield from descend(child, path)


def end_of(node: Node) -> int:
    """Where its last character is. A block's own end lies past the comments that follow it."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", True) or not node.value:
        return int(node.end_mark.index)
    last = node.value[-1]
    return end_of(last[1] if isinstance(node, MappingNode) else last)


def line_end(text: str, index: int) -> int:
    index = len(text[:index].rstrip())
    return end if (end := text.find("\n", index)) >= 0 else len(text)


def written(value: object) -> str:
    """On one line, and quoted only where YAML would read it as something else."""
    if isinstance(value, str) and value.replace("_", "").isalnum():
        return value if yaml.safe_load(value) == value else json.dumps(value)
    return json.dumps(value)


def set_field(text: str, mapping: Node, key: str, value: object) -> Edit:
    """Give a key of the mapping a value. None removes it."""
    for name, old in mapping.value:
        if name.value != key:
            continue
        end = len(text[: end_of(old)].rstrip())
        if value is None:
            if getattr(mapping, "flow_style", False):
                gap = re.compile(r"\s*,\s*|").match(text, end)
                return Edit(name.start_mark.index, gap.end() if gap else end, "")
            start = max(text.rfind("\n", 0, name.start_mark.index), 0)
            return Edit(start, line_end(text, end), "")
        return Edit(name.end_mark.index, end, f": {written(value)}")
    if value is None:
        return Edit(0, 0, "")
    if getattr(mapping, "flow_style", False):
        start = mapping.start_mark.index + 1
        quoted = json.dumps(key)
        return Edit(start, start, f"{quoted}: {json.dumps(value)}" + ", " * bool(mapping.value))
    end = line_end(text, end_of(mapping))
    indent = " " * mapping.value[0][0].start_mark.column
    return Edit(end, end, f"\n{indent}{key}: {written(value)}")
