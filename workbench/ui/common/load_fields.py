"""The fields of a load, for every page that shows one."""

import streamlit as st

from workbench.api.load import prompt_lengths
from workbench.core.load import Load
from workbench.ui.common import state
from workbench.ui.common.asked import LOAD
from workbench.ui.common.fields import field

_FROM_A_FILE = ("input_lens", "lens_estimated")
# The rate has a field of its own on each page, and only speculation has drafts to accept.
_ELSEWHERE = ("input_len", "output_len", "concurrency", "request_rate", "acceptance_rate")


def lengths_and_pace(load: Load) -> None:
    field(LOAD["input_len"], clears=_FROM_A_FILE)
    field(LOAD["output_len"])
    if load.request_rate:
        field(LOAD["concurrency"], name="concurrency_cap", label="Most at once", empty="no cap")
    else:
        field(LOAD["concurrency"], default=load.concurrency, help="Requests in flight at once.")


def server_rate() -> None:
    why = "Requests arrive at random, at this rate. Empty, each client waits for its answer."
    field(
        LOAD["request_rate"], name="server_rate", label="Requests a second, on one server", help=why
    )


def details(load: Load) -> None:
    """Every other option of a load."""
    rivals = {"length_cv": ("random_range_ratio",), "random_range_ratio": ("length_cv",)}
    for name, option in LOAD.items():
        if name not in _ELSEWHERE and (name != "burstiness" or load.request_rate):
            field(option, rivals.get(name, ()))


def prompt_file(load: Load, model: str) -> None:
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
