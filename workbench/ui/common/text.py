"""Showing users' text, and errors that quote it, without Streamlit reading it as Markdown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from workbench.core.errors import WorkbenchError
from workbench.core.options import naming

_FIELDS = {
    "gpu": "the GPU",
    "gpu_memory_gib": "GPU memory",
    "input_len": "the prompt's length",
    "output_len": "the output's length",
    "request_rate": "requests a second",
    "ttft_ms": "the time to first token",
    "tpot_ms": "the time per output token",
}
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit finds addresses, emoji codes and arrows after unescaping, but only within one piece of
# text. An empty span parts the pieces, and adds no character to what is copied.
_EMPTY_SPAN = ":red[]"
_INSIDE_A_LINK_OR_CODE = re.compile(
    r"(?<=:)(?=//|(?!\d\d:)[\w+-]+:)|(?<=@)(?=[\w-])|(?<=www)(?=\.)", re.IGNORECASE
)
_ARROW = re.compile(r"(?<![-<>=~])([-<>=~]{2,})(?!\S)")
_ADDRESS = re.compile(r"(https?://[^\s<>()]*[^\s<>().,;:]|arXiv \d{4}\.\d{4,5})")


def plain(text: str) -> str:
    """Text for any Streamlit element that interprets Markdown. It shows and copies as it is."""
    parts = _ARROW.split(text)
    return "".join(
        _apart(list(part) if index % 2 else _INSIDE_A_LINK_OR_CODE.split(part))
        for index, part in enumerate(parts)
    ).replace("\n", "  \n")


def cited(text: str) -> str:
    """Like `plain`, with addresses as links. Only for sources that we ship, never users' text."""
    parts = _ADDRESS.split(text)
    return "".join(_link(part) if index % 2 else plain(part) for index, part in enumerate(parts))


def _link(name: str) -> str:
    return f"[{plain(name)}]({name.replace('arXiv ', 'https://arxiv.org/abs/')})"


def _apart(pieces: list[str]) -> str:
    return _EMPTY_SPAN.join(_PUNCTUATION.sub(r"\\\g<0>", piece) for piece in pieces)


def _field(option: str) -> str:
    return f"the field for {_FIELDS.get(option, option.replace('_', ' '))}"


@contextmanager
def errors_shown() -> Iterator[None]:
    """Show a failure inside the block as a message, and go on after the block."""
    try:
        with naming(_field):
            yield
    except WorkbenchError as problem:
        st.error(plain(str(problem)), icon=":material/error:")
