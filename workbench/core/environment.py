"""Settings that come from the environment."""

import math
import os

from workbench.core.errors import InputError


def device_order() -> dict[str, str]:
    """For a process that uses a GPU. Left to itself, CUDA numbers unlike cards fastest first,
    where the driver, nvidia-smi and vLLM's own checks number them by their place on the bus.
    """
    return {"CUDA_DEVICE_ORDER": os.environ.get("CUDA_DEVICE_ORDER") or "PCI_BUS_ID"}


def seconds_setting(variable: str, default_s: float) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        seconds = float(text or default_s)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"{variable} must be a number of seconds, not {text!r}.")
    return seconds


def idle_s() -> float:
    """How long engines stay warm after a job."""
    return seconds_setting("KV_WORKBENCH_IDLE_S", 600)
