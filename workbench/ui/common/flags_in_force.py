"""Every flag in force, each as a button that removes it. Flags may come from another page."""

import shlex
from collections.abc import Collection

import streamlit as st

from workbench.core.flags import VllmFlags, option
from workbench.ui.common import state
from workbench.ui.common.text import plain


def show(without: Collection[str] = ()) -> None:
    """`without` names the choices that this page does not use, or shows right beside these."""
    settings = {name: _words(name, value) for name, value in state.flags().given().items()}
    if gib := state.number("weights_gib", 0.01, 100_000):
        settings["weights_gib"] = f"weights of {gib:,.2f} GiB, as entered"
    if not (shown := [name for name in settings if name not in without]):
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.caption("In force (click to remove):", width="content")
        for name in shown:
            st.button(
                plain(settings[name]),
                key=f"remove_{name}",
                icon=":material/close:",
                icon_position="right",
                wrap=True,
                on_click=state.change_setup,
                kwargs={name: None},
            )


def _words(name: str, value: object) -> str:
    flag = VllmFlags.from_mapping({name: value})
    variables = (f"{key}={text}" for key, text in flag.to_environment().items())
    return shlex.join(flag.to_args() or variables) or f"{option(name)}={value}"
