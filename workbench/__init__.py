"""Should this model, on this GPU, for my prompts, move to FP8?"""

import importlib
from typing import Any

from workbench import _moved
from workbench.core.errors import InputError, WorkbenchError

_moved.install()

# Loaded on first use, so that a command imports only what it needs.
_API = {
    "doctor": "doctor",
    "plan": "memory",
    "speed": "speed",
    "measure_speed": "measurements",
    "measurements": "measurements",
    "cost": "cost",
    "check_prefixes": "cost",
    "api_caching": "cost",
    "recommend": "recommendation",
    "run": "quality",
    "diagnose": "quality",
    "calibrate": "quality",
    "resume": "quality",
    "experiment": "quality",
    "read_prompts": "prompts",
    "import_file": "files",
    "list_experiments": "results",
    "label_experiment": "results",
    "delete_experiment": "results",
    "export_experiment": "files",
    "report": "reports",
    "compare_runs": "run_pairs",
    "sql": "queries",
    "connect": "queries",
}

__all__ = ["InputError", "WorkbenchError"]
__all__.extend(_API)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.api.{_API[name]}"), name)
