"""vLLM's containers in Docker Compose files and Kubernetes manifests."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import yaml
from yaml import Node, ScalarNode

from workbench.memory.deployments import arguments
from workbench.memory.deployments.nodes import at, descend, fields, items, set_field, text_at
from workbench.memory.deployments.server import Change, Edit, Server, count
from workbench.memory.deployments.variables import expand, expand_kubernetes
from workbench.memory.logs.serve_command import as_words

_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "amd.com/gpu.product")
_ALL_ARGUMENTS = re.compile(r'"\$\{?@\}?"|\$\{?[@*]\}?')
_SHELL = re.compile(r"(.*/)?(ba|da|z|a)?sh")


def compose_servers(text: str, root: Node, variables: Mapping[str, str]) -> Iterator[Server]:
    def filled(value: str | None) -> str:
        return expand(value or "", variables)

    services = fields(at(root, "services"))
    for name, node in services.items():
        extended = text_at(node, "extends", "service") or text_at(node, "extends") or ""
        service = fields(services.get(extended)) | fields(node)
        listed = (
            filled(text_at(item)).partition("=") for item in items(service.get("environment"))
        )
        environment = {key: value for key, given, value in listed if given}
        environment |= {
            k: filled(text_at(v)) for k, v in fields(service.get("environment")).items()
        }
        image = filled(text_at(service.get("image")))
        parts = service.get("entrypoint"), service.get("command")
        if server := _server(text, name, image, *parts, filled, environment):
            deploy = service.get("deploy")
            devices = items(at(deploy, "resources", "reservations", "devices"))
            device = devices[0] if devices else None
            yield replace(
                server,
                replicas=count(filled(text_at(deploy, "replicas"))),
                gpu_count=count(filled(text_at(device, "count")))
                or len(items(at(device, "device_ids")))
                or None,
            )


def kubernetes_servers(text: str, roots: list[Node]) -> Iterator[Server]:
    """Any kind of object that holds a list of containers."""
    paths = [path for root in roots for path in descend(root)]
    maps = {
        text_at(node, "metadata", "name"): {
            key: text_at(value) or "" for key, value in fields(at(node, "data")).items()
        }
        for *_, node in paths
        if text_at(node, "kind") == "ConfigMap"
    }
    services = [root for root in roots if at(root, "spec", "predictor", "model")]
    for root in services:
        yield _inference_service(text, root, roots)
    for path in paths:
        # A runtime is only the template of the services that name it.
        if services and (text_at(path[0], "kind") or "").endswith("ServingRuntime"):
            continue
        for container in items(at(path[-1], "containers")):
            if server := _in_pod(text, path, container, maps):
                yield server


def _inference_service(text: str, root: Node, roots: list[Node]) -> Server:
    """KServe adds a service's arguments to its runtime's, and mounts the model for it."""
    predictor = at(root, "spec", "predictor")
    model = at(predictor, "model")
    assert predictor and model
    name = text_at(model, "runtime")
    runtimes = (each for each in roots if name and text_at(each, "metadata", "name") == name)
    runtime = next((c for each in runtimes for c in items(at(each, "spec", "containers"))), None)
    environment = (environment_of(runtime) if runtime else {}) | environment_of(model)
    listed = [*items(at(runtime, "args")), *items(own := at(model, "args"))]
    words = [expand_kubernetes(text_at(item) or "", environment) for item in listed]
    if source := text_at(model, "storageUri"):
        words += ["--model", source.removeprefix("hf://").rstrip("/")]

    def new_list(changes: Sequence[Change]) -> list[Edit]:
        return [set_field(text, model, "args", [w for each in changes for w in each.words] or None)]

    return Server(
        text_at(root, "metadata", "name") or "vllm",
        with_backend(shlex.join(["vllm", "serve", *words]), environment),
        arguments.in_list(text, own) if own and items(own) else new_list,
        text_at(model, "image") or text_at(runtime, "image"),
        count(text_at(predictor, "minReplicas")),
        selected_gpu(predictor),
        _reserved_gpus(model),
        unread=(f"the runtime {name}",) if name and not runtime else (),
    )


def _reserved_gpus(container: Node) -> int | None:
    resources = at(container, "resources")
    asked = fields(at(resources, "requests")) | fields(at(resources, "limits"))
    return next((count(text_at(v)) for k, v in asked.items() if k.endswith("/gpu")), None)


def _in_pod(
    text: str, path: tuple[Node, ...], container: Node, maps: Mapping[str | None, dict[str, str]]
) -> Server | None:
    environment = environment_of(container, maps)
    owners = (text_at(node, "metadata", "name") for node in path)
    server = _server(
        text,
        next(filter(None, owners), None) or text_at(container, "name") or "vllm",
        text_at(container, "image") or "",
        at(container, "command"),
        at(container, "args"),
        lambda value: expand_kubernetes(value or "", environment),
        environment,
    )
    if not server:
        return None
    # A LeaderWorkerSet spreads one server over several pods.
    pods = count(text_at(path[0], "spec", "leaderWorkerTemplate", "size")) or 1
    files = {name: content for data in maps.values() for name, content in data.items()}
    return replace(
        server,
        line=_with_config(server.line, files),
        replicas=next(filter(None, (count(text_at(n, "replicas")) for n in path[::-1])), None),
        gpu=selected_gpu(path[-1]),
        gpu_count=(_reserved_gpus(container) or 0) * pods or None,
    )


def environment_of(
    container: Node, maps: Mapping[str | None, dict[str, str]] | None = None
) -> dict[str, str]:
    maps = maps or {}
    environment: dict[str, str] = {}
    for source in items(at(container, "envFrom")):
        environment |= maps.get(text_at(source, "configMapRef", "name"), {})
    for entry in items(at(container, "env")):
        reference = at(entry, "valueFrom", "configMapKeyRef")
        mapped = maps.get(text_at(reference, "name"), {}).get(text_at(reference, "key") or "")
        if (value := text_at(entry, "value") or mapped) is not None:
            environment[text_at(entry, "name") or ""] = expand_kubernetes(value, environment)
    return environment


def selected_gpu(pod: Node) -> str | None:
    """The one card that a node selector or an affinity asks for."""
    for *_, node in descend(pod):
        values = items(at(node, "values"))
        if text_at(node, "key") in _GPU_LABELS and text_at(node, "operator") == "In":
            return text_at(values[0]) if len(values) == 1 else None
        if named := next(filter(None, (text_at(node, label) for label in _GPU_LABELS)), None):
            return named
    return None


def with_backend(line: str, environment: Mapping[str, str]) -> str:
    """Before 0.13, the attention backend is chosen in the environment."""
    backend = environment.get("VLLM_ATTENTION_BACKEND")
    return f"VLLM_ATTENTION_BACKEND={shlex.quote(backend)}\n{line}" if backend else line


def _with_config(line: str, files: Mapping[str, str]) -> str:
    """A `--config` file from a ConfigMap goes first, so that the other arguments override it."""
    named = re.search(r"--config[= ](\S*/)?(\S+)", line)
    if not named or not isinstance(settings := yaml.safe_load(files.get(named[2], "")), dict):
        return line
    words = shlex.join(as_words({str(key): value for key, value in settings.items()}))
    rest = line[: named.start()] + line[named.end() :]
    marker = arguments.STARTS_VLLM.search(rest)
    first_option = re.compile(r"\s--?[A-Za-z]|$").search(rest, marker.end() if marker else 0)
    place = first_option.start() if first_option else len(rest)
    return f"{rest[:place]} {words} {rest[place:]}"


def _server(
    text: str,
    name: str,
    image: str,
    entrypoint: Node | None,
    command: Node | None,
    filled: Callable[[str | None], str],
    environment: Mapping[str, str],
) -> Server | None:
    """None for a container that starts something else."""

    def words_of(part: Node | None) -> list[tuple[str, Node]]:
        if isinstance(part, ScalarNode):
            joined = filled(text_at(part)).replace("\\\n", " ")
            return [(word, part) for word in shlex.split(joined)]
        return [(filled(text_at(item)), item) for item in items(part)]

    leading, placed = words_of(entrypoint), words_of(entrypoint) + words_of(command)
    words, holder = [word for word, _ in placed], command or entrypoint
    line = shlex.join(words)
    script = next((n + 1 for n, word in enumerate(words) if re.fullmatch(r"-[a-z]*c", word)), 0)
    if 0 < script < len(words) and any(map(_SHELL.fullmatch, words[: script - 1])):
        # The word after a script is its own name, and not an argument.
        passed = shlex.join(words[script + 2 :])
        if not (passed and _ALL_ARGUMENTS.search(words[script])):
            holder = placed[script][1]
        known = dict(environment) | dict(re.findall(r"(?m)^\s*(?:export )?(\w+)=()", words[script]))
        line = re.sub(
            r"\$\{?(\w+)(?::?-[^{}]*)?\}?",
            lambda found: expand(found[0], known) if known.get(found[1]) else found[0],
            words[script],
        )
        line = _ALL_ARGUMENTS.sub(lambda _: passed, line)
    elif not arguments.STARTS_VLLM.search(line):
        own = words[len(leading) :]
        wrapped = bool(leading) and leading[-1][0].endswith(".sh")
        is_vllm = "vllm" in image and not re.search(r"router|proxy|exporter|operator", image)
        has_flags = any(re.match(r"--(tensor.parallel|max.model.len|gpu.memory)", w) for w in own)
        if (is_vllm or has_flags) and (wrapped or not leading) and _are_arguments(own):
            line = shlex.join(["vllm", "serve", *own[own[0] == "serve" :]])
    if holder is None or not arguments.STARTS_VLLM.search(line):
        return None
    edit = arguments.in_scalar if isinstance(holder, ScalarNode) else arguments.in_list
    return Server(name, with_backend(line, environment), edit(text, holder), image or None)


def _are_arguments(words: list[str]) -> bool:
    """Options, or a model and then options; not another program such as `sleep infinity`."""
    words = words[words[:1] == ["serve"] :]
    return bool(words) and (len(words) == 1 or any(map(arguments.IS_OPTION.match, words[:2])))
