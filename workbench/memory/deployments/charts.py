"""Files that give vLLM's settings without a command: Helm values, KServe, Ray Serve, `--config`.

The charts' templates are not rendered. With a `vllmConfig` that lacks `enablePrefixCaching`,
production-stack turns caching off, so an edit that adds the block keeps it on.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from yaml import MappingNode, Node

from workbench.core.errors import InputError
from workbench.core.flags import FLAGS
from workbench.memory.deployments import arguments, containers, kubernetes, launches, nodes
from workbench.memory.deployments.kubernetes import Maps
from workbench.memory.deployments.nodes import (
    at,
    descend,
    fields,
    items,
    placed,
    set_field,
    text_at,
)
from workbench.memory.deployments.placed import Text, Word
from workbench.memory.deployments.scope import File, Scope
from workbench.memory.deployments.server import Change, Edit, Editor, Server, count

# The keys of `vllmConfig` that production-stack turns into flags. Others go in `extraArgs`.
_STACK_KEYS = {
    re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): key
    for key in (
        *("enableChunkedPrefill", "enablePrefixCaching", "maxModelLen", "dtype", "maxNumSeqs"),
        *("tensorParallelSize", "pipelineParallelSize", "gpuMemoryUtilization", "maxLoras"),
    )
}
_PARALLELISM = {
    "tensor_parallel_size": "tensor",
    "pipeline_parallel_size": "pipeline",
    "data_parallel_size": "data",
    "enable_expert_parallel": "expert",
}
_MORE_ARGUMENTS = "VLLM_ADDITIONAL_ARGS"


def chart_servers(file: File, root: Node, roots: Sequence[Node], maps: Maps) -> list[Server]:
    if at(root, "spec", "predictor", "model"):
        return [_inference_service(file, root, roots, maps)]
    if text_at(root, "kind") == "LLMInferenceService":
        return list(_llm_inference_service(file, root, maps))
    if at(root, "modelArtifacts"):
        return list(_llm_d(file, root, maps))
    stack = [_stack(file, spec) for spec in items(at(root, "servingEngineSpec", "modelSpec"))]
    return stack or [_ray(file, n) for *_, n in descend(root) if at(n, "model_loading_config")]


def config_server(file: File, root: Node) -> Server | None:
    settings = nodes.settings(file.text, root)
    if not (settings.keys() & FLAGS.keys() or text_at(root, "model")):
        return None
    words = list(chain(*settings.values()))
    return Server("vllm", _line(root), words, Scope(file), _in_mapping(file, root))


def _line(node: Node) -> str:
    return f"line {node.start_mark.line + 1}"


def _model(source: Text) -> list[Word]:
    name = source.replaced(r"^hf://|/$", "")
    return [Word(Text.of("--model", "")), Word(name)] if name else []


def _server(
    name: str | None, node: Node, words: Sequence[Word], scope: Scope, editor: Editor
) -> Server:
    words, missing = launches.with_config(words, scope)
    return Server(name or "vllm", _line(node), words, scope, editor, missing_config=missing)


def _in_mapping(file: File, mapping: Node) -> Editor:
    keys = {key.replace("-", "_"): key for key in fields(mapping)}
    dash = "_" if any("_" in key for key in keys.values()) else "-"
    return lambda changes: [
        [
            set_field(
                file.text.value, mapping, keys.get(c.name, c.name.replace("_", dash)), c.value
            )
            for c in changes
        ]
    ]


def _keys_and_list(
    file: File,
    keyed: Node | None,
    keys: Mapping[str, str],
    owner: Node | None,
    list_key: str,
    listed: Sequence[Word],
) -> Editor:
    """Flags that have `keys` go in the mapping `keyed`, and the rest in the `owner`'s list."""
    text = file.text.value

    def attempts(changes: Sequence[Change]) -> Iterator[list[Edit]]:
        # A flag in the list overrides its key, so that is tried second.
        for own in (keys if isinstance(keyed, MappingNode) else {}, {}):
            first = [
                set_field(text, keyed, own[c.name], c.value)
                for c in changes
                if c.name in own and keyed
            ]
            rest = [change for change in changes if change.name not in own]
            if not rest:
                yield first
            elif listed:
                yield from (first + each for each in arguments.in_words(text, listed)(rest))
            elif isinstance(owner, MappingNode):
                words = [word for change in rest for word in change.words]
                yield [*first, set_field(text, owner, list_key, words or None)]

    return attempts


