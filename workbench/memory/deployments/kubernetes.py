"""vLLM's containers in Kubernetes manifests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from yaml import Node

from workbench.memory.deployments import containers
from workbench.memory.deployments.nodes import at, descend, fields, items, placed, text_at
from workbench.memory.deployments.placed import Text
from workbench.memory.deployments.scope import STEP, File, Scope
from workbench.memory.deployments.server import Server, count

_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "amd.com/gpu.product")

# The data of each ConfigMap in the file, by its name.
Maps = dict[str | None, dict[str, Text]]


def config_maps(file: File, roots: Sequence[Node]) -> Maps:
    listed = [each for root in roots for each in (root, *items(at(root, "items")))]
    return {
        text_at(node, "metadata", "name"): {
            key: placed(file.text, value) for key, value in fields(at(node, "data")).items()
        }
        for node in listed
        if text_at(node, "kind") == "ConfigMap"
    }


def pod_servers(file: File, root: Node, maps: Maps) -> Iterator[Server]:
    """Of any kind of object that holds a list of containers."""
    for path in descend(root):
        for container in items(at(path[-1], "containers")):
            scope = scope_of(file, [container], maps, path[-1])
            owners = (text_at(node, "metadata", "name") for node in path)
            name = next(filter(None, owners), None) or text_at(container, "name")
            replicas = (count(text_at(node, "replicas")) for node in path[::-1])
            # A LeaderWorkerSet spreads one server over several pods.
            pods = count(text_at(root, "spec", "leaderWorkerTemplate", "size")) or 1
            for server in containers.named(container_servers(container, scope), name):
                server = with_gpus(server, container, path[-1], pods)
                yield replace(server, replicas=next(filter(None, replicas), None))


def container_servers(container: Node, scope: Scope) -> list[Server]:
    return containers.servers(at(container, "command"), at(container, "args"), scope, filler(scope))


def filler(scope: Scope) -> containers.Fill:
    """Kubernetes puts in `$(NAME)` where it knows the name, and leaves the rest for a shell."""

    def fill(text: Text) -> Text:
        def value_of(found: re.Match[str]) -> Text:
            reference = text[found.start() : found.end()]
            value = scope.text(found[1]) if found[1] else reference[1:]
            scope.file.spend(len(value or ""))
            return reference if value is None else value.standing_at(reference)

        return text.replaced(r"\$\$|\$\((\w+)\)", value_of)

    return fill


def scope_of(
    file: File, layers: Sequence[Node | None], maps: Maps, pod: Node | None = None
) -> Scope:
    """A container's image, variables and files. A later layer overrides an earlier one."""
    images = [placed(file.text, layer, "image") for layer in layers]
    scope = Scope(file).container(next(filter(None, images[::-1]), Text()))
    mounted = [text_at(each, "configMap", "name") for each in items(at(pod, "volumes"))]
    for name in [*maps, *mounted]:
        for key, content in maps.get(name, {}).items():
            file.spend(STEP)
            scope.write(Text.of(key, ""), content)
    for layer in layers:
        for source in items(at(layer, "envFrom")):
            name = text_at(source, "configMapRef", "name")
            if name is None or name not in maps:
                scope.unread += (f"the envFrom on line {source.start_mark.line + 1}",)
            for key, value in maps.get(name, {}).items() if name else ():
                file.spend(STEP)
                scope.export((text_at(source, "prefix") or "") + key, value)
        for entry in items(at(layer, "env")):
            name, reference = (
                text_at(entry, "name") or "",
                at(entry, "valueFrom", "configMapKeyRef"),
            )
            mapped = maps.get(text_at(reference, "name") or "", {}).get(
                text_at(reference, "key") or ""
            )
            own = (
                Text.unknown(name) if at(entry, "valueFrom") else placed(file.text, entry, "value")
            )
            file.spend(len(own) + STEP)
            scope.export(name, filler(scope)(own) if mapped is None else mapped)
    return scope


def with_gpus(server: Server, container: Node | None, pod: Node | None, pods: int = 1) -> Server:
    file = server.scope.file
    asked = [
        placed(file.text, node)
        for kind in ("limits", "requests")
        for key, node in fields(at(container, "resources", kind)).items()
        if key.endswith("/gpu")
    ]
    each_pod = count(asked[0].value) if asked else None
    return replace(
        server,
        gpu=selected_gpu(file, pod),
        gpu_count=each_pod and each_pod * pods,
        gpu_texts=asked if pods == 1 else (),
    )


def selected_gpu(file: File, pod: Node | None) -> str | None:
    """The one card that a node selector or an affinity asks for."""
    for *_, node in descend(pod) if pod else ():
        file.spend(STEP)
        values = items(at(node, "values"))
        if text_at(node, "key") in _GPU_LABELS and text_at(node, "operator") == "In":
            return text_at(values[0]) if len(values) == 1 else None
        if named := next(filter(None, (text_at(node, label) for label in _GPU_LABELS)), None):
            return named
    return None
