"""Talk to several variants at once, and watch where their replies part."""

import streamlit as st

from workbench.core.errors import WorkbenchError
from workbench.ui.live.earlier import show_earlier
from workbench.ui.live.room import open_room, show_room
from workbench.ui.live.settings_form import settings_form

room, settings, obstacle = open_room(), None, None
with st.sidebar:
    try:
        settings = settings_form()
    except WorkbenchError as problem:
        obstacle = str(problem)
    show_earlier()
show_room(room, settings, obstacle)
