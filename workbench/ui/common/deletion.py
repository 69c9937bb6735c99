"""Asking before something is deleted."""

import streamlit as st

from workbench.ui.common import access


def confirmed(kind: str, identity: str, title: str, effect: str = "This cannot be undone.") -> bool:
    """A Delete button that names what will go, and then asks again.

    Both buttons are keyed by `identity`, so a press never reaches whatever is shown next.
    """
    if access.read_only():
        return False
    with st.popover("Delete", icon=":material/delete:", key=f"ask-delete-{identity}"):
        st.text(title)
        st.markdown(effect)
        return st.button(f"Delete this {kind}", key=f"delete-{identity}", type="primary")
