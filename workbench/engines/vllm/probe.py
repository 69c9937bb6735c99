"""Prints the fields of a `Toolchain` as JSON. vLLM's own Python runs this file's text.

It imports only the standard library, since importing torch takes seconds. Each tool is looked for
as its user looks: triton/runtime/build.py, flashinfer/jit/cpp_ext.py and vllm/utils/flashinfer.py.
"""

import ctypes
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata, util
from pathlib import Path


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _version(distribution: str) -> "str | None":
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None


def _torch() -> "dict[str, object]":
    found = util.find_spec("torch")
    if not found or not found.origin:
        return {"torch_device": None, "torch_cuda": None}
    build = runpy.run_path(str(Path(found.origin).with_name("version.py")))
    device = next((name for name in ("cuda", "hip", "xpu") if build.get(name)), "cpu")
    return {"torch_device": device, "torch_cuda": build.get("cuda")}


def _driver_cuda() -> "str | None":
    """From the library that torch loads, which a compatibility package may have replaced."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else None


def _compiler() -> "dict[str, object]":
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    # Debian's own scheme points into /usr/local, where the headers are not.
    headers = Path(sysconfig.get_path("include", "posix_prefix")) / "Python.h"
    return {
        "c_compiler": next(filter(None, map(shutil.which, names)), None),
        "python_header": str(headers),
        "has_python_header": headers.is_file(),
    }


def _nvcc_fault(nvcc: str) -> "str | None":
    """From an empty source, which is enough to meet missing headers or too new a compiler."""
    compiler = ["-ccbin", os.environ["CC"]] if "CC" in os.environ else []
    trial = [nvcc, *compiler, "-E", "-x", "cu", "-o", os.devnull, os.devnull]
    try:
        done = subprocess.run(trial, capture_output=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    cause = re.search(
        r"(?:error|fatal) *: (?:#error -- )?(.{1,160}?)(?:[!.]? The |[!.]?$)", done.stderr, re.M
    )
    return (cause[1] if cause else "it gave no cause") if done.returncode else None


def _cuda_toolkit() -> "dict[str, object]":
    on_path = shutil.which("nvcc")
    default = Path(on_path).parent.parent if on_path else "/usr/local/cuda"
    home = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or default)
    nvcc = shutil.which(str(home / "bin" / "nvcc"))
    release = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version")) if nvcc else None
    linker = shutil.which(os.environ.get("CXX", "c++"))
    # A distribution's toolkit keeps the library where the linker looks by itself.
    known = _output(linker, "-print-file-name=libcudart.so") if linker else ""
    return {
        "nvcc": nvcc,
        "nvcc_cuda": release[1] if release else None,
        "nvcc_fault": _nvcc_fault(nvcc) if nvcc else None,
        "has_cudart": (home / "lib64" / "libcudart.so").exists() or known.startswith("/"),
        "has_cpp_compiler": linker is not None,
        "has_ninja": shutil.which("ninja") is not None,
    }


def main() -> None:
    sys.path[:] = filter(None, sys.path)  # a folder named vllm in the working folder is not vLLM
    facts = {
        "python": sys.executable,
        "has_vllm": util.find_spec("vllm") is not None,
        "driver_cuda": _driver_cuda(),
        "flashinfer": _version("flashinfer-python"),
        "flashinfer_cubin": _version("flashinfer-cubin"),
        "flashinfer_jit_cache": _version("flashinfer-jit-cache"),
    }
    print(json.dumps({**facts, **_torch(), **_compiler(), **_cuda_toolkit()}))


if __name__ == "__main__":
    main()
