"""The production load behind a report's saving."""

from typing import TypedDict

import streamlit as st

from workbench.api import memory
from workbench.core.load import MAX_TOKENS
from workbench.ui.common import state


class ReportLoad(TypedDict, total=False):
    """Keywords of `workbench.report`."""

    gpu: str
    request_rate: float
    input_len: int
    output_len: int
    prefix_share: float
    ttft_ms: float
    tpot_ms: float
    price: float | None


def report_form() -> ReportLoad:
    """Empty until the whole load is given: a report never rests on a default load."""
    names = memory.gpu_names()
    gpu = chosen if (chosen := state.get("report_gpu")) in names else None
    box = st.popover("Production load", help="With one, the report says what FP8 saves.")
    with box:
        st.selectbox("GPU in production", names, None, **state.bound("report_gpu", gpu))
        rate = _number("Requests a second", "request_rate", 0.0001, 1e6)
        input_len = _number("Mean prompt (tokens)", "input_len", 1, MAX_TOKENS)
        output_len = _number("Mean output (tokens)", "output_len", 1, MAX_TOKENS)
        ttft_ms = _number("First token within (ms, p95)", "ttft_ms", 0.1, 1e7)
        tpot_ms = _number("Each later token within (ms, p95)", "tpot_ms", 0.1, 1e7)
        cached = _number("Cached share of a prompt (%)", "prefix_percent", 0, 100, "optional")
        price = _number("Dollars for a GPU hour", "price", 0.0, 1e4, "optional")
    if not (gpu and rate and input_len and output_len and ttft_ms and tpot_ms):
        begun = any((gpu, rate, input_len, output_len, ttft_ms, tpot_ms))
        missing = "The load is incomplete" if begun else "There is no load yet"
        box.caption(f"{missing}, so the report leaves out speed and savings.")
        return {}
    box.caption(f"The report counts {gpu} GPUs for {rate:,g} requests a second.")
    return {
        "gpu": gpu,
        "request_rate": rate,
        "input_len": int(input_len),
        "output_len": int(output_len),
        "prefix_share": (cached or 0) / 100,
        "ttft_ms": ttft_ms,
        "tpot_ms": tpot_ms,
        "price": price,
    }


def _number(label: str, name: str, least: float, most: float, hint: str = "") -> float | None:
    key, whole = f"report_{name}", isinstance(least, int)
    value = state.number(key, least, most)
    st.number_input(
        label,
        least,
        most,
        None,
        step=1 if whole else 1.0,
        format="%d" if whole else "%g",
        placeholder=hint,
        **state.bound(key, int(value) if whole and value is not None else value),
    )
    return value
