"""Read-only mode, in which visitors cannot launch, import, edit or delete."""

import ipaddress
import os

import streamlit as st

READ_ONLY_HELP = "This app is read-only. Start it on your own machine to make changes."


def read_only() -> bool:
    """On by default wherever other machines can reach the app."""
    chosen = os.environ.get("KV_WORKBENCH_READ_ONLY", "").strip().lower()
    if chosen:
        return chosen not in ("0", "false", "no", "off")
    return not _is_loopback(st.get_option("server.address"))


def _is_loopback(address: str | None) -> bool:
    # With no address, Streamlit listens on every interface.
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:
        return False
