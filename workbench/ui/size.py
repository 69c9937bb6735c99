"""The Size page."""

import re
from dataclasses import replace

import streamlit as st

from workbench.api import memory
from workbench.api.size import FleetSize, Targets, any_split, size_for
from workbench.api.speed import Setup
from workbench.core.load import Load
from workbench.core.paths import home
from workbench.ui.common import choices, speed_inputs, state
from workbench.ui.common.blocks import bullets, lead, table
from workbench.ui.common.speed_inputs import number
from workbench.ui.common.text import plain
from workbench.views.decision.fleet import option_rows
from workbench.views.decision.fleet_chart import Latency

_MOST_OTHER_GPUS = 7
_LATENCIES: dict[str, Latency] = {"First token": "ttft", "Each token after": "tpot"}


def show_size(setup: Setup, load: Load) -> None:
    answer = st.container()
    with st.container(horizontal=True):
        why = "95% of requests must get their first token within this time."
        ttft_ms = number("First token, p95 (ms)", "ttft_ms", 2000, 1, 10**7, step=100, help=why)
        why = "95% of requests must average no more than this for each later token."
        tpot_ms = number("Each token after, p95 (ms)", "tpot_ms", 50, 1, 10**5, step=5, help=why)
        setups = tuple(map(any_split, [setup, *_on_other_gpus(setup)]))
    prices = _prices([each.gpu.name for each in setups])
    question = (setups, load, Targets(ttft_ms, tpot_ms), tuple(prices.items()))
    found = _sized(hash(question), str(home()), question)
    with answer:
        lead(found.sentence)
    if found.options:
        table(option_rows(found))
    bullets(found.details)
    if found.options:
        _show_command(found)
        latency = _LATENCIES[choices.tabs("Latency", "size_latency", list(_LATENCIES))]
        st.plotly_chart(found.chart(latency), key="size-chart")
        st.caption("Each line starts at an option, and shows what further replicas would buy.")


def _on_other_gpus(setup: Setup) -> list[Setup]:
    names = [name for name in memory.gpu_names() if name != setup.gpu.name]
    chosen = [name for name in names if name in state.get("other_gpus", "").split(",")]
    chosen = chosen[:_MOST_OTHER_GPUS]
    st.multiselect(
        "Other GPUs to compare",
        names,
        max_selections=_MOST_OTHER_GPUS,
        **state.bound("other_gpus", chosen, ",".join),
    )
    return [replace(setup, gpu=memory.find_gpu(name), overhead_shift_gib=None) for name in chosen]


def _prices(gpus: list[str]) -> dict[str, float]:
    prices = {}
    with st.container(horizontal=True):
        for name in gpus:
            key = "price_" + re.sub(r"\W+", "_", name.lower())
            dollars = state.number(key, 0, 1e4)
            st.number_input(
                plain(f"One {name} ($ an hour)"),
                0.0,
                1e4,
                None,
                step=0.1,
                placeholder="no price",
                **state.bound(key, dollars),
            )
            if dollars is not None:
                prices[name] = dollars
    return prices


@st.cache_resource(ttl=60, max_entries=16, show_spinner="Simulating each option")
def _sized(
    key: int,
    folder: str,
    _question: tuple[tuple[Setup, ...], Load, Targets, tuple[tuple[str, float], ...]],
) -> FleetSize:
    setups, load, targets, prices = _question
    return size_for(setups, load, targets, dict(prices), speed_inputs.stored_results())


def _show_command(found: FleetSize) -> None:
    labels = [f"{row['GPUs']}, {row['Precision']}" for row in option_rows(found)]
    label = st.selectbox("Command for each replica of", labels)
    option = found.options[labels.index(label)]
    st.code(option.command, language="bash", wrap_lines=True)
    if option.quality_gaps and st.button("Check its quality on Run"):
        state.put(variants=f"{option.baseline} {option.variant}")
        state.put(model=state.get("model", option.setup.model.name))
        st.switch_page("pages/run.py")
