"""Starting from a deployment file or a command, and handing a change back in its own form."""

import io
from dataclasses import replace
from pathlib import Path

from dotenv import dotenv_values

from workbench import catalog
from workbench.catalog import Gpu
from workbench.core import text
from workbench.core.errors import InputError
from workbench.core.files import write_whole
from workbench.core.flags import VllmFlags
from workbench.core.words import listed
from workbench.memory.deployments.file_change import FileChange
from workbench.memory.deployments.reading import Deployment, read_deployments
from workbench.memory.logs.review import findable_name
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup

__all__ = [
    "Deployment",
    "FileChange",
    "change_to",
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
        path: A Compose file, a Kubernetes manifest, production-stack's Helm values, vLLM's
            `--config` file, Python that calls `LLM(...)`, or a shell script. A `.env` file
            beside it gives Compose's variables.
        service: Which server, by its name or its model, where the file starts several.

    Returns:
        Its model, release, flags and replicas. Pass it to `plan`, `speed`, `recommend` or `size`
        as the model. `diff(flags)` shows other flags as a change to the file, with a placeholder
        for what may be secret. `edited(flags)` is the whole file with your own values.
    """
    file = Path(path).expanduser()
    variables = {}
    if (beside := file.with_name(".env")).is_file():
        given = dotenv_values(stream=io.StringIO(text.decode(text.read_bytes(beside), ".env")))
        variables = {name: value for name, value in given.items() if value is not None}
    found = read_deployments(text.read_bytes(file), file.name, variables)
    chosen = [each for each in found if service in (None, each.name, each.model)]
    # A leader and its workers, or copies behind a balancer, are one answer.
    if len({(each.model, each.vllm_version, each.flags) for each in chosen}) == 1:
        return chosen[0]
    names = listed(f"{each.name} ({each.model or 'no model named'})" for each in found)
    if chosen:
        raise InputError(f"{file.name} starts several servers: {names}. Choose one as the service.")
    raise InputError(f"{file.name} has no service {service!r}. It starts {names}.")


def model_of(deployment: Deployment) -> str | None:
    """A path inside a container, such as /models/Qwen3-8B, is taken for the model that it names."""
    model = deployment.model
    return findable_name(model) if model and not deployment.model_given else model


def filled_in(deployment: Deployment, given: VllmFlags) -> tuple[str, VllmFlags]:
    """Its model, and its flags under those that the caller gives."""
    for note in deployment.notes:
        setting = note.values.get("setting")
        if setting in deployment.unset and setting not in given.given():
            raise InputError(f"{deployment.file_name}: {note.text} Give it yourself.")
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


def change_to(deployment: Deployment, setup: Setup) -> FileChange | None:
    """The smallest change that makes the file start this set-up. None if it cannot take one."""
    flags = setup.flags
    if setup.model.checkpoint_quantization:
        flags = replace(flags, quantization=deployment.flags.quantization)
    for name in _OFTEN_DEFAULT:
        plainer = replace(flags, **{name: getattr(deployment.flags, name)})
        if Plan(replace(setup, flags=plainer)).settings == Plan(setup).settings:
            flags = plainer
    return deployment.change(flags)


def write_change(change: FileChange, out: str | Path, original: str | Path) -> None:
    """The edited file holds the original's secrets, so it gets the original's permissions."""
    target = Path(out).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {out}: it is not a plain file.")
    mode = Path(original).expanduser().stat().st_mode & 0o777
    write_whole(target, change.content, mode=mode)
