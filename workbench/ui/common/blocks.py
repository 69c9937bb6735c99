"""The blocks of text that the Speed and Cost pages are made of."""

from collections.abc import Iterable

import streamlit as st

from workbench.api.speed import SpeedComparison
from workbench.ui.common.text import plain


def lead(sentence: str) -> None:
    st.subheader(plain(sentence), anchor=False)


def bullets(sentences: Iterable[str]) -> None:
    if text := "\n".join(f"- {plain(sentence)}" for sentence in sentences):
        st.markdown(text)


def table(rows: list[dict[str, str]]) -> None:
    """A small table as Markdown, which draws in a fraction of a data grid's time."""
    lines = [list(rows[0]), *([plain(cell) for cell in row.values()] for row in rows)]
    lines.insert(1, ["---"] * len(rows[0]))
    st.markdown("\n".join(f"| {' | '.join(line)} |" for line in lines))


def show_advice(comparison: SpeedComparison) -> None:
    if advice := comparison.advice():
        st.info("\n\n".join(map(plain, advice)), icon=":material/lightbulb:")
    if parts := comparison.unvalidated:
        st.caption(
            plain(
                f"The ranges are wider than usual, as the evidence is thin for: {'; '.join(parts)}."
            )
        )
