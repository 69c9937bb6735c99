"""Can vLLM start on this machine? Each check says what it found, and each failure its remedy."""

import shutil
from dataclasses import dataclass

from packaging.version import Version

from workbench.catalog import Model
from workbench.core import remedies
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.engines.vllm.host import Host
from workbench.engines.vllm.launcher import COMMAND_VARIABLE, INSTALL_COMMAND
from workbench.memory.setup import GIB, Setup
from workbench.memory.weights import stage_weights

OVERRIDE = "To try it all the same, pass --launch-anyway, or tick “Launch anyway” on the Run page."
_HIDDEN = f"Unknown: the Python behind {COMMAND_VARIABLE} could not be asked."
_NO_GPU = "No GPU is in use."
# Without a model to fit, a card counts as free while others hold less than this part of it.
_TOLERATED_SHARE = 0.1
# vLLM's compiled graphs and kernels go to disk too.
_SPARE_DISK_GIB = 1.0


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool | None  # None where it does not apply, or cannot be known
    detail: str
    remedy: str | None = None
    # Whether it refuses a launch. Other failures are worked around, or left to the planner.
    stops: bool = False

    def __str__(self) -> str:
        return f"{self.detail} {self.remedy}" if self.remedy else self.detail


def vllm_check(command: list[str] | None, host: Host) -> Check:
    remedy = f"Start the app with `{INSTALL_COMMAND}`, or set {COMMAND_VARIABLE}."
    if command is None and not host.gpus:
        return Check("vllm", None, "vLLM is not installed. Without a GPU, FP8 is emulated.")
    if command is None:
        return Check("vllm", False, "There is a GPU, but vLLM is not installed.", remedy)
    if host.toolchain is None:
        if not shutil.which(command[0]):
            return Check("vllm", False, f"{command[0]} is not a program.", remedy)
        return Check("vllm", None, f"vLLM is started by {command[0]}, which hides its Python.")
    if not host.toolchain.has_vllm:
        return Check("vllm", False, f"{host.toolchain.python} has no vLLM.", remedy)
    return Check("vllm", True, f"vLLM runs in {host.toolchain.python}.")


def machine_checks(host: Host, model: Model | None = None) -> list[Check]:
    return [
        _driver(host),
        _c_compiler(host),
        _python_headers(host),
        _flashinfer(host),
        _gpu_memory(host, model),
        _mig(host),
    ]


def download_checks(model: str | None) -> list[Check]:
    """Asks Hugging Face about a model that is not on disk yet."""
    from workbench.engines import download

    missing_bytes = None
    access = Check("model_access", None, "No model was named.")
    try:
        if model:
            missing_bytes = download.missing_bytes(model)
            where = "is on this machine" if missing_bytes == 0 else "can be downloaded"
            access = Check("model_access", True, f"{model} {where}.")
    except download.GatedModelError:
        access = Check("model_access", False, f"{model} is gated.", remedies.GATED, stops=True)
    except InputError:
        found = f"{model} is not a folder, and Hugging Face does not offer it."
        remedy = "Check the name, and set HF_TOKEN if the model is private."
        # The download refuses it as soon, and there is nothing to override.
        access = Check("model_access", False, found, remedy)
    except WorkbenchError:
        access = Check("model_access", None, f"Unknown: Hugging Face did not answer for {model}.")
    return [_disk(download.free_disk_bytes(), missing_bytes, str(download.cache_folder())), access]


def refuse_failures(checks: list[Check]) -> None:
    if failed := [str(check) for check in checks if check.stops]:
        raise InputError("\n".join(["vLLM cannot start on this machine.", *failed, OVERRIDE]))


