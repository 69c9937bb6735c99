"""Will it fit, and where does the memory go?"""

import streamlit as st

from workbench.api.memory import plan_of
from workbench.api.startups import failed_before
from workbench.ui.common import flags_in_force
from workbench.ui.common.text import errors_shown
from workbench.ui.memory import answer, claims, settings, views

setup = None
with st.sidebar, errors_shown():
    setup = settings.choose_setup()

pasted, top = st.container(), st.container()
flags_in_force.show()
left, right = st.columns(2)
pasting = left.expander("Paste a command, a file or a log", key="paste_open", on_change="rerun")
with right:
    claims.picker()
review, loaded = None, "pasted_result" in st.session_state
if pasting.open or loaded:
    # Loaded late, because the readers behind it would slow the first page.
    from workbench.ui.common import paste_box
    from workbench.ui.memory import paste

    with pasting:
        paste_box.form()
    if loaded:
        with pasted:
            review = paste.result(setup)
claims.comparison()

if setup is None:
    top.info("Choose a model and a GPU in the sidebar, where a message says what is missing.")
else:
    with errors_shown():
        plan = plan_of(paste_box.with_own_arguments(setup) if loaded else setup)
        with top:
            failed = None
            with errors_shown():
                failed = failed_before(setup, review)
            answer.verdict(plan, failed)
        views.show(plan)
        answer.ways_out(plan)
        answer.command(plan)
        if loaded:
            paste.change(setup)
        answer.send_to_run(plan)
        answer.warnings(plan)
