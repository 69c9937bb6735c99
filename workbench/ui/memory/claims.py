"""Presets that set a published claim beside what the planner computes."""

from typing import Any

import streamlit as st

from workbench.api.claims import check_claim, claims
from workbench.core.flags import FLAGS
from workbench.ui.common import state
from workbench.ui.common.text import cited, plain

_CLEARED = (*FLAGS, "vllm_version", "gpu_memory_gib", "weights_gib", "measured_overhead")


def picker() -> None:
    chosen = state.get("claim")
    binding = state.bound("claim", chosen if chosen in claims() else None)
    st.selectbox(
        "Check a published claim",
        list(claims()),
        index=None,
        format_func=lambda key: claims()[key].title,
        placeholder="Check a published claim",
        label_visibility="collapsed",
        **binding | {"on_change": lambda: _load(st.session_state[binding["key"]])},
    )


def _load(key: str | None) -> None:
    if not key:
        state.change_setup(claim=None)
        return
    choices: dict[str, Any] = dict.fromkeys(_CLEARED) | claims()[key].choices
    state.change_setup(None, anew=False, **choices, claim=key, memory_view=claims()[key].view)


def comparison() -> None:
    key = state.get("claim")
    if key not in claims():
        return
    claim = claims()[key]
    with st.container(border=True):
        st.markdown(f"**The claim.** {plain(claim.claim)}")
        rows = [
            {
                "Figure": figure.label,
                "Published": figure.published,
                "Predicted here": figure.predicted or "not computed",
            }
            for figure in check_claim(key)
        ]
        st.dataframe(rows, hide_index=True)
        st.markdown(f"**The gap.** {plain(claim.gap)}")
        st.caption(cited(f"Source: {claim.source}. The table keeps the claim's own settings."))
