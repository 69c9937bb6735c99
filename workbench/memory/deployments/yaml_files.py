"""The servers of a YAML file: those of a format that is known, or else any vLLM command in it."""

import re
from collections.abc import Iterator, Sequence

from yaml import Node, ScalarNode

from workbench.memory.deployments import charts, compose, containers, kubernetes, launches, nodes
from workbench.memory.deployments.nodes import at, fields, items, placed, text_at
from workbench.memory.deployments.placed import Text
from workbench.memory.deployments.scope import File, Scope
from workbench.memory.deployments.server import Server

# What stands under these keys speaks of a server, and does not start it.
_NO_LAUNCH = re.compile(
    r"name|description|help|notes?|comment|annotations|labels|healthcheck|lifecycle|initContainers"
    r"|\w*Probe|cmdStop|macros|env|envs|environment"
)
_ENVIRONMENTS = ("macros", "vars", "variables", "env", "envs", "environment")
_INNER_FILE = re.compile(r"\b(llm_configs|servingEngineSpec|modelArtifacts):")
# Objects that only serve others in the file.
_PARTS = re.compile(r"ConfigMap|\w*ServingRuntime|LLMInferenceServiceConfig")


def yaml_servers(file: File, text: str) -> list[Server]:
    roots = nodes.documents(text)
    maps = kubernetes.config_maps(file, roots)
    parts = [root for root in roots if _PARTS.fullmatch(text_at(root, "kind") or "")]
    for chosen in ([root for root in roots if root not in parts], parts):
        if found := [each for root in chosen for each in _servers(file, root, roots, maps)]:
            return found
    return [server for root in roots if (server := charts.config_server(file, root))]


def _servers(file: File, root: Node, roots: Sequence[Node], maps: kubernetes.Maps) -> list[Server]:
    charts.check_no_other_files(root)
    return (
        charts.chart_servers(file, root, roots, maps)
        or [*kubernetes.pod_servers(file, root, maps), *compose.compose_servers(file, root)]
        or list(_searched(root, Scope(file), None))
    )


def _searched(node: Node, scope: Scope, name: str | None) -> Iterator[Server]:
    """`name` is that of the nearest thing around the node that has one."""
    file, own = scope.file, fields(node)
    if isinstance(node, ScalarNode):
        if node.style == "|" and _INNER_FILE.search(node.value):
            yield from yaml_servers(file, _alone(file, node))
        elif launches.NAMES_VLLM.search(node.value) and re.search(r"\s", node.value):
            yield from _script([node], scope, name)
        return
    if (lines := items(node)) and all(isinstance(each, ScalarNode) for each in lines):
        if any(
            re.match(r"\S+\s", each.value) and launches.NAMES_VLLM.search(each.value)
            for each in lines
        ) and lines[0].value not in ("sh", "bash"):
            yield from _script(lines, scope, name)
        else:
            words = containers.words_of(node, scope, _as_it_is)
            yield from containers.named(launches.in_command(words, scope.child()), name)
        return
    if own:
        scope, name = (
            scope.child(),
            text_at(node, "name") or text_at(node, "metadata", "name") or name,
        )
        for key in _ENVIRONMENTS:
            containers.export_all(own.get(key), scope, _as_it_is)
        scope.image = _image(node) or scope.image
        if found := _container(node, scope):
            yield from containers.named(found, name)
            return
    for item in items(node):
        yield from _searched(item, scope, name)
    for key, value in own.items():
        if key == "cmd" and isinstance(value, ScalarNode):
            # llama-swap's lines need no backslashes, and may be comments.
            text = (
                placed(file.text, value).replaced(r"(?m)^[ \t]*#.*", "")
                if value.style == "|"
                else containers.command_text(value, scope)
            )
            if launches.NAMES_VLLM.search(text.value):
                line = text.replaced(r"(?<!\\)\n", " ")
                yield from containers.named(launches.in_script(line, scope.child()), name)
        elif not _NO_LAUNCH.fullmatch(key):
            is_entry = fields(value) and key not in ("spec", "template") and at(value, "cmd")
            yield from _searched(value, scope, key if is_entry else name)


def _script(lines: Sequence[Node], scope: Scope, name: str | None) -> list[Server]:
    scope = scope.child()
    script = Text.joined((containers.command_text(each, scope) for each in lines), "\n")
    return containers.named(launches.in_script(script, scope), name)


def _container(node: Node, scope: Scope) -> list[Server]:
    """A mapping with an image's arguments, as Helm charts and Ansible have."""
    entrypoint, command = (
        at(node, "entrypoint") or at(node, "command"),
        at(node, "args") or at(node, "extraArgs"),
    )
    if command is None:
        entrypoint, command = at(node, "entrypoint"), at(node, "command")
    is_script = isinstance(command, ScalarNode) and launches.NAMES_VLLM.search(command.value)
    if command is None or is_script or not (items(command) or "vllm" in (scope.image or "")):
        return []
    return containers.servers(entrypoint, command, scope.child(), kubernetes.filler(scope))


def _image(node: Node) -> str | None:
    if repository := text_at(node, "image", "repository"):
        return f"{repository}:{text_at(node, 'image', 'tag') or 'latest'}"
    return text_at(node, "image")


def _alone(file: File, block: Node) -> str:
    """The file with spaces for all but this block's lines, so that they keep their places."""
    text = file.text.value
    file.spend(len(text))
    start = text.index("\n", block.start_mark.index)
    return re.sub(r"[^\n]", " ", text[:start]) + text[start : block.end_mark.index]


def _as_it_is(text: Text) -> Text:
    return text
