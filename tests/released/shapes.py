"""The shape of a value as lines, such as `plan['warnings']: list`."""

import inspect
import numbers
from collections.abc import Mapping
from datetime import datetime
from typing import get_args

import numpy as np
import pandas as pd

_KINDS = {
    "bool": (bool, np.bool_),
    "number": numbers.Number,
    "text": str,
    "time": datetime,
    "frame": pd.DataFrame,
    "mapping": Mapping,
    "list": (list, tuple, np.ndarray),
}
_SAMPLED_ITEMS = 30


def shape(path, value):
    """Every line comes once bare too, so that a value may replace what was None."""
    yield path
    if value is None or value is pd.NA or (isinstance(value, float) and np.isnan(value)):
        return
    kind = next((name for name, types in _KINDS.items() if isinstance(value, types)), "object")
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


def parameters(path, function):
    """The keywords that it declares, and the places of those that can be given by position."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind == each.VAR_KEYWORD:
            for options in get_args(each.annotation):
                yield from (f"{path}({name}=)" for name in options.__annotations__)
        elif each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{path}({each.name}=)"
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"{path}({each.name}=) at {place}"
