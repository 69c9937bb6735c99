"""The few changes that every page makes to Streamlit's own look."""

import streamlit as st

# Narrower margins, so that a page's answer and its chart both fit on a laptop's screen.
_MARGINS = '[data-testid="stMainBlockContainer"] { padding: 4.2rem 2.5rem 4rem; }'


def apply_style() -> None:
    st.html(f"<style>{_MARGINS}</style>")
