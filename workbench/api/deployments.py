"""Starting from a deployment file or a command, and handing a change back in its own form."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from workbench import catalog
from workbench.catalog import Gpu
from workbench.core import text
from workbench.core.errors import InputError
from workbench.core.files import write_whole
from workbench.core.flags import VllmFlags
from workbench.core.words import listed
from workbench.memory.deployments.file_change import FileChange
from workbench.memory.deployments.reading import Deployment, as_one, read_deployments
from workbench.memory.deployments.scope import Beside
from workbench.memory.deployments.source import MAX_CHARACTERS, PASTED
from workbench.memory.logs.review import findable_name
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup

__all__ = [
    "PASTED",
    "Deployment",
    "FileChange",
    "as_one",
    "change_to",
    "filled_in",
    "given_files",
    "gpu_of",
    "model_of",
    "read_deployment",
    "read_deployments",
    "with_arguments",
    "write_change",
]

# Advice spells these out, although the file may get the same by leaving them out.
_OFTEN_DEFAULT = ("dtype", "kv_cache_dtype")


def read_deployment(path: str | Path, service: str | None = None) -> Deployment:
    """Read how a vLLM server is started. Nothing in the file is run.

    Args:
        path: A script, a Compose file, a Kubernetes manifest, Helm values, any other YAML or unit
            file with a vLLM command, vLLM's `--config` file, or Python that calls `LLM(...)`.
            The files that it names, and Compose's `.env`, are looked for from its folder.
        service: Which server, by its name or its model, where the file starts several.

    Returns:
        Its model, release, flags and replicas. Pass it to `plan`, `speed`, `recommend` or `size`
        as the model. `diff(flags)` shows other flags as a change to the file, with a placeholder
        for what may be secret. `edited(flags)` is the whole file with your own values.
    """
    file = Path(path).expanduser()
    found = read_deployments(text.read_bytes(file), file.name, _files_beside(file))
    chosen = [each for each in found if service in (None, each.name, each.model)]
    if chosen and (deployment := as_one(chosen)):
        return deployment
    names = listed(f"{each.name} ({each.model or 'no model named'})" for each in found)
    if chosen:
        raise InputError(f"{file.name} starts several servers: {names}. Choose one as the service.")
    raise InputError(f"{file.name} has no service {service!r}. It starts {names}.")


def _files_beside(file: Path) -> Beside:
    @functools.cache
    def read(path: str) -> str | None:
        try:
            other = file.parent / Path(path).expanduser()
            # A device or a pipe might never end.
            data = text.read_bytes(other, 4 * MAX_CHARACTERS) if other.is_file() else None
        except (OSError, ValueError, RuntimeError, InputError):
            return None
        return None if data is None else text.decode(data, other.name, lossy=True)

    return read


def given_files(files: Mapping[str, bytes]) -> Beside:
    """For a pasted or uploaded deployment, which must never reach this machine's own files."""
    texts = {name: text.decode(data, name, lossy=True) for name, data in files.items()}
    return lambda path: texts.get(path.rpartition("/")[2])


def model_of(deployment: Deployment) -> str | None:
    """A path inside a container, such as /models/Qwen3-8B, is taken for the model that it names."""
    model = deployment.model
    return findable_name(model) if model and not deployment.model_given else model


def filled_in(deployment: Deployment, given: VllmFlags) -> tuple[str, VllmFlags]:
    """Its model, and its flags under those that the caller gives."""
    if name := deployment.missing_config:
        raise InputError(
            f"{deployment.file_name} takes settings from {name}, which was not found. Put a copy "
            "of it in the same folder."
        )
    still_open = deployment.unset.keys() - given.given().keys()
    if said := [note.text for note in deployment.notes if note.values.get("setting") in still_open]:
        it = "them" if said[1:] else "it"
        raise InputError(f"{deployment.file_name}: {' '.join(said)} Give {it} yourself.")
    if not (model := model_of(deployment)):
        raise InputError(f"{deployment.file_name} names no model. Give it yourself.")
    return model, replace(deployment.flags, **given.given())


def gpu_of(deployment: Deployment) -> Gpu | None:
    """The card that its node selector asks for, if the catalogue knows it."""
    try:
        return catalog.find_gpu(deployment.gpu) if deployment.gpu else None
    except InputError:
        return None


def with_arguments(setup: Setup, deployment: Deployment | None) -> Setup:
    """The set-up, whose command then keeps the deployment's other flags."""
    return replace(setup, other_arguments=deployment.other_arguments) if deployment else setup


def change_to(deployment: Deployment, setup: Setup) -> FileChange:
    """The smallest change that makes the file start this set-up."""
    flags = setup.flags
    if setup.model.checkpoint_quantization:
        flags = replace(flags, quantization=deployment.flags.quantization)
    for name in (each for each in _OFTEN_DEFAULT if each not in deployment.unset):
        plainer = replace(flags, **{name: getattr(deployment.flags, name)})
        if Plan(replace(setup, flags=plainer)).settings == Plan(setup).settings:
            flags = plainer
    change = deployment.change(flags)
    # A chart has to be told about prefix caching, which is not on by default for every model.
    if change.flags and change.flags.enable_prefix_caching != flags.enable_prefix_caching:
        told = replace(setup, flags=replace(flags, enable_prefix_caching=True))
        if Plan(told).settings != Plan(setup).settings:
            return deployment.change(replace(flags, enable_prefix_caching=False))
    return change


def write_change(content: bytes, out: str | Path, original: str | Path) -> None:
    """The edited file holds the original's secrets, so it gets the original's permissions."""
    target = Path(out).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {out}: it is not a plain file.")
    mode = Path(original).expanduser().stat().st_mode & 0o777
    write_whole(target, content, mode=mode)
