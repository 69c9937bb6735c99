"""From a file's text to the servers in it, and from a change of flags back to a diff."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import yaml

from workbench.core import notes
from workbench.core.allow_list import HIDDEN, shown_flags
from workbench.core.errors import InputError
from workbench.core.flags import FLAGS, VllmFlags, option
from workbench.core.notes import Note
from workbench.memory.deployments import arguments, containers, nodes, python_calls, settings_files
from workbench.memory.deployments.file_change import FileChange, between
from workbench.memory.deployments.server import Change, Server, release_of
from workbench.memory.deployments.source import Source
from workbench.memory.deployments.variables import UNSET
from workbench.memory.logs.serve_command import ServeCommand, read_command

_YAML_KEYS = re.compile(
    r"""(?m)^\s*\{?\s*"?(services|apiVersion|kind|containers|servingEngineSpec)"?\s*:"""
)
_YAML_START = re.compile(r"""(\s*(#.*|---)\n)*\s*\{?\s*["']?[\w-]+["']?:(\s|$)""")


@dataclass(frozen=True)
class Deployment:
    """One vLLM server of a file or a command. None is what the file does not say."""

    name: str
    model: str | None
    vllm_version: str | None
    flags: VllmFlags
    replicas: int | None
    gpu: str | None
    # Flags, or `model`, whose value is a variable that the file does not set, with that variable.
    unset: Mapping[str, str]
    notes: tuple[Note, ...]
    # The words of the flags that `flags` does not carry, with placeholders for unlisted values.
    other_arguments: tuple[str, ...]
    _source: Source = field(repr=False)
    _server: Server = field(repr=False)
    model_given: bool = field(default=False, repr=False)  # by the user, and not by the file

    @property
    def file_name(self) -> str:
        return self._source.name

    def with_model(self, model: str) -> "Deployment":
        """The same server with another model, or with one where the file names none."""
        unset = {name: variable for name, variable in self.unset.items() if name != "model"}
        return replace(self, model=model, unset=unset, model_given=True)

    def edited(self, flags: VllmFlags) -> str | None:
        """The file with these flags, secrets and all. None where its form cannot take them."""
        return source.saved if (source := self._edited(flags)) else None

    def diff(self, flags: VllmFlags) -> str | None:
        """The change to these flags as a unified diff, with no secret. Empty if there is none."""
        return change.diff if (change := self.change(flags)) else None

    def change(self, flags: VllmFlags) -> FileChange | None:
        """The diff and the edited file together."""
        if not (edited := self._edited(flags)):
            return None
        known = {self.name, self.model, self._server.image, *self.flags.to_args(), *flags.to_args()}
        return between(self._source, edited, known, (self.flags.gpu_count, flags.gpu_count))

    def _edited(self, flags: VllmFlags) -> Source | None:
        if not (changes := self._changes(flags)):
            return self._source
        if any(HIDDEN in word for change in changes for word in change.words):
            # The placeholder would take the place of the user's own value.
            return None
        source = self._source.edited(self._server.editor(changes))
        try:
            again = _deployments(source)
        except InputError:
            return None
        shown = VllmFlags.from_mapping(shown_flags(flags.given()))
        return source if any(e.name == self.name and not e._changes(shown) for e in again) else None

    def _changes(self, flags: VllmFlags) -> list[Change]:
        changes = []
        for name in (each for each in FLAGS if each != "unplanned_args"):
            old, new = (getattr(each, name) for each in (self.flags, flags))
            before, after = (VllmFlags(**{name: v}).to_args(self.vllm_version) for v in (old, new))
            if before != after:
                # As the release spells it, and JSON as a mapping.
                new = after[1] if isinstance(new, str) and after else new
                new = json.loads(new) if isinstance(new, str) and new[:1] == "{" else new
                changes.append(Change(name, list(new) if isinstance(new, tuple) else new, after))
        return changes


def read_deployments(
    content: str | bytes,
    name: str = "pasted text",
    variables: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> list[Deployment]:
    """Every vLLM server in a file. `variables` are those of Compose's `.env` file."""
    return _deployments(Source.read(content, name, variables or {}, encoding))


def _deployments(source: Source) -> list[Deployment]:
    name, text = source.name, source.text
    try:
        servers = _servers(text, source.variables)
    except yaml.MarkedYAMLError as problem:
        line = problem.problem_mark.line + 1 if problem.problem_mark else "unknown"
        hint = " If it is a template, render it first with `helm template`." * ("{{" in text)
        cause = _without_quotations(str(problem.problem))
        raise InputError(f"{name} is not YAML: {cause}, on line {line}.{hint}") from None
    except SyntaxError as problem:
        line = (problem.lineno or 2) - 1
        cause = _without_quotations(problem.msg)
        raise InputError(f"{name} is not Python: {cause}, on line {line}.") from None
    except (yaml.YAMLError, ValueError, RecursionError, MemoryError) as problem:
        cause = _without_quotations(str(problem)).rstrip(".")
        raise InputError(f"{name} cannot be read: {cause}.") from None
    if not servers:
        raise InputError(
            f"{name} starts no vLLM server. What can be read is a `vllm serve` or `docker run` "
            "command, a Compose file, a Kubernetes manifest, production-stack's Helm values, "
            "vLLM's --config file, or Python that calls LLM(...). A log is imported instead."
        )
    return [_deployment(server, source) for server in servers]


def _without_quotations(cause: str) -> str:
    """A parser quotes what it stumbled on, such as a password that starts with * or !."""
    return re.sub(
        r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""",
        lambda quoted: quoted[0] if re.fullmatch(r".(.|\\.|<[a-z ]+>).", quoted[0]) else HIDDEN,
        cause,
    )


def _servers(text: str, variables: Mapping[str, str]) -> list[Server]:
    if _YAML_KEYS.search(text) or (_YAML_START.match(text) and not python_calls.CALL.search(text)):
        roots = nodes.documents(text)
        found = list(containers.kubernetes_servers(text, roots))
        for root in roots:
            found += containers.compose_servers(text, root, variables)
            found += settings_files.helm_servers(text, root)
        return found or [s for root in roots if (s := settings_files.config_server(text, root))]
    if python_calls.CALL.search(re.sub(r"(?m)^\s*#.*", "", text)):
        return list(python_calls.python_servers(text))
    if not re.search(r"vllm|api_server|(docker|podman)\s|^\s*[-–—]", text):
        return []
    image = re.search(r"[\w./-]{0,200}/vllm[\w.-]{0,80}(?:[:@][\w.:-]+)?(?=\s+[^\ss])", text)
    in_container = image and re.search(r"(docker|podman)\s", text)
    start = image.start() if image and in_container else 0
    line, editor = arguments.first_command(text, start), arguments.in_shell(text, start, len(text))
    return [Server("vllm", line, editor, image[0] if image and in_container else None)]


def _deployment(server: Server, source: Source) -> Deployment:
    command, unset = _read(arguments.first_command(server.line))
    release = release_of(server.image) if server.image else None
    release = release if server.image else command.vllm_version
    found = [
        notes.warning("deployment_unset", _unset, setting=setting, variable=variable)
        for setting, variable in unset.items()
    ]
    if server.image and not release:
        found.append(
            notes.warning(
                "deployment_release_unknown",
                "The image {image} does not say which vLLM release it holds.",
                image=server.image,
            )
        )
    if server.image and release and release not in server.image:
        found.append(
            notes.info(
                "deployment_release_newest",
                "The image {image} is taken as the newest release, {release}.",
                image=server.image,
                release=release,
            )
        )
    if server.unread:
        found.append(
            notes.warning(
                "deployment_unread",
                "These settings were not read, as their effect is not known: {settings:commas}.",
                settings=server.unread,
            )
        )
    if command.unexpanded:
        found.append(
            notes.warning(
                "deployment_unexpanded",
                "The command includes {variables:and}, which the file gives no value. Any flags "
                "in it are left out.",
                variables=command.unexpanded,
            )
        )
    if (server.replicas or 1) > 1:
        found.append(
            notes.info(
                "deployment_replicas",
                "The file runs {replicas} replicas. Memory and speed are predicted for one, so "
                "give one replica's share of a load. Sizing a fleet takes the whole load.",
                replicas=server.replicas,
            )
        )
    if server.gpu_count and server.gpu_count != command.flags.gpu_count and not unset:
        used = command.flags.gpu_count
        found.append(
            notes.warning(
                "deployment_gpus",
                "The file reserves {reserved:count GPU} for each replica, and vLLM's flags use "
                "{used}.",
                reserved=server.gpu_count,
                used=used,
            )
        )
    figures = command.model, release, command.flags, server.replicas, server.gpu
    others = command.other_arguments
    return Deployment(server.name, *figures, unset, tuple(found), others, source, server)


def _read(line: str) -> tuple[ServeCommand, dict[str, str]]:
    """The command without the settings whose value is a variable that nothing sets."""
    unset: dict[str, str] = {}
    assigned = set(re.findall(r"(?m)^[ \t]*(?:export )?(\w+)=", line))

    def without(found: re.Match[str]) -> str:
        variable = UNSET.search(found["value"])
        if not variable or variable[1] in assigned or re.search(r"\w:?-", found["value"]):
            return found[0]
        for sample in ("1", "auto", '{"method": "mtp"}'):
            try:
                probe = read_command(shlex.join(["vllm", "serve", "m", found["flag"], sample]))
            except InputError:
                continue
            if named := [each for each in probe.flags.given() if each != "unplanned_args"]:
                unset[named[0]] = variable[1].removeprefix("_")
                return ""
            break
        return found[0]

    pair = r"""(?<!\S)['"]?(?P<flag>--?[a-z][\w-]*)(?:=| +)(?P<value>['"]?\$\S+)"""
    command = read_command(re.sub(pair, without, line))
    if variable := UNSET.search(command.model or ""):
        return replace(command, model=None), {"model": variable[1].removeprefix("_")} | unset
    return command, unset


def _unset(setting: str, variable: str) -> str:
    what = "The model" if setting == "model" else option(setting)
    return f"{what} comes from {variable}, whose value cannot be read from the file."
