"""Settings that come from the environment."""

import math
import os

from workbench.core.errors import InputError

# For the worker's own arithmetic, unless the user has set them.
WORKER_TUNING = {
    # By default torch's threads spin for long between operations. While the app or a browser
    # wants a core too, that made a small model several times slower.
    "GOMP_SPINCOUNT": "10000",
    # Huge pages for what malloc maps, since fresh logits and weights cost many page faults.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def untuned_environment() -> dict[str, str]:
    """For a server that the worker starts, which must run as it would from the user's shell."""
    return {name: value for name, value in os.environ.items() if WORKER_TUNING.get(name) != value}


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
