"""Everything that has been kept: list it, compare it, query it, and bring more in."""

import streamlit as st

from workbench.api.results import list_experiments
from workbench.ui.common import choices
from workbench.ui.common.text import errors_shown
from workbench.ui.results import experiment_list

st.title("Results", anchor=False)
with errors_shown():
    headline = st.empty()
    view = choices.tabs(
        "View", "results", ["Experiments", "Two runs", "Over time", "SQL", "Start-ups", "Import"]
    )
    if view == "Import":
        experiment_list.show_import()
    listed = list_experiments(include_demo=True)
    own = listed[~listed["is_demo"]]
    degraded = int((own["verdict"] == "degraded").sum())
    headline.markdown(
        f"**{len(own):,} {'experiment is' if len(own) == 1 else 'experiments are'} kept**, "
        f"{degraded or 'none'} with a degraded variant."
        if len(own)
        else "**You have no experiments yet.** Launch one on Run, import one, or try the demo."
    )
    if view == "Experiments":
        experiment_list.show_experiments(listed)
    elif view == "Two runs":
        from workbench.ui.results.run_pair import show_run_pair

        show_run_pair(listed)
    elif view == "Over time":
        from workbench.ui.results.trend import show_trend

        show_trend(listed)
    elif view == "Start-ups":
        from workbench.ui.results.startup_list import show_startups

        show_startups()
    elif view == "SQL":
        from workbench.ui.results.sql_box import show_sql

        show_sql(has_own_results=len(own) > 0)
