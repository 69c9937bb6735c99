"""A change to the user's deployment file: a diff to read, and the edited file to download."""

from typing import TYPE_CHECKING

import streamlit as st

from workbench.api.deployments import Deployment, change_to
from workbench.ui.common.text import plain

if TYPE_CHECKING:
    from workbench.api.memory import Setup


def show(deployment: Deployment, setup: "Setup") -> bool:
    """Returns False if the file cannot take these flags, so that the user needs the command."""
    change = change_to(deployment, setup)
    for note in change.notes:
        if note.severity != "info":
            st.warning(plain(note.text), icon=":material/warning:")
    if (content := change.content) is None:
        return False
    if not change.hunks:
        st.caption(plain(f"These flags need no change to {deployment.file_name}."))
        return True
    # The box drops one line end from what is copied, and a patch must end with one.
    st.code(change.patch + "\n", language="diff", wrap_lines=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the edited file",
            # Made when pressed, so that the user's values are served no sooner.
            lambda: content,
            change.file_name,
            "application/octet-stream",
            icon=":material/download:",
            on_click="ignore",
        )
        said = [note.text for note in change.notes if note.severity == "info"]
        if change.file_name != deployment.file_name:
            said.append(f"It is called {change.file_name} here: put in your file's own name.")
        if said:
            st.caption(plain(" ".join(said)))
    return True
