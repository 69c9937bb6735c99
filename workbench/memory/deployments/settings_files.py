"""Files that name each setting: production-stack's Helm values, and vLLM's `--config`."""

import re
import shlex
from collections.abc import Iterator, Sequence

from yaml import Node, SequenceNode

from workbench.core.flags import FLAGS
from workbench.memory.deployments import arguments, containers
from workbench.memory.deployments.nodes import at, fields, items, set_field, text_at, value_of
from workbench.memory.deployments.server import Change, Edit, Editor, Server, count
from workbench.memory.logs.serve_command import as_words

# The keys of `vllmConfig` that the chart turns into flags. Any other flag goes in `extraArgs`.
_CHART_KEYS = {
    re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key): key
    for key in (
        *("enableChunkedPrefill", "enablePrefixCaching", "maxModelLen", "dtype", "maxNumSeqs"),
        *("tensorParallelSize", "pipelineParallelSize", "gpuMemoryUtilization", "maxLoras"),
    )
}


def helm_servers(text: str, root: Node) -> Iterator[Server]:
    for spec in items(at(root, "servingEngineSpec", "modelSpec")):
        config = fields(at(spec, "vllmConfig"))
        settings = {name: value_of(config[k]) for name, k in _CHART_KEYS.items() if k in config}
        if text_at(spec, "enableLoRA") == "true":
            settings["enable_lora"] = True
        extra = [text_at(item) or "" for item in items(config.get("extraArgs"))]
        model = filter(None, [text_at(spec, "modelURL")])
        line = shlex.join(["vllm", "serve", *model, *as_words(settings), *extra])
        repository = text_at(spec, "repository") or "vllm/vllm-openai"
        yield Server(
            text_at(spec, "name") or "vllm",
            containers.with_backend(line, containers.environment_of(spec)),
            _helm_editor(text, spec),
            f"{repository}:{text_at(spec, 'tag') or 'latest'}",
            count(text_at(spec, "replicaCount")),
            containers.selected_gpu(spec),
            count(text_at(spec, "requestGPU")),
            tuple(sorted(config.keys() - {*_CHART_KEYS.values(), "extraArgs", "v0", "v1"})),
        )


def _helm_editor(text: str, spec: Node) -> Editor:
    def edits(changes: Sequence[Change]) -> list[Edit]:
        config, extra = at(spec, "vllmConfig"), at(spec, "vllmConfig", "extraArgs")
        keyed = {_CHART_KEYS[c.name]: c.value for c in changes if c.name in _CHART_KEYS}
        others = [change for change in changes if change.name not in _CHART_KEYS]
        has_list = isinstance(extra, SequenceNode)
        if others and not has_list:
            keyed["extraArgs"] = [word for change in others for word in change.words] or None
        if config is None or not fields(config):
            given = {key: value for key, value in keyed.items() if value is not None}
            return [set_field(text, spec, "vllmConfig", given)]
        listed = arguments.in_list(text, extra)(others) if extra and has_list else []
        return listed + [set_field(text, config, key, value) for key, value in keyed.items()]

    return edits


def config_server(text: str, root: Node) -> Server | None:
    keys = {key.replace("-", "_"): key for key in fields(root)}
    if not (keys.keys() & FLAGS.keys() or text_at(root, "model")):
        return None
    settings = {name: value_of(fields(root)[key]) for name, key in keys.items()}
    dash = "_" if any("_" in key for key in keys.values()) else "-"

    def edits(changes: Sequence[Change]) -> list[Edit]:
        return [
            set_field(text, root, keys.get(each.name, each.name.replace("_", dash)), each.value)
            for each in changes
        ]

    return Server("vllm", shlex.join(["vllm", "serve", *as_words(settings)]), edits)
