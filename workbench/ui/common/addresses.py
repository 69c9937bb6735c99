"""Addresses whose answer is on another page. A link to one opens that page with its settings."""

import streamlit as st

from workbench.ui.common import state

_ON_LEARN = (
    "What if: attention",
    "What if: no paging",
    "Reloading a cache",
    "Prefix check",
    "API caching",
)


def size() -> None:
    _open("overview")


def cost() -> None:
    to_learn("cost_view")
    if percent := state.number("busy_percent", 1, 100):
        state.put(busy_percent=None, busy_share=percent / 100)
    rate_is_one_servers()
    _open("overview")


def speed() -> None:
    rate_is_one_servers()
    if state.get("speed_view") == "Recommendation":
        state.put(speed_view=None)
        _open("overview")


def to_learn(key: str) -> None:
    if (view := state.get(key)) in _ON_LEARN:
        state.put(**{key: None, "learn_view": view})
        _open("learn")


def rate_is_one_servers() -> None:
    """A fleet's rate always stands beside its targets."""
    if (rate := state.get("request_rate")) and not state.get("ttft_ms"):
        state.put(request_rate=None, server_rate=rate)


def _open(page: str) -> None:
    st.switch_page(f"pages/{page}.py", query_params=state.link_params())
