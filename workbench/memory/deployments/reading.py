"""From a file's text to the servers in it, and from a change of flags back to a checked edit."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.core.allow_list import HIDDEN, shown_flags
from workbench.core.errors import InputError
from workbench.core.flags import FLAGS, VllmFlags
from workbench.core.notes import Note
from workbench.memory.deployments import file_change, remarks
from workbench.memory.deployments.file_change import FileChange
from workbench.memory.deployments.formats import servers_in
from workbench.memory.deployments.options import options_in, read_options
from workbench.memory.deployments.placed import Text
from workbench.memory.deployments.scope import Beside, File
from workbench.memory.deployments.server import Change, Edit, Server, release_of
from workbench.memory.deployments.source import PASTED, Source

# Each way to edit a file reads it again, so a long file gets fewer.
_MOST_ATTEMPTS = 24
_REREADING_WORK = 1_000_000


@dataclass(frozen=True)
class Deployment:
    """One vLLM server of a file or a command. None is what the file does not say."""

    name: str
    model: str | None
    vllm_version: str | None
    flags: VllmFlags
    replicas: int | None
    gpu: str | None
    # Flags, or `model`, that the file sets in a way that cannot be followed, with the cause.
    unset: Mapping[str, str]
    # The line, or the other file, that gave each flag and the `model`.
    places: Mapping[str, str]
    notes: tuple[Note, ...]
    # The words of the flags that `flags` does not carry, with placeholders for unlisted values.
    other_arguments: tuple[str, ...]
    _source: Source = field(repr=False)
    _servers: Sequence[Server] = field(repr=False, compare=False)  # all of the file's
    _chosen: tuple[int, ...] = field(repr=False)  # this one, and any copies that change with it
    model_given: bool = field(default=False, repr=False)  # by the user, and not by the file

    @property
    def file_name(self) -> str:
        return self._source.name

    @property
    def missing_config(self) -> str | None:
        """The `--config` file that it names, if that is not at hand. Any flag may be in it."""
        return self._server.missing_config

    @property
    def missing_files(self) -> tuple[str, ...]:
        """Every file that it names and that is not at hand."""
        named = (self.missing_config, *self._server.scope.missing_files)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def _server(self) -> Server:
        return self._servers[self._chosen[0]]

    def with_model(self, model: str) -> "Deployment":
        """The same server with another model, or with one where the file names none."""
        unset = {name: cause for name, cause in self.unset.items() if name != "model"}
        return replace(self, model=model, unset=unset, model_given=True)

    def edited(self, flags: VllmFlags) -> str | None:
        """The file with these flags, secrets and all. None where it cannot be edited safely."""
        return after._source.saved if (after := self._edited(flags)) else None

    def diff(self, flags: VllmFlags) -> str | None:
        """The change to these flags as a unified diff, with no secret. Empty if there is none."""
        change = self.change(flags)
        return None if change.content is None else change.diff

    def change(self, flags: VllmFlags) -> FileChange:
        """The diff and the edited file, or else what to change by hand."""
        after, server = self._edited(flags), self._server
        said = remarks.of_change(
            self.flags, flags, self.vllm_version, after._server if after else server
        )
        if not after:
            changes = self._changes(flags)
            return file_change.by_hand(self._source, server.where, changes, said)
        known = {self.name, self.model, server.scope.image, *self.flags.to_args(), *flags.to_args()}
        return file_change.between(self._source, after._source, known, said, after.flags)

    def _edited(self, flags: VllmFlags) -> "Deployment | None":
        """The server as it reads back from the first edit that does this, and nothing else."""
        if not (changes := self._changes(flags)):
            return self
        if any(HIDDEN in word for change in changes for word in change.words):
            # The placeholder would take the place of the user's own value.
            return None
        tried, wanted = {self._source.saved}, VllmFlags.from_mapping(shown_flags(flags.given()))
        work = len(self._source.saved) + self._server.scope.file.work
        most = min(_MOST_ATTEMPTS, 1 + _REREADING_WORK // work)
        for edits in self._attempts(changes, flags.gpu_count):
            if (source := self._source.edited(edits)).saved in tried:
                continue
            if len(tried) > most:
                break
            tried.add(source.saved)
            try:
                again = _deployments(source)
            except InputError:
                continue
            if self._is_all_that_changed(again, wanted, changes):
                return again[self._chosen[0]]
        return None

    def _attempts(self, changes: Sequence[Change], gpu_count: int) -> Iterator[list[Edit]]:
        servers = [self._servers[index] for index in self._chosen]
        reserved = [
            Edit(*text.span, str(gpu_count))
            for server in servers
            if server.gpu_count and gpu_count != self.flags.gpu_count
            if server.gpu_count == self.flags.gpu_count or server.gpu_count < gpu_count
            for text in server.gpu_texts
            if text.span
        ]
        for more in [reserved, []] if reserved else [[]]:
            for each in zip(*(server.editor(changes) for server in servers), strict=False):
                yield list(dict.fromkeys(edit for edits in (*each, more) for edit in edits))

    def _is_all_that_changed(
        self, again: Sequence["Deployment"], wanted: VllmFlags, changes: Sequence[Change]
    ) -> bool:
        changed = {change.name for change in changes}
        if len(again) != len(self._servers):
            return False
        for index, (old, new) in enumerate(zip(self._servers, again, strict=True)):
            is_chosen = index in self._chosen
            if _rest(old, changed if is_chosen else None) != _rest(
                new._server, changed if is_chosen else None
            ):
                return False
            # A chart may have to be told to leave prefix caching on.
            left = [
                change
                for change in new._changes(wanted)
                if change.name != "enable_prefix_caching"
                or change.words
                or not new.flags.enable_prefix_caching
            ]
            if is_chosen and (left or changed & new.unset.keys()):
                return False
        return True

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


def _rest(server: Server, changed: set[str] | None) -> tuple[object, ...]:
    """All that an edit of these flags must leave as it is. None is for another server."""
    free = changed | {"enable_prefix_caching"} if changed else set()
    edited = [each.own for each in options_in(server.words) if each.setting in free]
    own = {id(word) for words in edited for word in words}
    words = [word.value for word in server.words if id(word) not in own]
    scope, reserved = server.scope, None if changed else server.gpu_count
    return words, scope.image, scope.exported, server.replicas, server.unread, reserved


def read_deployments(
    content: str | bytes,
    name: str = PASTED,
    beside: Beside = lambda path: None,
    encoding: str | None = None,
) -> list[Deployment]:
    """Every vLLM server in a file. Other files that it names are asked of `beside` alone."""
    return _deployments(Source.read(content, name, beside, encoding))


def as_one(found: Sequence[Deployment]) -> Deployment | None:
    """A leader and its workers, or copies behind a balancer, are one answer and one edit."""
    first = found[0]
    facts = {(e.model, e.vllm_version, e.flags, *e.unset.items(), e.missing_config) for e in found}
    if len(facts) > 1:
        return None
    said = [remarks.copies([each.name for each in found])] if found[1:] else []
    chosen = tuple(index for each in found for index in each._chosen)
    return replace(first, _chosen=chosen, notes=(*first.notes, *said))


def _deployments(source: Source) -> list[Deployment]:
    servers, usual_name = servers_in(File(source.name, Text.of_file(source.text), source.beside))
    source, seen = replace(source, usual_name=usual_name), Counter[str]()
    found = []
    for index, server in enumerate(servers):
        try:
            reading = read_options(server.words, server.scope)
        except InputError as problem:
            raise InputError(f"{source.name}, the server of {server.where}: {problem}") from None
        image, command = server.scope.image, reading.command
        release = (release_of(image) if image else None) or server.scope.release
        seen[server.name] += 1
        found.append(
            Deployment(
                server.name + f" #{seen[server.name]}" * (seen[server.name] > 1),
                command.model,
                release,
                command.flags,
                server.replicas,
                server.gpu,
                reading.unset,
                reading.places,
                tuple(remarks.of_reading(server, reading, release)),
                command.other_arguments,
                source,
                servers,
                (index,),
            )
        )
    return found
