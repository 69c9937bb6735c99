"""The stored chats, in the Live page's sidebar."""

import streamlit as st

from workbench.api.chat import conversation, store_stamp, stored_conversations
from workbench.ui.common import deletion, downloads, state
from workbench.ui.common.text import errors_shown

_DELETING = "Its replies and votes go too. Only an export can bring it back."


def show_earlier() -> None:
    """It reads the store only while it is open."""
    earlier = st.expander("Earlier chats", key="earlier", on_change="rerun")
    st.session_state["chats_listed_at"] = store_stamp() if earlier.open else None
    if not earlier.open:
        return
    with earlier, errors_shown():
        titles = {
            each.conversation_id: f"{each.latest_at:%b %d}: {' '.join(each.opening.split())[:60]}"
            for each in stored_conversations()
        }
        chosen = state.get("chat") if state.get("chat") in titles else None
        binding = state.bound("chat", chosen, clears=("turn",))
        st.selectbox("Open", titles, None, format_func=titles.__getitem__, **binding)
        if not chosen:
            return
        downloads.export_button(chosen, "chat")
        if deletion.confirmed("chat", chosen, titles[chosen], _DELETING):
            conversation(chosen).delete()
            state.put(chat=None, turn=None)
            st.rerun()


def list_is_stale() -> bool:
    listed_at = st.session_state.get("chats_listed_at")
    return listed_at is not None and listed_at != store_stamp()
