"""Below the answer: the front page's account of this machine and of what is stored."""

import streamlit as st

from workbench.api.machine import this_machine
from workbench.api.results import list_experiments, listed_rows, title
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.checkup import show_checkup
from workbench.ui.common.text import errors_shown, plain
from workbench.ui.results.experiment_list import facts, open_link

_RECENT = 5


def show() -> None:
    left, right = st.columns([2, 1], gap="large")
    with left, errors_shown():
        _experiments()
    with right, errors_shown():
        _machine()


def _experiments() -> None:
    st.subheader("Recent experiments", anchor=False)
    listed = list_experiments(include_demo=True)
    own = listed[~listed["is_demo"]]
    if own.empty:
        st.markdown("None of your own yet. Launch one on Run, or start with the demo.")
    for row in listed_rows(own.head(_RECENT)) + listed_rows(listed[listed["is_demo"]]):
        with st.container(gap=None):
            open_link(row, plain(title(row)))
            st.caption(facts(row))
    if len(own) > _RECENT:
        st.page_link("pages/results.py", label=f"All {len(own):,} on Results")


def _machine() -> None:
    st.subheader("This machine", anchor=False)
    machine = this_machine()
    lines = {"GPU": machine.gpus, "vLLM": machine.vllm, "Engine": machine.engine}
    st.markdown("  \n".join(f"**{name}:** {plain(value)}" for name, value in lines.items()))
    st.markdown(machine.abilities)
    if machine.install_command:
        st.code(machine.install_command, language="bash", wrap_lines=True)
    show_checkup()
    if read_only():
        st.info(READ_ONLY_HELP, icon=":material/lock:")
