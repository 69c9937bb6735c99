"""The Cost page's views."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import streamlit as st

from workbench.api import cost as api
from workbench.core.load import MAX_TOKENS, Load
from workbench.core.prompt import Prompt
from workbench.ui.common import speed_inputs, state
from workbench.ui.common.access import read_only
from workbench.ui.common.blocks import bullets, lead, show_advice, table
from workbench.ui.common.speed_inputs import number
from workbench.ui.common.text import cited, plain
from workbench.ui.common.uploads import prompt_upload
from workbench.views.decision import cost_charts as charts
from workbench.views.decision.cost_tables import break_lines, serving_row
from workbench.views.performance.prediction import load_words

if TYPE_CHECKING:
    from workbench.memory.setup import Setup

_EXAMPLE_GPU_PER_HOUR = 2.5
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


def show_serving(setup: "Setup", load: Load) -> None:
    answer = st.container()
    with st.container(horizontal=True):
        why = "The default is only an example. Enter what you pay for one GPU."
        price = number(
            "GPU price ($ an hour)",
            "gpu_per_hour",
            _EXAMPLE_GPU_PER_HOUR,
            0.0,
            1e4,
            step=0.1,
            help=why,
        )
        why = "The share of paid hours in which the server carries this load."
        busy = number("Busy (%)", "busy_percent", 100, 1, 100, help=why)
        why = "Users are counted while each still gets this many. 0 counts all that fit."
        pace = number("Tokens/s for each user", "min_tokens_per_s", 20, 0, 10_000, help=why)
    pricing = api.Pricing(price, busy / 100)
    priced = api.price_serving(setup, load, pricing, pace, speed_inputs.stored_points())
    with answer:
        lead(priced.sentence)
    st.plotly_chart(charts.serving_figure(priced.costs), key="cost-chart")
    table([serving_row(each) for each in priced.costs])
    bullets(priced.caveats)
    st.caption(
        f"Under this load: {load_words(load)}. Both costs are the whole bill, divided by "
        "different tokens."
    )
    show_advice(priced.comparison)


def show_reloading(setup: "Setup", load: Load) -> None:
    answer = st.container()
    with st.container(horizontal=True):
        why = "For each GPU. The default is an assumption: PCIe 4.0 x16."
        cpu = number("From CPU memory (GB/s)", "cpu_gb_s", api.CPU_MEMORY_GB_S, 0.01, 1e4, help=why)
        why = "For the whole server. The default is an assumption: one NVMe drive."
        ssd = number("From SSD (GB/s)", "ssd_gb_s", api.SSD_GB_S, 0.01, 1e4, help=why)
    found = api.reloading(setup, load, cpu, ssd)
    with answer:
        lead(found.sentence)
    st.plotly_chart(charts.reload_figure(found.reloads), key="cost-chart")
    st.caption(
        f"One prompt of {load.input_len:,} tokens on an idle server. Loading is counted at the "
        "full rate of the link, so it is a best case."
    )


def show_api_caching() -> None:
    presets = api.price_presets()
    with st.sidebar:
        chosen = state.get("preset")
        name = chosen if chosen in presets.presets else next(iter(presets.presets))
        binding = state.bound("preset", name, clears=tuple(_PRICE_FIELDS))
        st.selectbox("Prices", list(presets.presets), **binding)
        prefix_tokens = number("Shared prefix (tokens)", "prefix_tokens", 8000, 0, MAX_TOKENS)
        fresh_tokens = number("New in each request (tokens)", "fresh_tokens", 500, 0, MAX_TOKENS)
        rate = number("Requests an hour", "requests_per_hour", 60.0, 0.0, 1e9, step=1.0)
        with st.expander("Edit the prices"):
            prices = _edited(presets.presets[name])
    bill = api.caching_bill(prices, prefix_tokens, fresh_tokens, rate)
    lead(bill.sentence)
    st.plotly_chart(charts.caching_figure(prices, prefix_tokens, fresh_tokens), key="cost-chart")
    st.caption(
        cited(
            f"At this rate {bill.hit_rate:.0%} of requests hit, if they arrive at random. Preset "
            f"recorded on {presets.recorded}. Source: {presets.source}"
        )
    )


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


def show_prefix_check(setup: "Setup", load: Load) -> None:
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
    block_size = api.baseline_block_size(setup, load)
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
        st.code(break_lines(each), None, wrap_lines=True)


@st.cache_data(
    max_entries=4, show_spinner="Counting tokens", hash_funcs={Prompt: Prompt.model_dump_json}
)
def _check(prompts: list[Prompt], model: str | None, block_size: int) -> api.PrefixCheck:
    return api.check_prefixes(prompts, model, block_size)
