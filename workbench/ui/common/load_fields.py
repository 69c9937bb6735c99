"""The fields of a load, for every page that shows one."""

import streamlit as st

from workbench.api.load import keep_upload, prompt_lengths
from workbench.core.load import MAX_TOKENS, Load
from workbench.core.words import per_second
from workbench.ui.common import access, state
from workbench.ui.common.asked import LOAD
from workbench.ui.common.fields import field
from workbench.ui.common.text import errors_shown, plain

_FROM_A_FILE = ("input_lens", "lens_estimated")
# The rate has a field of its own on each page, and only speculation has drafts to accept.
_ELSEWHERE = (
    *("input_len", "output_len", "concurrency", "turns", "turn_len", "think_s"),
    *("request_rate", "acceptance_rate", "trace_speed"),
)


def lengths_and_pace(load: Load, fleet: bool = False) -> None:
    if load.recorded:
        _pace_of_trace(load, fleet)
        return
    field(LOAD["input_len"], clears=_FROM_A_FILE)
    field(LOAD["output_len"])
    field(LOAD["turns"])
    if load.turns > 1:
        field(LOAD["turn_len"], default=load.turn_len, span=(1, MAX_TOKENS))
        field(LOAD["think_s"])
    if load.request_rate:
        field(LOAD["concurrency"], name="concurrency_cap", label="Most at once", empty="no cap")
    else:
        _clients(load)


def _clients(load: Load) -> None:
    units = f"{load.unit.capitalize()}s"
    label, why = f"{units} at once", f"{units} under way. One that ends is replaced."
    field(LOAD["concurrency"], default=load.concurrency, label=label, help=why)


def _pace_of_trace(load: Load, fleet: bool) -> None:
    assert load.recorded
    if rate := load.recorded.request_rate:
        if fleet:
            st.caption(f"The trace was recorded at {per_second(rate)}.", width="content")
        else:
            field(LOAD["trace_speed"])
        return
    field(LOAD["think_s"])
    if not fleet:
        _clients(load)


def trace_file(load: Load, model: str) -> None:
    if load.recorded:
        st.button(plain(f"Stop using {load.trace}"), on_click=state.put, kwargs={"trace": None})
    upload = st.file_uploader(
        "A trace of your traffic",
        help="A CSV with the columns `time`, `input_tokens` and `output_tokens`; a Mooncake, "
        "Azure, BurstGPT, Bailian or WEKA trace; or transcripts. It replaces the load. Only its "
        "times and lengths are kept.",
        disabled=access.read_only(),
    )
    if upload and upload.file_id != st.session_state.get("trace_upload") and not access.read_only():
        with errors_shown():
            with st.spinner("Reading the trace"):
                trace_id = keep_upload(upload.getvalue(), upload.name, model)
            st.session_state["trace_upload"] = upload.file_id
            state.put(trace=trace_id, option=None, server_rate=None, trace_speed=None)
            st.rerun()


def server_rate() -> None:
    why = "Requests arrive at random, at this rate. Empty, each client waits for its answer."
    field(
        LOAD["request_rate"], name="server_rate", label="Requests a second, on one server", help=why
    )


def details(load: Load) -> None:
    """Every other option of a load."""
    rivals = {"length_cv": ("random_range_ratio",), "random_range_ratio": ("length_cv",)}
    idle = {"burstiness": not load.request_rate, "prefix_share": load.turns > 1 or load.shared_len}
    for name, option in () if load.recorded else LOAD.items():
        if name not in _ELSEWHERE and not idle.get(name):
            field(option, rivals.get(name, ()))


def prompt_file(load: Load, model: str) -> None:
    if load.recorded:
        return
    upload = st.file_uploader("Lengths from your prompts", help="They replace the prompt length.")
    if upload and upload.file_id != st.session_state.get("lengths_upload"):
        from workbench.api.prompts import open_upload

        with st.spinner("Counting tokens"):
            found = prompt_lengths(open_upload(upload.getvalue(), upload.name).prompts, model)
        st.session_state["lengths_upload"] = upload.file_id
        state.put(**{name: value or None for name, value in found.items()})
        st.rerun()
    if lengths := load.input_lens:
        st.caption(f"Prompts have {min(lengths):,} to {max(lengths):,} tokens.")
        st.button(
            "Use the mean length alone", on_click=state.put, kwargs=dict.fromkeys(_FROM_A_FILE)
        )
