"""A small model that runs in place of the chosen one, which stays chosen on every other page."""

from typing import Any

import streamlit as st

from workbench.api.finding_out import STAND_IN, same_model, stand_in_variants
from workbench.api.launch import too_large_to_emulate
from workbench.ui.common import state
from workbench.ui.common.text import plain
from workbench.ui.common.ways_forward import STAND_IN_NAME


def offered(engine: dict[str, Any]) -> dict[str, Any]:
    """The settings of `engine_form`, with the stand-in once the user has taken it."""
    asked = engine["model"]
    if engine["engine"] != "torch":
        return engine
    if same_model(state.get("stand_in_for"), asked):
        st.info(plain(f"{STAND_IN_NAME} is a stand-in for {asked}, and says nothing about it."))
        st.button("Stop using the stand-in", on_click=state.put, kwargs={"stand_in_for": None})
        return engine | {"model": STAND_IN, "variants": stand_in_variants(engine["variants"])}
    if too_large_to_emulate(asked):
        st.warning(plain(f"{asked} is too large for the torch engine on this machine."))
        st.button(f"Use {STAND_IN_NAME}", on_click=state.put, kwargs={"stand_in_for": asked})
    return engine
