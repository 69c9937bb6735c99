"""The shape of a value as lines, such as `plan.warnings[].text: text`."""

import inspect
import numbers
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

# The working parts of a calculation or a drawing. They must stay, but their insides are free.
OPAQUE = {"budget", "budgets", "layout", "settings", "stage", "rooflines", "data"}
OPAQUE |= {"layers", "matrices", "outer_matrices", "stored"}
_KINDS = {
    "bool": (bool, np.bool_),
    "number": numbers.Number,
    "text": str,
    "time": datetime,
    "path": Path,
    "frame": pd.DataFrame,
    "mapping": Mapping,
    "list": (list, tuple, np.ndarray, set, frozenset),
}
_SAMPLED_ITEMS = 30


def shape(path, value):
    """Every line comes once bare too, so that a value may replace what was None."""
    yield path
    if value is None or value is pd.NA or (isinstance(value, float) and np.isnan(value)):
        return
    if inspect.isroutine(value):
        yield from parameters(path, value)
        return
    kind = next((name for name, types in _KINDS.items() if isinstance(value, types)), "object")
    # A named tuple is known by its fields.
    kind = "object" if hasattr(value, "_fields") else kind
    yield f"{path}: {kind}"
    if kind == "frame":
        for column in value:
            for item in [None, *value[column].dropna().head(_SAMPLED_ITEMS)]:
                yield from shape(f"{path}[{column!r}]", item)
    elif kind == "mapping":
        for key, item in value.items():
            yield from shape(f"{path}[{key!r}]", item)
    elif kind == "list":
        for item in list(value)[:_SAMPLED_ITEMS]:
            yield from shape(f"{path}[]", item)
    if type(value).__module__.startswith("workbench."):
        yield from _attributes(path, value)
    elif kind == "object":
        yield f"{path}: {type(value).__name__}"


def parameters(path, function):
    """The names that it takes, and the places of those that can be given by position."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{path}({each.name}=)"
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"{path}({each.name}=) at {place}"
        if each.default is not each.empty:
            yield f"{path}({each.name}=) is optional"


def _attributes(path, value):
    inherited = {
        name for base in (BaseModel, tuple, dict) if isinstance(value, base) for name in dir(base)
    }
    for name in set(dir(value)) - inherited:
        # A set-up is described once, under a plan.
        if name in OPAQUE or (name == "setup" and path != "plan") or name == "_repr_html_":
            yield f"{path}.{name}"
        elif not name.startswith("_"):
            yield from shape(f"{path}.{name}", getattr(value, name))
