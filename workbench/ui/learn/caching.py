"""What caching saves: reloading a cache, an API's prompt cache, and the prefix check."""

from dataclasses import replace
from typing import Any

import streamlit as st

from workbench.api import caching as api
from workbench.api.memory import Plan, Setup
from workbench.core.load import MAX_TOKENS
from workbench.core.prompt import Prompt
from workbench.ui.common import pickers, state
from workbench.ui.common.access import read_only
from workbench.ui.common.blocks import lead
from workbench.ui.common.fields import number
from workbench.ui.common.text import plain
from workbench.ui.common.uploads import prompt_upload
from workbench.views.decision import caching_charts as charts

_MOST_BREAKS_SHOWN = 5
# The label, and what an empty field means.
_PRICE_FIELDS = {
    "input_per_million": ("Input ($ per million)", None),
    "cached_per_million": ("Cached input ($ per million)", None),
    "write_per_million": ("Writing to the cache ($ per million)", "as input"),
    "storage_per_million_hour": ("Storage ($ per million an hour)", None),
    "minimum_tokens": ("Shortest cached prefix (tokens)", "none known"),
    "expiry_minutes": ("Expiry after the last use (minutes)", "held until deleted"),
}


def show_reloading(setup: Setup) -> None:
    answer = st.container()
    with st.container(horizontal=True):
        setup = pickers.with_rates(setup)
        tokens = number("Prompt (tokens)", "input_len", 4096, 1, MAX_TOKENS)
        why = "For each GPU. The default is an assumption: PCIe 4.0 x16."
        cpu = number("From CPU memory (GB/s)", "cpu_gb_s", api.CPU_MEMORY_GB_S, 0.01, 1e4, help=why)
        why = "For the whole server. The default is an assumption: one NVMe drive."
        ssd = number("From SSD (GB/s)", "ssd_gb_s", api.SSD_GB_S, 0.01, 1e4, help=why)
    found = api.reloads(setup, tokens, cpu, ssd)
    baseline = next(iter(found))
    with answer:
        lead(found[baseline].sentence(baseline))
    st.plotly_chart(charts.reload_figure(found), key="cost-chart")
    st.caption(
        f"One prompt of {tokens:,} tokens on an idle server. Loading is counted at the "
        "full rate of the link, so it is a best case."
    )


def show_api_caching() -> None:
    presets = api.price_presets()
    with st.sidebar:
        chosen = state.get("preset")
        name = chosen if chosen in presets else next(iter(presets))
        binding = state.bound("preset", name, clears=tuple(_PRICE_FIELDS))
        st.selectbox("Example to start from", list(presets), **binding)
        prefix_tokens = number("Shared prefix (tokens)", "prefix_tokens", 8000, 0, MAX_TOKENS)
        fresh_tokens = number("New in each request (tokens)", "fresh_tokens", 500, 0, MAX_TOKENS)
        rate = number("Requests an hour", "requests_per_hour", 60.0, 0.0, 1e9)
    answer = st.container()
    st.markdown(
        "**Enter your provider's prices.** The examples were checked against no price list."
    )
    with st.container(horizontal=True):
        prices = _edited(presets[name])
    bill = api.caching_bill(prices, prefix_tokens, fresh_tokens, rate)
    with answer:
        lead(bill.sentence)
    st.plotly_chart(charts.caching_figure(prices, prefix_tokens, fresh_tokens), key="cost-chart")
    st.caption(f"At this rate {bill.hit_rate:.0%} of requests hit, if they arrive at random.")


def _edited(preset: api.CachePrices) -> api.CachePrices:
    values: dict[str, Any] = {}
    for key, (label, empty) in _PRICE_FIELDS.items():
        # An emptied field needs a word of its own, or the preset's value would come back.
        emptied = empty is not None and state.get(key) == "none"
        chosen = None if emptied else state.number(key, 0, 1e9)
        value = getattr(preset, key) if chosen is None and not emptied else chosen
        binding = state.bound(
            key,
            None if value is None else float(value),
            lambda typed, empty=empty: "none" if typed is None and empty else typed,  # type: ignore[misc]
        )
        st.number_input(label, 0.0, 1e9, None, format="%g", placeholder=empty, **binding)
        values[key] = value
    return replace(preset, **values)


def show_prefix_check(setup: Setup) -> None:
    answer = st.container()
    upload = prompt_upload("Your prompts, in the order that they are sent")
    own_tokenizer = st.checkbox(
        "Count with the model's own tokenizer and chat template",
        disabled=read_only(),
        help="Downloads them from Hugging Face if need be. Otherwise tokens are estimated.",
    )
    if upload is None:
        with answer:
            lead("Upload prompts to see how much of them would hit the prefix cache.")
            st.caption(
                "A hit needs an identical start. A time stamp or a name up front defeats it."
            )
        return
    block_size = Plan(setup).layout.block_size
    model = setup.model.name if own_tokenizer and not read_only() else None
    check = _check(upload[1].prompts, model, block_size)
    with answer:
        lead(check.sentence)
    st.plotly_chart(charts.prefix_figure(check), key="cost-chart")
    st.caption(plain(f"Counted by {check.counted_by}. Nothing is taken to be evicted."))
    for each in check.breaks[:_MOST_BREAKS_SHOWN]:
        st.markdown(
            f"**Prompt {each.prompt_index + 1}** leaves prompt {each.other_index + 1} here, ahead "
            f"of at least {each.stranded_chars:,} shared characters:"
        )
        st.code(each.lines, None, wrap_lines=True)


@st.cache_data(
    max_entries=4, show_spinner="Counting tokens", hash_funcs={Prompt: Prompt.model_dump_json}
)
def _check(prompts: list[Prompt], model: str | None, block_size: int) -> api.PrefixCheck:
    return api.check_prefixes(prompts, model, block_size)
