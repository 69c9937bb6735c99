"""Will it fit, and where does the memory go?"""

import streamlit as st

from workbench.api.memory import plan_of
from workbench.ui.common.text import errors_shown
from workbench.ui.memory import answer, claims, settings, views

setup = None
with st.sidebar, errors_shown():
    setup = settings.choose_setup()

review, top = st.container(), st.container()
left, right = st.columns(2)
pasting = left.expander("Paste a command or a log", key="paste_open", on_change="rerun")
with right:
    claims.picker()
if pasting.open or "pasted_result" in st.session_state:
    # Loaded late, because the store behind it would slow the first page.
    from workbench.ui.memory import paste

    with pasting:
        paste.form()
    if "pasted_result" in st.session_state:
        with review, errors_shown():
            paste.result(setup)
claims.comparison()

if setup is None:
    top.info("Choose a model and a GPU in the sidebar, where a message says what is missing.")
else:
    with errors_shown():
        plan = plan_of(setup)
        with top:
            answer.verdict(plan)
        views.show(plan)
        answer.ways_out(plan)
        answer.command(plan)
        answer.warnings(plan)
