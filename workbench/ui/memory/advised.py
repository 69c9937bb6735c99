"""Looking at the advised flags, which stay apart from the user's own until they take them."""

import streamlit as st

from workbench.api.memory import Setup
from workbench.ui.common import asked, pickers, state
from workbench.ui.common.text import plain


def setup() -> Setup | None:
    """One server of the option in view on Overview. None where there is none."""
    own = pickers.chosen_setup()
    if not (option := asked.in_view(asked.answer(asked.question(own)))):
        return None
    served = option.setup
    st.info(
        plain(
            f"These are the flags that Overview gives {served.model.name} on the "
            f"{option.gpu}. Your own settings are unchanged. This page counts requests of the "
            f"longest length. At your load's length, {option.served.load.total_len:,} tokens, the "
            f"cache holds {int(option.served.speed.capacity_requests):,}."
        )
    )
    st.button("Show my own settings", on_click=_leave)
    st.button("Make these my settings", on_click=_take, args=[served])
    return served


def _leave() -> None:
    del st.query_params[state.ADVISED]


def _take(served: Setup) -> None:
    state.change_setup(served.flags, gpu=served.gpu.name)
