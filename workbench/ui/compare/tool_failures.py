"""The Compare page's section on tool calls that failed, and on every checked answer."""

import streamlit as st

from workbench.api.experiment import Experiment
from workbench.views.quality.quality_tables import checked_answers
from workbench.views.quality.tool_failures import MARKS, failures_of


def show_tool_failures(result: Experiment) -> None:
    failures = failures_of(result)
    if not failures.by_depth.empty:
        st.markdown(f"**{failures.headline}**")
        st.dataframe(failures.by_depth, hide_index=True)
    if not failures.calls.empty:
        st.dataframe(failures.calls, hide_index=True)
        st.caption(f"{MARKS} Calls that the baseline got right come first.")
    if not (answers := checked_answers(result)).empty:
        with st.expander("Every checked answer, beside the one that was expected"):
            st.dataframe(answers, hide_index=True)
