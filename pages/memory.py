"""Will it fit, and where does the memory go?"""

import streamlit as st

from workbench.api.memory import checked_plan
from workbench.api.startups import failed_before
from workbench.ui.common import addresses, asked, flags_in_force, state
from workbench.ui.common.text import errors_shown
from workbench.ui.memory import advised, answer, claims, settings, views

addresses.to_learn("memory_view")
setup = None
with st.sidebar, errors_shown():
    setup = advised.setup() if state.ADVISED in st.query_params else None
own = setup is None
if own:
    with st.sidebar, errors_shown():
        setup = settings.choose_setup()

pasted, top = st.container(), st.container()
if own:
    flags_in_force.show()
pasting = st.expander("Paste a command, a file or a log", key="paste_open", on_change="rerun")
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
        plan = checked_plan(
            paste_box.with_own_arguments(setup) if loaded else setup, asked.evidence
        )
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
