"""Read an experiment's verdicts, and its outputs token by token."""

import streamlit as st

from workbench.ui.common import choices, downloads
from workbench.ui.common.margins_form import margins_form
from workbench.ui.common.text import errors_shown
from workbench.ui.compare import comparison, quality_sections

with errors_shown():
    # Titles are too long for the sidebar.
    result = comparison.pick_experiment()
    with st.sidebar:
        note = "The verdicts on this page follow these. The stored ones do not change."
        margins = margins_form(result.margins, note, "compare") if result else None
        if result:
            downloads.report_buttons(result.experiment_id, margins)
    if result is None or margins is None:
        st.page_link("pages/run.py", label="Nothing to compare yet. Launch a comparison on Run.")
        st.stop()

    assessments = result.assess(margins)
    comparison.show_headline(result, assessments, margins)
    views = {
        "Tokens": lambda: comparison.show_tokens(result, assessments, margins),
        "Verdicts": lambda: quality_sections.show_statistics(result, assessments, margins),
        "Tasks": lambda: quality_sections.show_tasks(result, assessments),
        "Why": lambda: quality_sections.show_why(result, assessments, margins),
        "Engine": lambda: quality_sections.show_engine(result),
    }
    names = (
        sorted(views, key=lambda name: name != "Why") if result.cache_trials is not None else views
    )
    views[choices.tabs("View", "section", list(names))]()
