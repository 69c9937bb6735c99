"""The margins of a verdict, which Run and Compare share."""

from typing import Any

import streamlit as st

from workbench.analysis.margins import Margins
from workbench.ui import state

# A label, and the least value, the most and the step.
_MARGIN_INPUTS: dict[str, tuple[str, Any, Any, Any]] = {
    "kl_nats": ("Mean KL (nats)", 1e-12, 100.0, 0.001),
    "flip_share": ("Clear flips (share)", 1e-12, 1.0, 0.005),
    "near_tie_nats": ("Near tie (nats)", 0.0, 100.0, 0.05),
    "task_drop": ("Task drop (share)", 0.0, 1.0, 0.01),
    "confidence": ("Level of intervals", 0.5, 0.999, 0.01),
    "min_prompts": ("Fewest prompts to approve", 3, 10**6, 1),
}


def margins_form(usual: Margins, note: str) -> Margins:
    """The margins in the URL, or else `usual`. Changed ones are never hidden in the fold."""
    chosen = {}
    for name, (_, least, most, step) in _MARGIN_INPUTS.items():
        asked = state.number(f"margin_{name}", least, most)
        chosen[name] = type(step)(getattr(usual, name) if asked is None else asked)
    margins = Margins.checked(**chosen)
    with st.expander("Margins", expanded=margins != usual):
        st.caption(note)
        for name, (label, least, most, step) in _MARGIN_INPUTS.items():
            st.number_input(
                label,
                least,
                most,
                step=step,
                format="%d" if isinstance(step, int) else "%g",
                help=Margins.model_fields[name].description,
                **state.bound(f"margin_{name}", chosen[name]),
            )
        cleared = {f"margin_{name}": None for name in _MARGIN_INPUTS}
        st.button("Reset", on_click=state.put, kwargs=cleared, disabled=margins == usual)
    return margins
