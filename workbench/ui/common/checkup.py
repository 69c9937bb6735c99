"""`doctor`'s checks on a page."""

import streamlit as st

from workbench.api.doctor import Checkup, doctor
from workbench.ui.common.access import read_only
from workbench.ui.common.text import plain

_ICONS = {
    True: ":green[:material/check_circle:]",
    False: ":red[:material/error:]",
    None: ":gray[:material/remove:]",
}
_TITLES = {
    "vllm": "Installation",
    "driver": "Driver",
    "c_compiler": "Compiler",
    "python_headers": "Headers",
    "flashinfer": "FlashInfer",
    "gpu_memory": "GPU memory",
    "mig": "MIG",
    "disk": "Disk",
    "model_access": "Model",
}


def show_checkup(model: str | None = None) -> None:
    """The machine's checks at once. A model's ask Hugging Face, so they wait for a button."""
    # Visitors cannot launch, and the checks name this machine's folders.
    if read_only():
        return
    pressed = bool(st.session_state.get("checkup-again"))
    if pressed:
        _machine_checkup.clear()
    checkup = doctor(model) if pressed and model else _machine_checkup()
    # Were `expanded` to fall back to False, the fold would close by itself.
    opened = st.session_state.get("checkup-opened") or pressed or bool(checkup.failures)
    st.session_state["checkup-opened"] = opened
    with st.expander(f"Launch checks: {checkup.summary.lower()}", opened):
        for check in sorted(checkup.checks, key=lambda each: (each.ok is not False, not each.ok)):
            st.markdown(f"{_ICONS[check.ok]} **{_TITLES[check.name]}:** {_with_code(str(check))}")
        st.button("Check for this model" if model else "Check again", key="checkup-again")


@st.cache_resource(ttl=60, show_spinner=False)
def _machine_checkup() -> Checkup:
    return doctor()


def _with_code(text: str) -> str:
    """Remedies put commands between backticks."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return plain(text)
    return "".join(f"`{part}`" if index % 2 else plain(part) for index, part in enumerate(parts))