def _listed(node: Node | None, scope: Scope) -> list[Word]:
    return launches.one_each(containers.words_of(node, scope, kubernetes.filler(scope)), scope)


def _stack(file: File, spec: Node) -> Server:
    """One model of production-stack's Helm values."""
    block = at(spec, "vllmConfig")
    config, scope = fields(block), kubernetes.scope_of(file, [spec], {})
    repository = text_at(spec, "repository") or "vllm/vllm-openai"
    scope.image = f"{repository}:{text_at(spec, 'tag') or 'latest'}"
    words = _model(placed(file.text, spec, "modelURL"))
    for name, key in _STACK_KEYS.items():
        words += nodes.setting(file.text, name, config[key]) if key in config else []
    # With any `vllmConfig`, the chart turns prefix caching off unless it is asked for.
    if block and config and text_at(block, "enablePrefixCaching") is None:
        words.append(Word(Text.of("--no-enable-prefix-caching", "the chart's default")))
    if text_at(spec, "enableLoRA") == "true":
        words.append(Word(Text.of("--enable-lora", "")))
    extra = _listed(config.get("extraArgs"), scope)

    def attempts(changes: Sequence[Change]) -> Iterator[list[Edit]]:
        by_name = {change.name: change for change in changes}
        caching = by_name.get("enable_prefix_caching")
        if caching.value is None if caching else not config:
            by_name["enable_prefix_caching"] = Change(
                "enable_prefix_caching", True, ["--enable-prefix-caching"]
            )
        if config:
            editor = _keys_and_list(file, block, _STACK_KEYS, block, "extraArgs", extra)
            yield from editor(list(by_name.values()))
            return
        new = {_STACK_KEYS[n]: c.value for n, c in by_name.items() if n in _STACK_KEYS and c.words}
        more = [word for n, c in by_name.items() if n not in _STACK_KEYS for word in c.words]
        yield [
            set_field(
                file.text.value, spec, "vllmConfig", new | ({"extraArgs": more} if more else {})
            )
        ]

    unread = sorted(config.keys() - {*_STACK_KEYS.values(), "extraArgs", "v0", "v1"})
    return replace(
        _server(text_at(spec, "name"), spec, words + extra, scope, attempts),
        replicas=count(text_at(spec, "replicaCount")),
        gpu=kubernetes.selected_gpu(file, spec),
        gpu_count=count(text_at(spec, "requestGPU")),
        gpu_texts=[placed(file.text, spec, "requestGPU")],
        unread=(
            *unread,
            *["lmcacheConfig"] * (text_at(spec, "lmcacheConfig", "enabled") == "true"),
        ),
    )


def _inference_service(file: File, root: Node, roots: Sequence[Node], maps: Maps) -> Server:
    """KServe adds a service's arguments to its runtime's, and mounts the model for it."""
    predictor = at(root, "spec", "predictor")
    model = at(predictor, "model")
    name = text_at(model, "runtime")
    file.spend(len(roots))
    runtimes = (each for each in roots if name and text_at(each, "metadata", "name") == name)
    runtime = next((c for each in runtimes for c in items(at(each, "spec", "containers"))), None)
    scope = kubernetes.scope_of(file, [runtime, model], maps, predictor)
    own = _listed(at(model, "args"), scope)
    words = (
        _listed(at(runtime, "args"), scope) + own + _model(placed(file.text, model, "storageUri"))
    )
    editor = _keys_and_list(file, None, {}, model, "args", own)
    server = _server(text_at(root, "metadata", "name"), model or root, words, scope, editor)
    return replace(
        kubernetes.with_gpus(server, model, predictor),
        replicas=count(text_at(predictor, "minReplicas")),
        unread=(f"the runtime {name}",) if name and not runtime else (),
    )


def _llm_inference_service(file: File, root: Node, maps: Maps) -> Iterator[Server]:
    spec, name = at(root, "spec") or root, text_at(root, "metadata", "name") or "vllm"
    model = _model(placed(file.text, spec, "model", "uri"))
    for part, title in ((spec, name), (at(spec, "prefill"), f"{name}-prefill")):
        if part is None:
            continue
        pod = at(part, "template")
        listed = items(at(pod, "containers"))
        main = next((each for each in listed if text_at(each, "name") == "main"), None)
        scope = kubernetes.scope_of(file, [main], maps, pod)
        for server in _role(title, part, model, main, scope, at(main, "command") is not None):
            bases = [text_at(each, "name") or "" for each in items(at(spec, "baseRefs"))]
            unread = (*server.unread, *(f"the base {each}" for each in bases))
            yield replace(kubernetes.with_gpus(server, main, pod), unread=unread)


