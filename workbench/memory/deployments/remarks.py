"""What to say of a file that was read, and of a change to it."""

import shlex
from collections.abc import Iterator, Sequence

from workbench.core import notes
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.memory.deployments.options import Reading
from workbench.memory.deployments.server import Server
from workbench.memory.logs.serve_command import VARIABLES

_MOST_OF_A_KIND = 3


def of_reading(server: Server, reading: Reading, release: str | None) -> Iterator[Note]:
    scope, flags = server.scope, reading.command.flags
    if reading.places:
        read = tuple(f"{_said(name, flags)} ({where})" for name, where in reading.places.items())
        yield notes.info("deployment_read", "Read: {read:commas}.", read=read)
    for setting, cause in reading.unset.items():
        yield notes.warning("deployment_unset", _unset, setting=setting, cause=cause)
    if server.missing_config:
        yield notes.warning(
            "deployment_unset.config",
            "The server takes settings from {name}, which is not at hand.",
            name=server.missing_config,
        )
    yield from list(dict.fromkeys(scope.notes))[:_MOST_OF_A_KIND]
    if scope.unread:
        yield notes.info(
            "deployment_unread_variables",
            "Variables may also come from {sources:and}, which could not be read.",
            sources=tuple(dict.fromkeys(scope.unread))[:_MOST_OF_A_KIND],
        )
    if scope.image and not release:
        yield notes.warning(
            "deployment_release_unknown",
            "The image {image} does not say which vLLM release it holds.",
            image=scope.image,
        )
    elif scope.image and release not in (scope.release, None) and str(release) not in scope.image:
        yield notes.info(
            "deployment_release_newest",
            "The image {image} is taken as the newest release, {release}.",
            image=scope.image,
            release=release,
        )
    if server.unread:
        yield notes.warning(
            "deployment_unread",
            "These settings were not read, as their effect is not known: {settings:commas}.",
            settings=server.unread,
        )
    if reading.more_flags:
        yield notes.warning(
            "deployment_unexpanded",
            "The command may get more flags, depending on {causes:and}. They are left out.",
            causes=tuple("$" * each.isidentifier() + each for each in reading.more_flags),
        )
    if (server.replicas or 1) > 1:
        yield notes.info(
            "deployment_replicas",
            "The file runs {replicas} replicas. Memory and speed are predicted for one, so give "
            "one replica's share of a load. Sizing a fleet takes the whole load.",
            replicas=server.replicas,
        )
    if server.gpu_count and server.gpu_count != flags.gpu_count and not reading.unset:
        yield notes.warning(
            "deployment_gpus",
            "The file reserves {reserved:count GPU} for each replica, and vLLM's flags use {used}.",
            reserved=server.gpu_count,
            used=flags.gpu_count,
        )


def _said(name: str, flags: VllmFlags) -> str:
    if name == "model":
        return "the model"
    variables = {setting: variable for variable, setting in VARIABLES.items()}
    own = VllmFlags(**{name: getattr(flags, name)})
    return shlex.join(own.to_args()) or variables.get(name, option(name))


def _unset(setting: str, cause: str) -> str:
    what = "The model" if setting == "model" else option(setting)
    return f"{what} cannot be told from the file: it depends on {cause}."


def copies(names: Sequence[str]) -> Note:
    return notes.info(
        "deployment_copies",
        "The file starts this set-up {times} times ({names:commas}). A change is made to each.",
        times=len(names),
        names=tuple(names[:8]),
    )


def of_change(
    before: VllmFlags, after: VllmFlags, release: str | None, server: Server
) -> list[Note]:
    """What an edit leaves to the user. `server` is as the edited file has it."""
    said = []
    if before.gpu_count != after.gpu_count and (server.gpu_count or 0) != after.gpu_count:
        said.append(
            notes.warning(
                "deployment_gpus_change",
                "This takes {after:count GPU} in place of {before}. Change the GPUs that are "
                "reserved for the server too, which this leaves as they are.",
                before=before.gpu_count,
                after=after.gpu_count,
            )
        )
    old, new = before.to_environment(release), after.to_environment(release)
    steps = [f"set {name}={value}" for name, value in new.items() if old.get(name) != value]
    steps += [f"remove {name}" for name in old.keys() - new.keys()]
    if steps:
        said.append(
            notes.warning(
                "deployment_environment_change",
                "In the server's environment, also {steps:and}.",
                steps=tuple(steps),
            )
        )
    return said
