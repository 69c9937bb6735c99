"""The Live page's sidebar."""

import streamlit as st

from workbench.api.chat import MAX_REPLY_TOKENS, REPLY_TOKENS, LiveSpec
from workbench.api.launch import engine_fields
from workbench.api.run_choices import MAX_SEED, MAX_TEMPERATURE
from workbench.core.errors import InputError
from workbench.ui.common import choices, stand_in, state
from workbench.ui.run.engine_form import engine_form

_THINKING = {"template": "As the template has it", "on": "On", "off": "Off"}


def settings_form() -> LiveSpec:
    """Draws the settings for the next turn."""
    blind = state.get("blind") == "True"
    st.toggle(
        "Blind vote",
        help="Shuffles the replies and hides their labels until the room has voted.",
        **state.bound("blind", blind),
    )
    temperature = state.number("temperature", 0, MAX_TEMPERATURE) or 0.0
    max_tokens = int(state.number("reply_tokens", 1, MAX_REPLY_TOKENS) or REPLY_TOKENS)
    seed = int(state.number("seed", 0, MAX_SEED) or 0)
    with st.expander("System prompt and sampling"):
        # Not in the URL, where a link could put words in the model's mouth unseen.
        system = st.text_area(
            "System prompt", st.session_state.get("live_system", ""), key="system"
        )
        st.session_state["live_system"] = system
        st.slider(
            "Temperature",
            0.0,
            float(MAX_TEMPERATURE),
            step=0.1,
            help="0 is greedy. Above it, every variant samples with the same seed.",
            **state.bound("temperature", temperature),
        )
        st.number_input("Seed", 0, MAX_SEED, disabled=not temperature, **state.bound("seed", seed))
        st.number_input(
            "Longest reply (tokens)", 1, MAX_REPLY_TOKENS, **state.bound("reply_tokens", max_tokens)
        )
        thinking = choices.select("Thinking", "thinking", _THINKING)
    engine = stand_in.offered(engine_form())
    if not all(engine.get("urls", ())):
        raise InputError("Give the URL of each variant's server, in the sidebar.")
    return LiveSpec.checked(
        **engine_fields(**engine),
        system=system.strip(),
        max_tokens=max_tokens,
        temperature=temperature,
        seed=seed,
        thinking={"on": True, "off": False}.get(thinking),
        blind=blind,
    )