def _driver(host: Host) -> Check:
    name, tools = "driver", host.toolchain
    if host.on_cpu and not host.gpus:
        return Check(name, None, "vLLM runs on the CPU here, and needs no driver.")
    if host.driver_fault:
        found = f"The NVIDIA driver does not answer: {host.driver_fault}."
        return Check(name, False, found, f"Restart the machine. {remedies.NO_GPU}")
    if tools is None:
        return Check(name, None, _HIDDEN)
    if not host.gpus:
        if tools.has_vllm and tools.torch_device == "cuda":
            found = "vLLM is built for CUDA, and no NVIDIA GPU was found."
            return Check(name, False, found, remedies.NO_GPU, stops=True)
        return Check(name, None, "No NVIDIA GPU was found.")
    if tools.torch_device == "cpu":
        found = f"There is a GPU, but the torch of {tools.python} is built for the CPU."
        return Check(name, False, found, remedies.CPU_TORCH)
    if not (tools.torch_cuda and tools.driver_cuda):
        return Check(name, None, "Unknown: the driver or torch did not give its CUDA version.")
    found = f"The driver runs CUDA {tools.driver_cuda}, and torch is built for {tools.torch_cuda}."
    # Within one major version, CUDA runs on an older driver.
    if Version(tools.driver_cuda).major < Version(tools.torch_cuda).major:
        return Check(name, False, found, remedies.DRIVER, stops=True)
    return Check(name, True, found)


def _c_compiler(host: Host) -> Check:
    name, tools = "c_compiler", host.toolchain
    if tools is None:
        return Check(name, None, _HIDDEN)
    if tools.c_compiler:
        return Check(name, True, f"The C compiler is {tools.c_compiler}.")
    found = "No C compiler was found, and Triton needs one to start vLLM's GPU kernels."
    return Check(name, False, found, remedies.C_COMPILER, stops=host.gpu is not None)


def _python_headers(host: Host) -> Check:
    name, tools = "python_headers", host.toolchain
    if tools is None:
        return Check(name, None, _HIDDEN)
    if tools.has_python_header:
        return Check(name, True, "Python's headers are installed.")
    found = f"{tools.python_header} is missing, and Triton needs it to start vLLM's GPU kernels."
    return Check(name, False, found, remedies.PYTHON_HEADERS, stops=host.gpu is not None)


def _flashinfer(host: Host) -> Check:
    name, tools = "flashinfer", host.toolchain
    if host.gpu is None or tools is None:
        return Check(name, None, _HIDDEN if host.gpu else _NO_GPU)
    if obstacle := host.flashinfer_obstacle:
        found = f"{obstacle[0].upper()}{obstacle[1:]}. Runs use another backend where there is one."
        return Check(name, False, found, remedies.FLASHINFER)
    how = "precompiled" if tools.has_precompiled_kernels else f"built on first use by {tools.nvcc}"
    return Check(name, True, f"FlashInfer's kernels are {how}.")


def _gpu_memory(host: Host, model: Model | None) -> Check:
    name, gpu = "gpu_memory", host.gpu
    if gpu is None or not host.others_gib or host.mig:
        return Check(name, None, "Unknown: the driver does not say." if gpu else _NO_GPU)
    taken_gib = host.taken_gib()
    free_gib = gpu.memory_gib - taken_gib
    found = f"{free_gib:.1f} of the {gpu.name}'s {gpu.memory_gib:.1f} GiB are free."
    stop = f"{remedies.GPU_IN_USE}."
    if model is None:
        crowded = taken_gib > _TOLERATED_SHARE * gpu.memory_gib
        return Check(name, not crowded, found, stop if crowded else None)
    weights_gib = stage_weights(Setup(model, gpu, VllmFlags()))[0].total / GIB
    found += f" The weights take about {weights_gib:.1f} GiB."
    if weights_gib < free_gib:
        return Check(name, True, found)
    smaller = (
        "Use FP8 weights, several GPUs or a smaller model. `kv-workbench plan` says what fits."
    )
    return Check(name, False, found, stop if weights_gib < gpu.memory_gib else smaller)


def _mig(host: Host) -> Check:
    if host.gpu is None:
        return Check("mig", None, _NO_GPU)
    if not host.mig:
        return Check("mig", True, "The GPU is whole: MIG is off.")
    found = (
        f"MIG splits the {host.gpu.name} into slices, so a launch cannot be planned, and its "
        "timings are not those of the whole card."
    )
    return Check("mig", False, found, remedies.MIG)


def _disk(free_bytes: int, missing_bytes: int | None, folder: str) -> Check:
    found = f"{free_bytes / GIB:,.1f} GiB of disk is free in {folder}."
    if missing_bytes:
        found += f" The download takes {missing_bytes / GIB:,.1f} GiB."
    if free_bytes >= (missing_bytes or 0) + _SPARE_DISK_GIB * GIB:
        return Check("disk", True, found)
    return Check("disk", False, found, remedies.DISK, stops=free_bytes < (missing_bytes or 0))
