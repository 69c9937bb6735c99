"""Choices that stand in the URL and carry from page to page.

Streamlit empties the URL's query on a change of page, so a copy is kept in the session.
"""

from collections.abc import Callable
from typing import Any

import streamlit as st

from workbench.core.errors import InputError
from workbench.core.flags import FLAGS, VllmFlags
from workbench.ui.common.text import plain


def _carried() -> dict[str, str]:
    choices: dict[str, str] = st.session_state.setdefault("carried_choices", {})
    return choices


def get(key: str, default: Any = None) -> Any:
    """The choice as text, or `default`. A carried choice is written into this page's URL."""
    if value := st.query_params.get(key):
        _carried()[key] = value
    elif value := _carried().get(key):
        st.query_params[key] = value
    return value or default


def put(**values: Any) -> None:
    """Set choices. None, or an empty value, removes one."""
    for key, value in values.items():
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if value is None or not text:
            _carried().pop(key, None)
            st.query_params.pop(key, None)
        else:
            _carried()[key] = text
            if st.query_params.get(key) != text:
                st.query_params[key] = text


def link_params() -> dict[str, str]:
    """Every choice so far, for a link to another page."""
    return _carried() | st.query_params.to_dict()


def bound(
    key: str,
    shown: Any,
    to_choice: Callable[[Any], Any] = lambda value: value,
    clears: tuple[str, ...] = (),
) -> Any:
    """Arguments for a widget that shows `shown`, and stores what the user picks under `key`.

    A pick removes the choices in `clears`, which belonged to the one before it.
    """
    widget = f"widget_{key}"
    st.session_state[widget] = shown

    def store() -> None:
        put(**dict.fromkeys(clears), **{key: to_choice(st.session_state[widget])})

    return {"key": widget, "on_change": store}


def number(key: str, least: float, most: float) -> float | None:
    """A numeric choice. One that is out of range is dropped, with a message."""
    text = get(key)
    try:
        if text is None or least <= float(text) <= most:
            return None if text is None else float(text)
    except ValueError:
        pass
    _drop(key, f"{key} must be a number from {least:,} to {most:,}, not {text[:40]!r}.")
    return None


def flags() -> VllmFlags:
    """The flags chosen so far. One that cannot be read is dropped, with a message."""
    values = {name: value for name in FLAGS if (value := get(name)) is not None}
    for name, value in list(values.items()):
        try:
            VllmFlags(**{name: value})
        except InputError as problem:
            _drop(name, str(problem))
            del values[name]
    return VllmFlags(**values)


def put_flags(chosen: VllmFlags) -> None:
    """Replace every flag."""
    put(**vars(chosen))


def _drop(key: str, reason: str) -> None:
    put(**{key: None})
    st.warning(plain(f"{reason} That setting was left out."), icon=":material/warning:")
