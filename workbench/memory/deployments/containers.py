"""A container's command, as Compose, Kubernetes and other YAML files write it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from yaml import Node, ScalarNode

from workbench.core import notes
from workbench.memory.deployments import launches, nodes
from workbench.memory.deployments.placed import Text, Word
from workbench.memory.deployments.scope import STEP, Scope
from workbench.memory.deployments.server import Server

# Puts in the values of the variables that the file's own format knows.
Fill = Callable[[Text], Text]


def servers(
    entrypoint: Node | None, command: Node | None, scope: Scope, fill: Fill
) -> list[Server]:
    parts = words_of(entrypoint, scope, fill), words_of(command, scope, fill)
    return launches.in_container(*parts, scope)


def words_of(part: Node | None, scope: Scope, fill: Fill) -> list[Word]:
    """Of a list, or of a line."""
    if isinstance(part, ScalarNode):
        return launches.split(fill(command_text(part, scope, is_split=True)))
    is_flow = getattr(part, "flow_style", False)
    return [
        Word(
            fill(command_text(item, scope)),
            nodes.span_of(scope.file.text, item),
            "flow" if is_flow else "item",
        )
        for item in nodes.items(part)
    ]


def command_text(node: Node, scope: Scope, is_split: bool = False) -> Text:
    """A scalar without what looks like comments, where neither YAML nor a shell takes them so."""
    text, style = nodes.placed(scope.file.text, node), getattr(node, "style", None)
    scope.file.spend(len(text) + STEP)
    if style != ">" and not (style == "|" and is_split and "sh -" not in text.value):
        return text
    file, kept, done = scope.file.text.value, [], 0
    for found in re.finditer(r"(?<!\S)#", text.value):
        place = text.places[found.start()]
        leads = not file[file.rfind("\n", 0, place.start) + 1 : place.start].strip()
        if found.start() < done or not (leads or file[place.end : place.end + 1] == " "):
            continue
        kept.append(text[done : found.start()])
        done = found.start()
        while done < len(text) and text.places[done].origin == place.origin:
            done += 1
        kept.append(Text.of("\n" if text.value[done - 1] == "\n" else " ", place.origin))
        scope.notes += (
            notes.warning(
                "deployment_no_comment",
                "The # on line {line} starts no comment, since YAML keeps all of a block's text. "
                "It would reach vLLM, or cut the command short, so delete it. The rest of that "
                "line was left out here.",
                line=place.origin,
            ),
        )
    return Text.joined([*kept, text[done:]])


def export_all(
    environment: Node | None, scope: Scope, fill: Fill, outside: Scope | None = None
) -> None:
    """Variables as a mapping, as a list of `NAME=value`, or as a list of names and values."""
    file = scope.file.text
    scope.file.spend(nodes.end_of(environment) - environment.start_mark.index if environment else 0)
    for name, value in nodes.fields(environment).items():
        if nodes.text_at(value) is None:
            scope.export_pair(Text.of(name, ""), outside)
        else:
            scope.export(name, fill(nodes.placed(file, value)))
    for item in nodes.items(environment):
        if (name := nodes.text_at(item, "name") or "") and nodes.at(item, "valueFrom"):
            scope.export(name, Text.unknown(name))
        elif name:
            scope.export(name, fill(nodes.placed(file, item, "value")))
        else:
            scope.export_pair(fill(nodes.placed(file, item)), outside)


def named(found: Sequence[Server], name: str | None) -> list[Server]:
    return [replace(each, name=name or each.name) for each in found]