def _llm_d(file: File, root: Node, maps: Maps) -> Iterator[Server]:
    """The values of llm-d's model service."""
    uri, name = (placed(file.text, root, "modelArtifacts", key) for key in ("uri", "name"))
    model = _model(uri if uri.value.startswith("hf://") else name or uri)
    for title in ("decode", "prefill"):
        part = at(root, title)
        if part is None or text_at(part, "create") == "false" or text_at(part, "replicas") == "0":
            continue
        for container in items(at(part, "containers")):
            scope = kubernetes.scope_of(file, [container], maps, part)
            for variable, key in (("TP_SIZE", "tensor"), ("DP_SIZE", "data")):
                size = placed(file.text, part, "parallelism", key) or Text.of(
                    "1", "the chart's default"
                )
                scope.export(variable, scope.text(variable) or size)
            is_own = text_at(container, "modelCommand") not in ("vllmServe", "imageDefault")
            for server in _role(title, part, model, container, scope, is_own):
                yield kubernetes.with_gpus(server, container, part)


def _role(
    name: str,
    part: Node,
    model: Sequence[Word],
    container: Node | None,
    scope: Scope,
    has_command: bool,
) -> list[Server]:
    """The servers that decode, or that prefill, in KServe's and llm-d's common layout."""
    file, replicas = scope.file, count(text_at(part, "replicas"))
    if container and has_command:
        found = containers.named(kubernetes.container_servers(container, scope), name)
        return [replace(_with_mounted(each, model), replicas=replicas) for each in found]
    sizes = at(part, "parallelism")
    keys = {flag: key for flag, key in _PARALLELISM.items() if at(sizes, key)}
    words = [
        w for flag, key in keys.items() for w in nodes.setting(file.text, flag, fields(sizes)[key])
    ]
    listed = launches.split(scope.text(_MORE_ARGUMENTS) or Text()) + _listed(
        at(container, "args"), scope
    )
    editor = _keys_and_list(file, sizes, keys, container, "args", listed)
    server = _server(name, container or part, [*model, *words, *listed], scope, editor)
    is_unread = sizes is not None and not isinstance(sizes, MappingNode)
    return [replace(server, replicas=replicas, unread=("parallelism",) * is_unread)]


def _with_mounted(server: Server, model: Sequence[Word]) -> Server:
    """KServe's own commands name the folder that it fills with the model."""
    is_mounted = any(word.value.endswith("/mnt/models") for word in server.words)
    return replace(server, words=[*server.words, *model]) if is_mounted else server


def _ray(file: File, config: Node) -> Server:
    """One `LLMConfig` of Ray Serve."""
    loading, engine = at(config, "model_loading_config"), at(config, "engine_kwargs")
    source = placed(file.text, loading, "model_source") or placed(
        file.text, loading, "model_source", "bucket_uri"
    )
    words = _model(source or placed(file.text, loading, "model_id"))
    words += chain(*nodes.settings(file.text, engine).values())
    scope = Scope(file)
    containers.export_all(at(config, "runtime_env", "env_vars"), scope, lambda text: text)

    def attempts(changes: Sequence[Change]) -> list[list[Edit]]:
        text = file.text.value
        if isinstance(engine, MappingNode):
            return [[set_field(text, engine, each.name, each.value) for each in changes]]
        return [[set_field(text, config, "engine_kwargs", {c.name: c.value for c in changes})]]

    scaling = at(config, "deployment_config")
    replicas = text_at(scaling, "num_replicas") or text_at(
        scaling, "autoscaling_config", "min_replicas"
    )
    server = _server(text_at(loading, "model_id"), config, words, scope, attempts)
    return replace(server, replicas=count(replicas), gpu=text_at(config, "accelerator_type"))


def check_no_other_files(root: Node) -> None:
    """Ray Serve may keep each model in a file of its own."""
    for *_, node in descend(root):
        if path := next(filter(None, map(text_at, items(at(node, "llm_configs")))), None):
            raise InputError(f"its model is described in {path[:200]}. Give that file instead")
