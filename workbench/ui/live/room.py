"""The conversation on the Live page: what its script asks for, and what it is told.

The store holds the chat, and the URL says which chat and turn. A session only follows them.
"""

import secrets
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from workbench.api.chat import Conversation, LiveSpec, Turn, conversation
from workbench.core.errors import InputError, WorkbenchError
from workbench.ui.common import state
from workbench.ui.common.access import READ_ONLY_HELP, read_only
from workbench.ui.live.earlier import list_is_stale
from workbench.ui.live.settings_form import SYSTEM_KEY, fill_form
from workbench.ui.run import job_panel
from workbench.views.live import live_view
from workbench.views.live.room_view import room_data

# A rerun waits this long for the worker, so that a token is passed on as soon as it is written.
_WAIT_FOR_NEWS_S = 0.3
# The room is as tall as the window, and reruns many times a second.
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding-bottom: 0 !important; }
[data-testid="stStatusWidget"] { display: none; }
.st-key-room { opacity: 1 !important; }
</style>"""


@dataclass
class Room:
    chat: Conversation = field(default_factory=lambda: Conversation(LiveSpec()))
    # What the URL says. Without a turn, the room follows the latest.
    chat_id: str | None = None
    turn_id: str | None = None
    # The chat's stored settings as this tab last saw them, and what its form then made of them.
    stored: LiveSpec | None = None
    form: LiveSpec | None = None
    # A system prompt that the tab kept over a reload, before there was a chat to store it in.
    drafted_system: str | None = None
    # The browser tab, and the last of its actions that has been done.
    tab: str = ""
    confirmed: int = 0
    problem: str | None = None

    @property
    def shown(self) -> Turn | None:
        turns = self.chat.turns
        return self.turn(self.turn_id) or (turns[-1] if turns else None)

    def turn(self, turn_id: str | None) -> Turn | None:
        return next((each for each in self.chat.turns if each.turn_id == turn_id), None)

    def start_anew(self) -> None:
        self.chat, self.stored = Conversation(self.chat.settings), None

    def sync(self) -> None:
        try:
            self.chat.sync()
        except WorkbenchError as problem:
            self.problem = str(problem)
        self.problem, self.chat.failure = self.chat.failure or self.problem, None
        if self.chat.deleted:
            self.start_anew()

    def write_url(self, turn: Turn | None) -> None:
        turns = self.chat.turns
        chat_id = self.chat.conversation_id if turns else None
        turn_id = turn.turn_id if turn in turns[:-1] and turn else None
        if (chat_id, turn_id) != (self.chat_id, self.turn_id):
            self.chat_id, self.turn_id = chat_id, turn_id
            state.put(chat=chat_id, turn=turn_id)


def open_room() -> Room:
    """Open the chat that the URL names. Call it before the form, which it may fill in."""
    room: Room = st.session_state.setdefault("live_room", Room())
    wanted, room.turn_id = state.get("chat"), state.get("turn")
    if wanted != room.chat_id:
        room.chat_id, room.problem = wanted, None
        room.start_anew()
        try:
            room.chat = conversation(wanted) if wanted else room.chat
        except WorkbenchError as problem:
            room.problem = str(problem)
    room.sync()
    room.write_url(room.turn(room.turn_id))
    if room.drafted_system is not None:
        st.session_state[SYSTEM_KEY], room.drafted_system = room.drafted_system, None
    if (stored := room.chat.stored_settings) and stored != room.stored:
        fill_form(stored)
        room.stored, room.form = stored, None
    return room


def show_room(room: Room, settings: LiveSpec | None, obstacle: str | None) -> None:
    """`obstacle` says why the form gave no settings."""
    st.html(_STYLE)
    room.chat.settings = settings or LiveSpec()
    room.form = room.form or settings
    component = st.components.v2.component("live", js=live_view.PAGE_SCRIPT, css=live_view.STYLE)

    @st.fragment
    def follow() -> None:
        locked, chat = READ_ONLY_HELP if read_only() else obstacle, room.chat
        _take_actions(room, (st.session_state.get("room") or {}).get("outbox") or {}, locked)
        if all(turn.done for turn in room.chat.turns):
            room.sync()
        room.write_url(room.turn(room.turn_id))
        set_elsewhere = room.chat.stored_settings not in (None, room.stored)
        if room.chat is not chat or set_elsewhere or room.drafted_system or list_is_stale():
            st.rerun()
        component(key="room", data=_news(room, locked, obstacle), on_outbox_change=lambda: None)

    _keep_settings(room, settings)
    follow()


def _keep_settings(room: Room, settings: LiveSpec | None) -> None:
    """A change in the form belongs to the chat from that moment, and not only once it is used."""
    if settings in (None, room.form) or read_only():
        return
    try:
        room.chat.keep_settings()
        room.stored, room.form = room.chat.stored_settings, settings
    except WorkbenchError as problem:
        room.problem = str(problem)


def _take_actions(room: Room, outbox: dict[str, Any], locked: str | None) -> None:
    if outbox and outbox["tab"] != room.tab:
        room.tab, room.confirmed = outbox["tab"], 0
    for action in outbox.get("actions", ()):
        if action["serial"] <= room.confirmed:
            continue
        room.confirmed = action["serial"]
        # A click in the message box starts a load, and the user may not have read the problem yet.
        room.problem = room.problem if action["kind"] == "load" else None
        try:
            harmless = ("show", "new", "system") + ("stop",) * (not read_only())
            if locked and action["kind"] not in harmless:
                raise InputError(locked)
            _do(room, action)
        except WorkbenchError as problem:
            room.problem = str(problem)


def _do(room: Room, action: dict[str, Any]) -> None:
    chat = room.chat
    match action["kind"], room.turn(action["turn"]):
        case "load", _:
            chat.load()
        case "system", _:
            room.drafted_system = str(action["text"])
        case "send", turn:
            room.write_url(chat.send(action["message"], after=turn, wait=False))
            room.stored = chat.stored_settings
        case "stop", _:
            for each in chat.turns:
                each.stop()
        case "new", _:
            room.start_anew()
        case "judge", _:
            job_panel.launch(chat.verdict_spec(also="quick"))
            st.switch_page("pages/run.py")
        case "show", Turn() as turn:
            room.write_url(turn)
        case "pick", Turn() as turn:
            turn.pick(action["column"])
        case "vote", Turn() as turn:
            turn.vote(action["column"])
        case "reveal", Turn() as turn:
            turn.reveal()
        case "branch", Turn() as turn:
            place = action["column"], action["index"], action["token"]
            room.write_url(chat.continue_from(turn, *place, wait=False))


def _news(room: Room, locked: str | None, obstacle: str | None) -> dict[str, object]:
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
    following = bool(loading) or any(t.active or not t.record.has_text for t in chat.turns)
    return {
        **room_data(chat.settings, turns, shown.turn_id if shown else None),
        "turn": shown and shown.view_data(),
        "system": st.session_state.get(SYSTEM_KEY, ""),
        "busy": bool(under_way),
        "following": following,
        "status": status,
        "problem": room.problem or obstacle,
        "locked": locked,
        "read_only": read_only(),
        # Later prompts hold the baseline's replies, which would tell a blind turn's columns apart.
        "prompts_jsonl": chat.prompts_jsonl() if revealed and not under_way else "",
        "tab": room.tab,
        "confirmed": room.confirmed,
        # The script is called only when its data have changed, and it waits for each answer.
        "answer": secrets.token_hex(4) if following else "",
    }
