"""Talk to several variants at once, and watch where their replies part."""

import streamlit as st

from workbench.api.chat import LiveSpec
from workbench.core.errors import WorkbenchError
from workbench.ui.live.room import show_earlier, show_room
from workbench.ui.live.settings_form import settings_form

with st.sidebar:
    try:
        settings, obstacle = settings_form(), None
    except WorkbenchError as problem:
        settings, obstacle = LiveSpec(), str(problem)
    show_earlier()
show_room(settings, obstacle)
