"""Presets that set a published claim beside what the planner computes."""

from typing import Any

import streamlit as st

from workbench.api.claims import check_claim, claims
from workbench.core.flags import FLAGS
from workbench.ui.common import choices, state
from workbench.ui.common.text import cited, plain

_CLEARED = (*FLAGS, "vllm_version", "gpu_memory_gib", "weights_gib", "measured_overhead")


def picker() -> None:
    """Choosing one only shows it. A button then takes its settings to Memory."""
    key = choices.select(
        "Check a published claim", "learn_claim", {k: v.title for k, v in claims().items()}
    )
    _show(key)
    if st.button("Open it with its own settings", help="They replace your model, GPU and flags."):
        claim = claims()[key]
        settings: dict[str, Any] = dict.fromkeys(_CLEARED) | claim.choices
        state.change_setup(None, anew=False, **settings, claim=key, memory_view=claim.view)
        st.switch_page("pages/memory.py", query_params=state.link_params())


def comparison() -> None:
    """The claim whose settings are loaded, if one's are."""
    if (key := state.get("claim")) in claims():
        _show(key)
        st.button("Close the claim", on_click=state.change_setup, kwargs={"claim": None})


def _show(key: str) -> None:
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
