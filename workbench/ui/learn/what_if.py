"""What a model's cache would be with another kind of attention, or without paging."""

import re

import streamlit as st

from workbench.api import memory
from workbench.api.memory import Plan, Setup
from workbench.core.errors import InputError
from workbench.ui.common import state
from workbench.ui.common.text import plain
from workbench.views.memory import charts

_MIX_PART = re.compile(r"(\d{1,9}):(\d{1,6}(?:\.\d{1,6})?)%?")


def show_attention(setup: Setup) -> None:
    plan = Plan(setup)
    st.plotly_chart(charts.attention_kinds(memory.attention_kinds(plan)), key="memory-chart")
    st.caption(
        "The same layers and weights, on each GPU. Multi-head keeps a key and value for every "
        "head. Grouped-query shares them: the model's own groups, or 8. Latent keeps one vector, "
        "the model's own or DeepSeek's 576 values, on every tensor-parallel GPU."
    )


def show_paging(setup: Setup) -> None:
    plan = Plan(setup)
    usual = " ".join(f"{n}:{share:g}" for n, share in memory.usual_mix(plan.max_model_len).items())
    text = st.text_input(
        "Mix of request lengths (tokens:share)",
        placeholder=usual,
        help="For example `1000:80 8000:20` is 80% of requests at 1,000 tokens and 20% at 8,000.",
        **state.bound("length_mix", state.get("length_mix", "")),
    )
    mix: dict[int, float] = {}
    for word in re.sub(r"\s*:\s*", ":", text or usual).split():
        if not (found := _MIX_PART.fullmatch(word.rstrip(",;"))):
            raise InputError(
                f"Write each part as tokens:share, such as 1000:80, not {word[:30]!r}."
            )
        mix[int(found[1])] = mix.get(int(found[1]), 0) + float(found[2])
    schemes = memory.allocations(plan, mix)
    if not plan.num_blocks:
        st.info(plain(f"There is nothing to draw, as there is no cache to share. {plan.headline}"))
        return
    st.plotly_chart(charts.allocations(schemes), key="memory-chart")
    st.caption(
        f"Paging hands out blocks as a request grows. Older servers reserved all "
        f"{plan.max_model_len:,} tokens for each. “Used” is the share that holds real tokens."
    )
