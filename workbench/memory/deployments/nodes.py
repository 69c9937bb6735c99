"""YAML as nodes, which keep each value's text and its place in the file."""

import json
from collections.abc import Iterator

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from workbench.core.errors import InputError
from workbench.memory.deployments.server import Edit

_MOST_NODES = 100_000


def documents(text: str) -> list[Node]:
    found = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node]
    # An alias repeats a node without taking room, and may even contain itself.
    waiting, seen = list(found), 0
    while waiting:
        if (seen := seen + 1) > _MOST_NODES:
            raise InputError(f"Its aliases expand to more than {_MOST_NODES:,} values.")
        if isinstance(node := waiting.pop(), MappingNode):
            waiting += [value for _, value in node.value]
        else:
            waiting += items(node)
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
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", True):
        return int(node.end_mark.index)
    last = node.value[-1]
    return end_of(last[1] if isinstance(node, MappingNode) else last)


def line_end(text: str, index: int) -> int:
    index = len(text[:index].rstrip())
    return index + len(text[index:].partition("\n")[0])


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
