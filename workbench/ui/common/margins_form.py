"""The margins of a verdict, which Run and Compare share."""

import streamlit as st

from workbench.api.experiment import Margins
from workbench.api.margin_choices import MARGINS
from workbench.ui.common import state


def margins_form(usual: Margins, note: str) -> Margins:
    """The margins in the URL, or else `usual`. Changed ones are never hidden in the fold."""
    chosen = {}
    for name, choice in MARGINS.items():
        asked = state.number(f"margin_{name}", choice.least, choice.most)
        chosen[name] = type(choice.step)(getattr(usual, name) if asked is None else asked)
    margins = Margins.checked(**chosen)
    with st.expander("Margins", expanded=margins != usual):
        st.caption(note)
        for name, choice in MARGINS.items():
            st.number_input(
                choice.label,
                choice.least,
                choice.most,
                step=choice.step,
                format="%d" if isinstance(choice.step, int) else "%g",
                help=choice.meaning,
                **state.bound(f"margin_{name}", chosen[name]),
            )
        cleared = {f"margin_{name}": None for name in MARGINS}
        st.button("Reset", on_click=state.put, kwargs=cleared, disabled=margins == usual)
    return margins
