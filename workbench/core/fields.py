"""An option is one field of a dataclass.

Its command's flag, its Python keyword, its key in a URL and its widget all follow from that field.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

from workbench.core.errors import InputError
from workbench.core.options import as_flag

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    kind: type  # int, float, bool or str
    help: str
    label: str = ""  # on a page. Without one, the option gets no widget of its own
    span: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    percent: bool = False  # a page shows this share as a percentage
    step: float = 0  # of its widget, as that shows it. By default 1, or 10 for a percentage
    empty: str = ""  # what it means to leave it out, where there is no default

    def checked(self, value: Any) -> Any:
        flag = as_flag(self.name)
        if self.choices and value not in self.choices:
            raise InputError(f"{flag} must be one of {', '.join(self.choices)}, not {value!r}.")
        if not self.span:
            return value
        (least, most), whole = self.span, self.kind is int
        inside = isinstance(value, Real) and least <= float(value) <= most
        if not inside or (whole and value != int(value)):
            span = f"from {least:,} to {most:,}" if most < float("inf") else f"{least:,} or more"
            raise InputError(f"{flag} must be {'a count ' * whole}{span}, not {value}.")
        return int(value) if whole else value


def option(default: Any, kind: type, help: str, **details: Any) -> Any:
    """A dataclass field. `details` are the other fields of `Option`."""
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, **details})


@functools.cache
def options_of(*classes: type) -> dict[str, Option]:
    return {
        each.name: Option(each.name, each.default, **each.metadata)
        for declared in classes
        for each in dataclasses.fields(declared)
        if each.metadata
    }


def check_options(instance: object) -> None:
    """For `__post_init__`: refuse a value that is outside its limits."""
    declared_by: type = type(instance)
    for name, declared in options_of(declared_by).items():
        if (value := getattr(instance, name)) is not None:
            object.__setattr__(instance, name, declared.checked(value))


def given_among(values: Mapping[str, Any], *classes: type) -> dict[str, Any]:
    """Those of `values` that are options of these classes. None leaves one at its default."""
    return {name: values[name] for name in options_of(*classes) if values.get(name) is not None}


def takes_options(*classes: type) -> Callable[[Function], Function]:
    """List these options in the docstring and signature of a function that has `**options`."""

    def document(function: Function) -> Function:
        signature, doc = inspect.signature(function), inspect.getdoc(function) or ""
        *own, rest = signature.parameters.values()
        added = [
            each for each in options_of(*classes).values() if each.name not in signature.parameters
        ]
        lines = "".join(f"    {each.name}: {each.help}\n" for each in added)
        function.__doc__ = doc.replace(f"    **{rest.name}:", f"{lines}    **{rest.name}:")
        keywords = (
            rest.replace(
                name=each.name,
                kind=rest.KEYWORD_ONLY,
                default=None if each.default is dataclasses.MISSING else each.default,
                annotation=each.kind,
            )
            for each in added
        )
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords, rest])
        return function

    return document
