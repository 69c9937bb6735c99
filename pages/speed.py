"""Where FP8 starts to be faster: predicted, measured and published."""

import streamlit as st

from workbench.ui.common import choices, speed_inputs
from workbench.ui.common.text import errors_shown
from workbench.ui.speed import results as speed_results
from workbench.ui.speed import sections as speed_sections

PREDICTED = {
    "Context": speed_sections.show_context,
    "Concurrency": speed_sections.show_concurrency,
    "Bandwidth": speed_sections.show_bandwidth,
    "Recommendation": speed_sections.show_recommendation,
}
RECORDED = {
    "Measurements": speed_results.show_measurements,
    "Published": speed_results.show_published,
}

with errors_shown():
    speed_results.follow_link()
    view = choices.tabs("View", "speed_view", [*PREDICTED, *RECORDED])
    if view in RECORDED:
        RECORDED[view]()
    else:
        with st.sidebar:
            question = speed_inputs.pick_question()
        if question:
            PREDICTED[view](*question)
