"""The margins of a verdict, which Run and Compare share."""

import streamlit as st

from workbench.api.experiment import Margins
from workbench.core.fields import options_of
from workbench.core.run_options import (
    ForMargins,
)
from workbench.ui.common import state
from workbench.ui.common.fields import field, value_of

_OPTIONS = {key.removeprefix("margin_"): each for key, each in options_of(ForMargins).items()}
_KEYS = list(options_of(ForMargins))


def margins_form(usual: Margins, note: str, page: str = "run") -> Margins:
    """The margins in the URL, or else `usual`. Changed ones are never hidden in the fold."""
    _keep_apart(page)
    asked = {
        name: value for name, each in _OPTIONS.items() if (value := value_of(each)) is not None
    }
    margins = Margins.checked(**dict(usual) | asked)
    # Were `expanded` to fall back to False, the fold would close under the user's hand.
    fold = f"margins-{page}"
    opened = st.session_state.get(f"{fold}-opened") or margins != usual
    st.session_state[f"{fold}-opened"] = opened
    with st.expander("Margins", expanded=opened, key=fold):
        st.caption(note)
        for name, each in _OPTIONS.items():
            field(each, default=getattr(usual, name))
        cleared = dict.fromkeys(_KEYS)
        st.button("Reset", on_click=state.put, kwargs=cleared, disabled=margins == usual)
    return margins


def _keep_apart(page: str) -> None:
    """Links to both pages use the same keys, but what is tried on one must not reach the other."""
    last = st.session_state.get("margins-page", page)
    st.session_state["margins-page"] = page
    kept = st.session_state.setdefault("margins-kept", {})
    if last != page:
        state.put(**kept.get(page, dict.fromkeys(_KEYS)))
    kept[page] = {key: state.get(key) for key in _KEYS}
