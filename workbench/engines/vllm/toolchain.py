"""What the environment that vLLM runs in can load and compile. It need not be our own.

A build of FlashInfer also takes a host compiler that nvcc accepts, libcudart and ninja. With nvcc
12.6, FlashInfer 0.7.6's sampler and its FP8 decoding kernel for an A100 were built, and not run.
FlashInfer itself supports 12.9 and later.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from workbench.catalog import Gpu

_PROBE_TIMEOUT_S = 60
# The first toolkit that builds FlashInfer for each compute capability, newest first. Those before
# 12.6 reject --compress-mode, which it always passes.
_OLDEST_NVCC = ((12.1, "12.9"), (10.0, "12.8"), (0.0, "12.6"))
# vLLM turns FlashInfer off where it finds neither nvcc nor the cubin package.
_NO_TOOLKIT = {"CUDA_HOME": "/nonexistent"}
# With that package it stays on, so its uses outside attention are turned off one by one.
_FLASHINFER_USES = (
    "VLLM_USE_FLASHINFER_SAMPLER",
    "VLLM_ALLREDUCE_USE_FLASHINFER",
    "VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER",
)


@dataclass(frozen=True)
class Toolchain:
    """A path or a version is None where the thing is absent."""

    python: str
    has_vllm: bool
    torch_device: str | None  # what torch was built for: cuda, hip, xpu or cpu
    torch_cuda: str | None
    driver_cuda: str | None
    c_compiler: str | None
    python_header: str
    has_python_header: bool
    flashinfer: str | None
    flashinfer_cubin: str | None
    flashinfer_jit_cache: str | None
    nvcc: str | None
    nvcc_cuda: str | None
    has_cudart: bool
    has_cpp_compiler: bool
    has_ninja: bool
    nvcc_fault: str | None = None  # why it could not read an empty source

    @property
    def has_precompiled_kernels(self) -> bool:
        """The cubin package alone satisfies vLLM, but most cards' kernels are in the other."""
        return bool(self.flashinfer_cubin and self.flashinfer_jit_cache)

    def flashinfer_obstacle(self, gpu: Gpu) -> str | None:
        """Why FlashInfer's kernels cannot run on this card."""
        if not self.flashinfer:
            return "FlashInfer is not installed"
        if {self.flashinfer_cubin, self.flashinfer_jit_cache} - {None, self.flashinfer}:
            return f"the precompiled kernels are for another FlashInfer than {self.flashinfer}"
        if self.has_precompiled_kernels:
            return None
        lack = self._build_lacks(gpu)
        return lack and f"FlashInfer has no precompiled kernels, and {lack}"

    @property
    def without_flashinfer(self) -> dict[str, str]:
        """Variables under which vLLM does not try to build FlashInfer's kernels."""
        hidden = _NO_TOOLKIT if self.nvcc and self.has_ninja else {}
        return hidden | dict.fromkeys(_FLASHINFER_USES, "0")

    def _build_lacks(self, gpu: Gpu) -> str | None:
        if not self.nvcc:
            return "nvcc, which would build them, was not found"
        oldest = next(nvcc for card, nvcc in _OLDEST_NVCC if (gpu.compute_capability or 0) >= card)
        if not self.nvcc_cuda or Version(self.nvcc_cuda) < Version(oldest):
            found = self.nvcc_cuda or "broken"
            return f"building them needs nvcc {oldest} or later, while {self.nvcc} is {found}"
        if self.driver_cuda and Version(self.nvcc_cuda).major > Version(self.driver_cuda).major:
            return (
                f"{self.nvcc} would build them for CUDA {self.nvcc_cuda}, while the driver runs "
                f"{self.driver_cuda}"
            )
        if not self.has_cpp_compiler:
            return "nvcc has no C++ compiler to build them with"
        if self.nvcc_fault:
            return f"{self.nvcc} cannot compile ({self.nvcc_fault})"
        if not self.has_cudart:
            return f"the toolkit of {self.nvcc} has no lib64/libcudart.so to link them with"
        return None if self.has_ninja else "ninja, which would build them, is not on PATH"


def tools_path(program: Sequence[str]) -> dict[str, str]:
    """vLLM compiles kernels with tools, such as ninja, that are installed beside it."""
    first = Path(program[0])
    if not first.is_absolute():
        return {}
    return {"PATH": os.pathsep.join([str(first.parent), *os.get_exec_path()])}


def read_toolchain(program: Sequence[str]) -> Toolchain | None:
    """None where the command hides its Python, as a wrapper script does."""
    python = _python_of(program)
    if python is None:
        return None
    source = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    try:
        answer = subprocess.run(
            [*python, "-c", source],
            env=os.environ | tools_path(program),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_PROBE_TIMEOUT_S,
        )
        return Toolchain(**json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, subprocess.TimeoutExpired, IndexError, ValueError, TypeError):
        return None


def _python_of(program: Sequence[str]) -> list[str] | None:
    """The words that start the command's Python, keeping a prefix such as `conda run -n x`."""
    for position, word in enumerate(program):
        name, prefix = Path(word).name, program[:position]
        if name.startswith("python"):
            return [*prefix, word]
        if name != "vllm" or "serve" not in program[position + 1 : position + 2]:
            continue
        # After a prefix, a bare name is looked up in an environment that only the prefix knows.
        python = "python" if prefix and word == name else _interpreter(word)
        return [*prefix, python] if python else None
    return None


def _interpreter(script: str) -> str | None:
    path = shutil.which(script)
    if path is None:
        return None
    with Path(path).open("rb") as file:
        named = file.readline(1024).decode(errors="replace").removeprefix("#!").split()
    if python := next((word for word in named if Path(word).name.startswith("python")), None):
        return python
    # Where the path is too long for that line, installers write a shell script.
    folder = Path(path).resolve().parent
    return str(folder / "python") if (folder.parent / "pyvenv.cfg").is_file() else None
