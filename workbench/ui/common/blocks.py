"""A document on a page."""

from collections.abc import Iterable, Sequence

import streamlit as st

from workbench.ui.common.text import plain
from workbench.views.document import blocks as b
from workbench.views.document.html import to_html


def show(document: b.Document) -> None:
    for block in document:
        match block:
            case b.Lead(text) | b.Heading(text):
                st.markdown(f"#### {plain(text)}", anchors=False)
            case b.Warnings(items) if items:
                st.warning("\n\n".join(map(plain, items)), icon=":material/warning:")
            case b.Text(text, tone) if text:
                (st.caption if tone == "soft" else st.markdown)(plain(text))
            case b.Bullets(items):
                bullets(items)
            case b.Table(rows) if rows:
                table(rows)
            case b.Code(text, language):
                st.code(text, language=language, wrap_lines=True)
            case b.Section(title, blocks) if to_html(blocks):
                st.markdown(f"**{plain(title)}**")
                show(blocks)
            case b.Cards(cards):
                for column, card in zip(st.columns(len(cards), gap="large"), cards, strict=True):
                    with column:
                        show([card])
            case b.Grid() | b.Quote():
                st.html(to_html([block]))


def lead(sentence: str) -> None:
    st.subheader(plain(sentence), anchor=False)


def bullets(sentences: Iterable[str]) -> None:
    if text := "\n".join(f"- {plain(sentence)}" for sentence in sentences):
        st.markdown(text)


def table(rows: Sequence[dict[str, str]]) -> None:
    """A small table as Markdown, which draws in a fraction of a data grid's time."""
    lines = [[*map(plain, row)] for row in (rows[0], *(row.values() for row in rows))]
    lines.insert(1, ["---"] * len(rows[0]))
    st.markdown("\n".join(f"| {' | '.join(line)} |" for line in lines))
