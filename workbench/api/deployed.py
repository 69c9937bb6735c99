"""What a test takes from a deployment file, so that it tests what is deployed."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workbench import catalog
from workbench.api import deployments
from workbench.api.deployments import Deployment
from workbench.core import allow_list, notes, unplanned
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import version_or_default
from workbench.core.variants import SET_BY_VARIANTS
from workbench.engines.vllm.launcher import require_launcher
from workbench.memory.pairs import to_compare
from workbench.memory.setup import Setup

__all__ = [
    "Deployed",
    "Deployment",
    "as_deployed",
    "deployed_variants",
    "other_release",
    "to_launch",
]

# Options by the start of their names. These say how the server is reached and what it logs.
_OF_SERVING = (
    *("host", "port", "uds", "api-key", "hf-token", "ssl-", "enable-ssl", "root-path", "allowed-"),
    *("allow-cred", "served-model-name", "uvicorn", "disable-uvicorn", "disable-log", "enable-log"),
    *("max-log-len", "log-", "otlp", "collect-detailed", "disable-fastapi", "download-dir"),
)
# These would run a file's code, change greedy output, or join the deployment's other machines.
_NEVER_FROM_A_FILE = (
    *("trust-remote-code", "middleware", "worker-", "scheduler-cls", "logits-processor"),
    *("tool-parser-plugin", "reasoning-parser-plugin", "io-processor", "tool-server", "config"),
    *("generation-config", "override-generation", "kv-transfer", "kv-events", "ec-transfer"),
    *("headless", "master-", "nnodes", "node-rank", "data-parallel-", "distributed-executor"),
)


@dataclass(frozen=True)
class Deployed:
    model: str
    flags: VllmFlags  # without the precision, which each variant sets
    extra_args: list[str]
    left_out: tuple[str, ...]  # options that may change a result

    def notes(self, given_args: Iterable[str] = ()) -> list[Note]:
        given = unplanned.names(shlex.join(given_args))
        missing = tuple(name for name in self.left_out if name not in given)
        template = (
            "Not taken from the file: {options:and}. Such an option may run code, reach another "
            "machine, name a file that is not here or hold a secret. Give it yourself to test it."
        )
        return [notes.warning("deployed.left_out", template, options=missing)] * bool(missing)


def as_deployed(deployment: Deployment, given: VllmFlags) -> Deployed:
    """The file's model and flags, under the flags that the caller gives."""
    model, flags = deployments.filled_in(deployment, given)
    with suppress(OSError):
        if deployment.model and Path(deployment.model).is_dir():
            model = deployment.model
    return to_launch(model, flags, deployment.other_arguments, given)


def to_launch(
    model: str, flags: VllmFlags, other_arguments: Iterable[str], given: VllmFlags
) -> Deployed:
    """Flags that came from a file, less what a test here must not be started with."""
    extra_args, left_out = _usable(other_arguments)
    if not given.unplanned_args:
        kept, more = _usable(shlex.split(flags.unplanned_args or ""))
        flags, left_out = replace(flags, unplanned_args=shlex.join(kept) or None), left_out + more
    for name, value in flags.given().items():
        if allow_list.HIDDEN in str(value):
            raise InputError(
                f"The file's {option(name)} has a value that may be secret, so it was not read. "
                "Give that flag yourself."
            )
    plain = {name: value for name, value in flags.given().items() if name not in SET_BY_VARIANTS}
    return Deployed(model, VllmFlags(**plain), extra_args, tuple(left_out))


def deployed_variants(deployment: Deployment, model: str, given: VllmFlags) -> list[str]:
    """The baseline, then the deployed precision, or an FP8 cache where that is the baseline."""
    _, flags = deployments.filled_in(deployment, given)
    try:
        known = catalog.load_model(model)
    except WorkbenchError as problem:
        raise InputError(
            f"The precision that {deployment.file_name} serves is not known, so name the variants. "
            f"{problem}"
        ) from None
    # The card only decides whether the 16 bits are BF16.
    gpu = next(iter(catalog.detect_gpus()), None) or catalog.find_gpu("H100")
    baseline, other = to_compare(
        Setup(known, gpu, flags, version_or_default(deployment.vllm_version))
    )
    if flags.calculate_kv_scales and other.kv_quantized:
        other = other.changed(scales="random")
    return [baseline.name, other.name]


def other_release(deployment: Deployment) -> list[Note]:
    """A launch uses the vLLM that is installed, whatever image the file names."""
    with suppress(WorkbenchError):
        here, there = require_launcher()[1], deployment.vllm_version
        if there and version_or_default(there) != here:
            template = "The file runs vLLM {there}, and this test runs the {here} installed here."
            return [notes.warning("deployed.release", template, there=there, here=here)]
    return []


def _usable(words: Iterable[str]) -> tuple[list[str], list[str]]:
    """The words to pass on, and the names of the options that are left out and may matter."""
    options: list[list[str]] = []
    for word in words:
        if unplanned.is_option(word):
            options.append([word])
        elif options:
            options[-1].append(word)
    kept, left_out = [], []
    for first, *rest in options:
        flag, _, value = first.partition("=")
        name = flag.partition(".")[0].lstrip("-").replace("_", "-").removeprefix("no-")
        if name.startswith(_OF_SERVING):
            continue
        values = [each for each in (value, *rest) if each]
        if name.startswith(_NEVER_FROM_A_FILE) or not all(map(_is_here, values)):
            left_out.append(flag.partition(".")[0])
        else:
            kept += [first, *rest]
    return kept, left_out


def _is_here(value: str) -> bool:
    if allow_list.HIDDEN in value or "$" in value:
        return False
    path = value.rpartition("=")[2]
    with suppress(OSError):
        return not path.startswith(("/", "./", "~")) or Path(path).exists()
    return False
