"""Settings that come from the environment."""

import math
import os

from workbench.core.errors import InputError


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
