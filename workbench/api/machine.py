"""What this machine can do, in words."""

from collections import Counter
from dataclasses import dataclass
from importlib import metadata

from workbench import catalog
from workbench.api.launch import default_engine
from workbench.engines.vllm.launcher import INSTALL_COMMAND, launch_command


@dataclass(frozen=True)
class Machine:
    gpus: str
    vllm: str
    engine: str
    abilities: str
    # For a machine that has a GPU and lacks only vLLM.
    install_command: str | None = None


def this_machine() -> Machine:
    cards = Counter(f"{gpu.name} ({gpu.memory_gib:.0f} GiB)" for gpu in catalog.detect_gpus())
    gpus = ", ".join(f"{count} × {name}" for name, count in cards.items()) or "none found"
    if default_engine() == "vllm":
        return Machine(gpus, _vllm(), "vLLM", "It can measure both quality and speed on vLLM.")
    abilities = (
        "It can plan memory, predict speed, and compare outputs with emulated FP8. Measuring takes "
    )
    if cards:
        return Machine(
            gpus, _vllm(), "torch", f"{abilities}vLLM, which this adds:", INSTALL_COMMAND
        )
    abilities += "a GPU, or vLLM servers that are running elsewhere."
    return Machine(gpus, _vllm(), "torch, on the CPU", abilities)


def _vllm() -> str:
    try:
        return metadata.version("vllm")
    except metadata.PackageNotFoundError:
        return "in another environment" if launch_command() else "not installed"
