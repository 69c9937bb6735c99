"""What a million tokens cost, and what caching saves."""

import streamlit as st

from workbench.ui import cost as cost_sections
from workbench.ui.common import choices, speed_inputs
from workbench.ui.common.text import errors_shown

OWN_SERVER = {
    "Serving": cost_sections.show_serving,
    "Reloading a cache": cost_sections.show_reloading,
    "Prefix check": cost_sections.show_prefix_check,
}

with errors_shown():
    view = choices.tabs("View", "cost_view", [*OWN_SERVER, "API caching"])
    if view in OWN_SERVER:
        with st.sidebar:
            question = speed_inputs.pick_question()
        if question:
            OWN_SERVER[view](*question)
    else:
        cost_sections.show_api_caching()
