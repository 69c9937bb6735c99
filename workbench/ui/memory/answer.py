"""The verdict, the ways out, and the command to leave with."""

import re
from collections.abc import Sequence

import streamlit as st

from workbench.api.memory import Plan, Suggestion, to_compare
from workbench.ui.common import state
from workbench.ui.common.text import plain
from workbench.views.memory.caveats import split_caveats
from workbench.views.memory.plan_html import ESTIMATE_MISSES
from workbench.views.memory.plan_text import precision_words


def with_flags(text: str) -> str:
    """Text whose flags are set as code, where they can be copied as they stand."""
    parts = re.split(r"(?<![\w-])(--[a-z][a-z0-9-]*)", text)
    return "".join(f"`{part}`" if index % 2 else plain(part) for index, part in enumerate(parts))


def verdict(plan: Plan, failed: str | None = None) -> None:
    """`failed` is how this set-up really failed, which counts for more than the estimate."""
    box, icon = {
        "fits": (st.success, ":material/check_circle:"),
        "tight": (st.warning, ":material/warning:"),
        "fails": (st.error, ":material/cancel:"),
    }[plan.verdict]
    if plan.verdict == "fits" and any(each.warns for each in plan.known_faults):
        box, icon = st.warning, ":material/warning:"
    if failed and plan.verdict != "fails":
        st.error(with_flags(f"{failed} {ESTIMATE_MISSES}"), icon=":material/cancel:")
    else:
        box(with_flags(" ".join(filter(None, [plan.headline, failed]))), icon=icon)
    st.caption(
        plain(
            f"Predicted for vLLM {plan.setup.version}, with {precision_words(plan)}. Each GPU has "
            f"{plan.weights_gib:.1f} GiB of weights and {plan.kv_pool_gib:.1f} GiB of cache, which "
            f"is {plan.kv_tokens:,} tokens. The longest context that fits is "
            f"{plan.longest_context():,}."
        )
    )


def ways_out(plan: Plan) -> None:
    if plan.surely_fits:
        return
    if plan.suggestions:
        st.markdown("**Changes that fit**, each checked by planning again")
        offer(plan.suggestions)
    else:
        st.info(plan.dead_end)


def offer(suggestions: Sequence[Suggestion], key: str = "apply") -> None:
    for index, suggestion in enumerate(suggestions):
        with st.container(horizontal=True, vertical_alignment="center"):
            flags = suggestion.setup.flags
            st.button("Apply", key=f"{key}_{index}", on_click=state.change_setup, args=[flags])
            st.markdown(with_flags(suggestion.text))


def command(plan: Plan) -> None:
    st.code(plan.command, language="bash", wrap_lines=True)


def send_to_run(plan: Plan) -> None:
    if st.button("Send to Run", type="primary", help="Compare this precision with its baseline."):
        variants = [variant.name for variant in to_compare(plan.setup)]
        state.put(variants=variants, model=state.get("model", plan.setup.model.name))
        st.switch_page("pages/run.py", query_params=state.link_params())


def warnings(plan: Plan) -> None:
    shown, folded = split_caveats(plan)
    for note in shown:
        if note.severity == "info":
            st.caption(with_flags(note.text))
        else:
            st.warning(with_flags(note.text), icon=":material/warning:")
    with st.expander("How this was estimated"):
        source = f"The model's shape is from {plan.setup.model.source}."
        st.caption(plain("\n".join([*(note.text for note in folded), source])))
