"""How many GPUs a rate of requests needs, and how many of them FP8 saves."""

import streamlit as st

from workbench.ui.common import speed_inputs
from workbench.ui.common.text import errors_shown
from workbench.ui.size import show_size

with errors_shown():
    with st.sidebar:
        question = speed_inputs.pick_question(for_fleet=True)
    if question:
        show_size(*question)
