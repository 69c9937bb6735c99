"""The Live page's sidebar."""

import streamlit as st

from workbench.api.chat import MAX_REPLY_TOKENS, REPLY_TOKENS, LiveSpec
from workbench.api.launch import engine_fields
from workbench.core.errors import InputError
from workbench.core.fields import options_of
from workbench.core.run_options import (
    ForOutputs,
)
from workbench.ui.common import choices, stand_in, state
from workbench.ui.common.fields import field, number
from workbench.ui.run.engine_form import engine_form, fill_engine_form

SYSTEM_KEY = "live_system"
_THINKING = {"template": "As the template has it", "on": "On", "off": "Off"}


def settings_form() -> LiveSpec:
    """Draws the settings for the next turn."""
    blind = state.get("blind") == "True"
    st.toggle(
        "Blind vote",
        help="Shuffles the replies and hides their labels until the room has voted.",
        **state.bound("blind", blind),
    )
    with st.expander("System prompt and sampling"):
        # Not in the URL, where a link could put words in the model's mouth unseen.
        system = st.text_area("System prompt", key=SYSTEM_KEY, persist_state="session")
        options = options_of(ForOutputs)
        temperature = field(options["temperature"], help="0 always takes the likeliest token.")
        seed = field(options["seed"])
        label = "Longest reply (tokens)"
        max_tokens = number(label, "reply_tokens", REPLY_TOKENS, 1, MAX_REPLY_TOKENS)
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


def fill_form(settings: LiveSpec) -> None:
    """Have the form show a chat's settings. Call it before the form is drawn."""
    st.session_state[SYSTEM_KEY] = settings.system
    state.put(
        blind=settings.blind or None,
        temperature=settings.temperature or None,
        seed=settings.seed or None,
        reply_tokens=None if settings.max_tokens == REPLY_TOKENS else settings.max_tokens,
        thinking={True: "on", False: "off", None: None}[settings.thinking],
    )
    fill_engine_form(settings)
