"""A change to the user's deployment file: a diff to read, and the edited file to download."""

from typing import TYPE_CHECKING

import streamlit as st

from workbench.api.deployments import Deployment, change_to
from workbench.ui.common.text import plain

if TYPE_CHECKING:
    from workbench.api.memory import Setup


def show(deployment: Deployment, setup: "Setup") -> bool:
    """Returns False if the file cannot take these flags, so that the user needs the command."""
    name = deployment.file_name
    if (change := change_to(deployment, setup)) is None:
        st.caption(plain(f"These flags cannot be written into {name}. Use the command."))
        return False
    if not change.hunks:
        st.caption(plain(f"These flags need no change to {name}."))
        return True
    st.code(change.hunks, language="diff", wrap_lines=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the edited file",
            # Made when pressed, so that the user's values are served no sooner.
            lambda: change.content,
            name,
            "application/octet-stream",
            icon=":material/download:",
            on_click="ignore",
        )
        if change.notes:
            st.caption(plain(" ".join(note.text for note in change.notes)))
    return True
