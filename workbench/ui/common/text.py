"""Showing users' text, and errors that quote it, without Streamlit reading it as Markdown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from workbench.core.errors import WorkbenchError

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit finds links, emoji codes and arrows after unescaping; a word joiner breaks them up.
_FOUND_LATER = re.compile(r"(?<=[:@])(?=\S)|(?<=www)(?=\.)|(?<=[-<>~])(?=[->=])", re.IGNORECASE)


def plain(text: str) -> str:
    """Text for any Streamlit element that interprets Markdown."""
    escaped = _PUNCTUATION.sub(r"\\\g<0>", _FOUND_LATER.sub("\u2060", text))
    return escaped.replace("\n", "  \n")


@contextmanager
def errors_shown() -> Iterator[None]:
    """Show a failure inside the block as a message, and go on after the block."""
    try:
        yield
    except WorkbenchError as problem:
        st.error(plain(str(problem)), icon=":material/error:")
