"""What is shown to a room: what-ifs, published claims, and what caching saves."""

import streamlit as st

from workbench.ui.common import choices, flags_in_force, pickers
from workbench.ui.common.text import errors_shown
from workbench.ui.learn import caching, published, what_if
from workbench.ui.memory import claims

OF_A_MODEL = {
    "What if: attention": what_if.show_attention,
    "What if: no paging": what_if.show_paging,
    "Reloading a cache": caching.show_reloading,
    "Prefix check": caching.show_prefix_check,
}
GENERAL = {"API caching": caching.show_api_caching, "Published claims": published.show}

with errors_shown():
    view = choices.tabs("View", "learn_view", [*OF_A_MODEL, *GENERAL])
    if view in GENERAL:
        GENERAL[view]()
    else:
        with st.sidebar:
            setup = pickers.pick_setup()
            flags_in_force.show()
        if setup:
            claims.comparison()
            OF_A_MODEL[view](setup)
