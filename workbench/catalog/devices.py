"""This machine's devices as they are now. Unlike a card's facts, nothing here is cached."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.catalog.gpus import visible_handles


@dataclass(frozen=True)
class GpuState:
    used_gib: float | None  # by every program; None where the driver does not say
    mig: bool = False


def gpu_states() -> list[GpuState]:
    """One for each visible card, in the order of `detect_gpus`."""
    import pynvml

    with suppress(pynvml.NVMLError), visible_handles(pynvml) as handles:
        return [_state(pynvml, handle) for handle in handles]
    return []


def driver_fault() -> str | None:
    """Why an installed NVIDIA driver does not answer, as after an update without a restart."""
    import pynvml

    absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    try:
        with visible_handles(pynvml):
            return None
    except pynvml.NVMLError as problem:
        return None if problem.value in absent else str(problem)


def cpu_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"CPU ({names[0] if names else platform.machine()})"


def _state(nvml: Any, handle: Any) -> GpuState:
    used_gib, mig = None, False
    # Cards with unified memory refuse the first question, and most cards the second.
    with suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
        used_gib = max(0, memory.total - memory.reserved - memory.free) / 2**30
    with suppress(nvml.NVMLError):
        mig = nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    return GpuState(used_gib, mig)
