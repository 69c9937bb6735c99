"""Number fields whose values stand in the URL, from the options that declare them."""

from dataclasses import MISSING, replace
from typing import Any, TypeVar

import streamlit as st

from workbench.core.fields import Option
from workbench.ui.common import state

Number = TypeVar("Number", int, float)
# A browser's number field has no infinity.
_LARGEST = 2**32


def value_of(option: Option) -> Any:
    """As the URL has it, or None."""
    assert option.span
    chosen = state.number(option.name, *option.span)
    return None if chosen is None else option.kind(chosen)


def field(option: Option, clears: tuple[str, ...] = (), **changes: Any) -> Any:
    """Draw it and return its value. `changes` are to the option, such as another `name`."""
    option = replace(option, **changes)
    assert option.span
    value = value_of(option)
    if value is None and option.default is not MISSING:
        value = option.default
    scale = 100 if option.percent else 1
    least, most = (option.kind(_rounded(scale * min(end, _LARGEST))) for end in option.span)

    def to_choice(typed: float | None) -> float | None:
        return typed and _rounded(typed / scale) if option.kind is float else typed

    shown = None if value is None else option.kind(_rounded(scale * value))
    st.number_input(
        option.label,
        least,
        most,
        None if option.default is None else "min",
        step=option.kind(option.step or (10 if option.percent else 1)),
        format="%g" if option.kind is float else "%d",
        placeholder=option.empty,
        help=option.help,
        **state.bound(option.name, shown, to_choice, clears),
    )
    return value


def number(
    label: str, key: str, default: Number, least: Number, most: Number, help: str = ""
) -> Number:
    """For a setting of one page alone."""
    value: Number = field(Option(key, default, type(default), help, label, (least, most)))
    return value


def _rounded(value: float) -> float:
    """99.9 / 100 is a little more than 0.999."""
    return float(f"{value:.12g}")
