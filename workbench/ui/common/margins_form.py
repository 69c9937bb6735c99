"""The margins of a verdict, which Run and Compare share."""

import streamlit as st

from workbench.api.experiment import Margins
from workbench.api.margin_choices import MARGINS
from workbench.ui.common import state

# URLs and stores hold these as shares.
_PERCENT_LABELS = {
    "flip_share": "Clear flips (%)",
    "task_drop": "Task drop (% points)",
    "confidence": "Level of intervals (%)",
}
_KEYS = [f"margin_{name}" for name in MARGINS]


def margins_form(usual: Margins, note: str, page: str = "run") -> Margins:
    """The margins in the URL, or else `usual`. Changed ones are never hidden in the fold."""
    _keep_apart(page)
    chosen = {}
    for name, choice in MARGINS.items():
        asked = state.number(f"margin_{name}", choice.least, choice.most)
        chosen[name] = type(choice.step)(getattr(usual, name) if asked is None else asked)
    margins = Margins.checked(**chosen)
    # Were `expanded` to fall back to False, the fold would close under the user's hand.
    fold = f"margins-{page}"
    opened = st.session_state.get(f"{fold}-opened") or margins != usual
    st.session_state[f"{fold}-opened"] = opened
    with st.expander("Margins", expanded=opened, key=fold):
        st.caption(note)
        for name, value in chosen.items():
            _margin_input(name, value)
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


def _margin_input(name: str, value: float) -> None:
    choice = MARGINS[name]
    scale = 100 if name in _PERCENT_LABELS else 1

    def times(number: float, factor: float) -> float:
        """Rounded, as 99.9 / 100 is a little more than 0.999."""
        return number if factor == 1 else float(f"{number * factor:.12g}")

    st.number_input(
        _PERCENT_LABELS.get(name, choice.label),
        times(choice.least, scale),
        times(choice.most, scale),
        step=times(choice.step, scale),
        format="%d" if isinstance(choice.step, int) else "%g",
        help=choice.meaning.removesuffix(", as a share"),
        **state.bound(f"margin_{name}", times(value, scale), lambda typed: times(typed, 1 / scale)),
    )
