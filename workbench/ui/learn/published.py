"""What others have published, beside what the planner computes."""

import streamlit as st

from workbench.api.queries import published_comparisons
from workbench.ui.common.text import cited, plain
from workbench.ui.memory import claims


def show() -> None:
    claims.picker()
    st.markdown("**Published figures:** other people's measurements, not results of this tool.")
    for each in published_comparisons():
        where = f" ({each.model} on {each.gpu})" if each.model and each.gpu else ""
        st.markdown(
            f"**{plain(each.title)}**{plain(where)}. {plain(each.claim)} "
            f":gray[Published: {cited(each.source)}]"
        )
