"""The conversation on the Live page: what its script asks for, and what it is told."""

import secrets
from dataclasses import dataclass
from typing import Any

import streamlit as st

from workbench.api.chat import Conversation, LiveSpec, Turn, conversation, stored_conversations
from workbench.core.errors import InputError, WorkbenchError
from workbench.ui.common import deletion, state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.common.text import errors_shown
from workbench.ui.run import job_panel
from workbench.views.live import live_view
from workbench.views.live.room_view import room_data

# A rerun waits this long for the worker, so that a token is passed on as soon as it is written.
_WAIT_FOR_NEWS_S = 0.3
_DELETING = "Its replies and votes go too. This cannot be undone."
# The room is as tall as the window, and reruns many times a second.
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding-bottom: 0 !important; }
[data-testid="stStatusWidget"] { display: none; }
.st-key-room { opacity: 1 !important; }
</style>"""


@dataclass
class _Room:
    chat: Conversation
    shown: Turn | None = None
    # The browser tab, and the last of its actions that has been done.
    tab: str = ""
    confirmed: int = 0
    problem: str | None = None


def show_earlier() -> None:
    """A list of stored conversations. It reads the store only while it is open."""
    earlier = st.expander("Earlier chats", key="earlier", on_change="rerun")
    if not earlier.open:
        return
    with earlier, errors_shown():
        titles = {
            each.conversation_id: f"{each.latest_at:%b %d}: {' '.join(each.opening.split())[:60]}"
            for each in stored_conversations()
        }
        chosen = state.get("chat") if state.get("chat") in titles else None
        st.selectbox("Open", titles, format_func=titles.__getitem__, **state.bound("chat", chosen))
        if chosen and deletion.confirmed("chat", chosen, titles[chosen], _DELETING):
            conversation(chosen).delete()
            st.session_state.pop("live_room", None)
            state.put(chat=None)
            st.rerun()


def show_room(settings: LiveSpec, obstacle: str | None) -> None:
    """`obstacle` says why nothing can be sent."""
    st.html(_STYLE)
    room: _Room = st.session_state.setdefault("live_room", _Room(Conversation(settings)))
    wanted = state.get("chat")
    if wanted and wanted != room.chat.conversation_id:
        try:
            room.chat = conversation(wanted)
            room.shown, room.problem = room.chat.turns[-1], None
        except WorkbenchError as problem:
            room.problem = str(problem)
            state.put(chat=room.chat.conversation_id if room.chat.turns else None)
    room.chat.settings = settings
    component = st.components.v2.component("live", js=live_view.PAGE_SCRIPT, css=live_view.STYLE)

    @st.fragment
    def follow() -> None:
        locked = READ_ONLY_HELP if read_only() else obstacle
        _take_actions(room, (st.session_state.get("room") or {}).get("outbox") or {}, locked)
        component(key="room", data=_news(room, locked, obstacle), on_outbox_change=lambda: None)

    follow()


def _take_actions(room: _Room, outbox: dict[str, Any], locked: str | None) -> None:
    if outbox and outbox["tab"] != room.tab:
        room.tab, room.confirmed = outbox["tab"], 0
    for action in outbox.get("actions", ()):
        if action["serial"] <= room.confirmed:
            continue
        room.confirmed, room.problem = action["serial"], None
        try:
            harmless = ("show", "new") if read_only() else ("show", "new", "stop")
            if locked and action["kind"] not in harmless:
                raise InputError(locked)
            _do(room, action)
        except WorkbenchError as problem:
            room.problem = str(problem)


def _do(room: _Room, action: dict[str, Any]) -> None:
    chat = room.chat
    turn = next((each for each in chat.turns if each.turn_id == action["turn"]), None)
    match action["kind"], turn:
        case "load", _:
            chat.load()
        case "send", _:
            room.shown = chat.send(action["message"], after=turn, wait=False)
            state.put(chat=chat.conversation_id)
        case "stop", _:
            for each in chat.turns:
                each.stop()
        case "new", _:
            room.chat, room.shown = Conversation(chat.settings), None
            state.put(chat=None)
        case "judge", _:
            job_panel.launch(chat.verdict_spec(also="quick"))
            st.switch_page("pages/run.py")
        case "show", Turn():
            room.shown = turn
        case "pick", Turn() as turn:
            turn.pick(action["column"])
        case "vote", Turn() as turn:
            turn.vote(action["column"])
        case "reveal", Turn() as turn:
            turn.reveal()
        case "branch", Turn() as turn:
            place = action["column"], action["index"], action["token"]
            room.shown = chat.continue_from(turn, *place, wait=False)


def _news(room: _Room, locked: str | None, obstacle: str | None) -> dict[str, object]:
    chat, loading = room.chat, None
    try:
        for turn in chat.turns:
            turn.refresh(0 if turn.done else _WAIT_FOR_NEWS_S)
        loading = chat.loading()
    except WorkbenchError as problem:
        # A turn that waited for this load fails in the same way, and says so itself.
        room.problem = str(problem) if all(turn.done for turn in chat.turns) else None
    shown, under_way = room.shown, next((turn for turn in chat.turns if not turn.done), None)
    status = loading
    if under_way:
        waits = under_way.record.phase == "loading"
        status = under_way.status if waits else None
    revealed = not any(turn.hidden and turn.record.has_text for turn in chat.turns)
    turns = [(turn.turn_id, turn.spec) for turn in chat.turns]
    return {
        **room_data(chat.settings, turns, shown.turn_id if shown else None),
        "turn": shown and shown.view_data(),
        "busy": bool(under_way),
        "following": bool(loading) or any(turn.active for turn in chat.turns),
        "status": status,
        "problem": room.problem or obstacle,
        "locked": locked,
        "read_only": read_only(),
        # Later prompts hold the baseline's replies, which would tell a blind turn's columns apart.
        "prompts_jsonl": chat.prompts_jsonl() if revealed and not under_way else "",
        "tab": room.tab,
        "confirmed": room.confirmed,
        # The script is called only when its data have changed, and it waits for each answer.
        "answer": secrets.token_hex(4),
    }
