"""vLLM's services in a Docker Compose file."""

import re
from collections.abc import Iterator
from dataclasses import replace

from yaml import Node

from workbench.memory.deployments import containers, launches
from workbench.memory.deployments.nodes import at, fields, items, placed, text_at
from workbench.memory.deployments.placed import Text, doubted
from workbench.memory.deployments.scope import File, Scope
from workbench.memory.deployments.server import Server, count

_NOT_BRACES = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*"
_REFERENCE = rf"\$(?:(\$)|\{{(\w+)(?:(:?)([-?+])({_NOT_BRACES}))?\}}|([A-Za-z_]\w*))"
_MOST_EXTENDED = 10


def compose_servers(file: File, root: Node) -> Iterator[Server]:
    services = fields(at(root, "services"))
    host = Scope(file)
    if services:
        host.export_file(Text.of(".env", ""), host, optional=True)
    for name, node in services.items():
        layers = [node]
        while len(layers) < _MOST_EXTENDED and not at(layers[0], "extends", "file"):
            base = text_at(layers[0], "extends", "service") or text_at(layers[0], "extends")
            if base not in services:
                break
            layers.insert(0, services[base or ""])
        yield from _service(name, layers, root, host)


def _service(name: str, layers: list[Node], root: Node, host: Scope) -> Iterator[Server]:
    """`layers` are the services that it extends, and then itself."""

    def fill(text: Text) -> Text:
        return _filled(text, host)

    def value(node: Node | None, *keys: str) -> Text:
        return fill(placed(host.file.text, node, *keys))

    service = {key: each for layer in layers for key, each in fields(layer).items()}
    scope = host.container(value(service.get("image")))
    for files in filter(None, (at(layer, "env_file") for layer in layers)):
        for each in items(files) or [files]:
            optional = text_at(each, "required") == "false"
            scope.export_file(value(each, "path") or value(each), host, optional)
    for layer in layers:
        containers.export_all(at(layer, "environment"), scope, fill, host)
        for volume in items(at(layer, "volumes")):
            pair = Text.joined([value(volume, "source"), value(volume, "target")], ":")
            launches.mount(value(volume) or pair, scope, host)
    for config in items(service.get("configs")):
        source = text_at(config, "source") or text_at(config) or ""
        target = value(config, "target") or Text.of(f"/{source}", "")
        if content := value(root, "configs", source, "content"):
            scope.write(target, content)
        elif path := value(root, "configs", source, "file"):
            launches.mount(Text.joined([path, target], ":"), scope, host)
    deploy = service.get("deploy")
    devices = items(at(deploy, "resources", "reservations", "devices")) or items(
        service.get("gpus")
    )
    device = devices[0] if devices else None
    elsewhere = text_at(layers[0], "extends", "file")
    for server in containers.servers(
        service.get("entrypoint"), service.get("command"), scope, fill
    ):
        yield replace(
            server,
            name=name,
            replicas=count(value(deploy, "replicas").value),
            gpu_count=count(value(device, "count").value)
            or len(items(at(device, "device_ids")))
            or None,
            gpu_texts=[value(device, "count")],
            unread=server.unread + ("what it extends from another file",) * bool(elsewhere),
        )


def _filled(text: Text, host: Scope) -> Text:
    """`$A`, `${A:-default}`, `${A:+if set}`, and `$$` for a dollar."""

    def value_of(found: re.Match[str]) -> Text:
        dollar, braced, colon, sign, _, bare = found.groups()
        reference, name = text[found.start() : found.end()], braced or bare
        value = reference[1:] if dollar else host.text(name)
        missing = value is None or (bool(colon) and not value)
        if sign == "+" and value is None:  # which the environment may still set
            value = doubted(_filled(text[found.start(5) : found.end(5)], host), name)
        elif sign == ("-" if missing else "+"):
            value = _filled(text[found.start(5) : found.end(5)], host)
        elif missing:
            value = Text() if sign == "+" else Text.unknown(name)
        host.file.spend(len(reference) + len(value or ""))
        return (value or Text()).standing_at(reference)

    return text.replaced(_REFERENCE, value_of)
