"""The question and its answer on one screen, then this machine and recent experiments."""

import streamlit as st

from workbench.ui.common import style
from workbench.ui.common.text import errors_shown
from workbench.ui.overview import question

style.tighten()
with st.container(horizontal=True, vertical_alignment="center"):
    lead = st.container()
    pasting = st.popover("Paste a deployment", key="paste_open", on_change="rerun")
pasted = "pasted_result" in st.session_state
if not pasted:
    lead.markdown("**Should this model, on this GPU, for your prompts, move to FP8?**")
setup = None
with errors_shown():
    setup = question.ask()

# Imported late, so that the question is on screen while the store's libraries load.
from workbench.ui.common import paste_box  # noqa: E402
from workbench.ui.overview import answer, below  # noqa: E402

if pasting.open:
    with pasting, st.container(width=560):
        paste_box.form()
if pasted:
    with lead.container(horizontal=True, vertical_alignment="center"):
        with st.container():
            paste_box.summary()
            if paste_box.loaded_log():
                st.markdown("The settings were filled in from the log. Memory has its review.")
        paste_box.dismiss_button()
if setup:
    with errors_shown():
        answer.show(setup)
st.divider()
below.show()
