"""Widgets for one choice among a few, which stands in the URL once the user has made it."""

from collections.abc import Sequence

import streamlit as st

from workbench.ui.common import state


def tabs(label: str, key: str, names: Sequence[str]) -> str:
    """Unlike `st.tabs`, this lets a page draw only the view that is open."""
    chosen = _chosen(key, names)
    st.segmented_control(
        label, names, required=True, label_visibility="collapsed", **state.bound(key, chosen)
    )
    return chosen


def select(label: str, key: str, titles: dict[str, str]) -> str:
    chosen = _chosen(key, list(titles))
    st.selectbox(label, titles, format_func=titles.__getitem__, **state.bound(key, chosen))
    return chosen


def _chosen(key: str, options: Sequence[str]) -> str:
    asked: str = state.get(key, "")
    return asked if asked in options else options[0]
