"""A conversation through the queue and the store."""

import threading
from datetime import datetime

import duckdb
import pytest

from tests.engines.toy_server import MODEL, serving
from tests.engines.toy_streams import StreamingToy
from tests.support import open_page, wait_for
from workbench import jobs, store
from workbench.api.chat import chat, conversation
from workbench.api.files import export_bytes, export_experiment, import_bytes, import_file
from workbench.api.prompts import read_prompts
from workbench.core.errors import InputError
from workbench.quality.live.record import Record, Reply
from workbench.quality.live.spec import LiveSpec
from workbench.quality.live.stored import save_turn
from workbench.store import database, schema


@pytest.mark.slow
def test_a_conversation_from_its_first_message_to_a_prompt_set(tmp_path):
    gate = threading.Event()
    toys = StreamingToy(gate=gate), StreamingToy(differs_at=5, gate=gate)
    with serving(*toys) as urls:
        talk = chat(MODEL, urls=urls, max_tokens=6)
        with pytest.raises(InputError, match="Type a message"):
            talk.send("  ")
        stopped = talk.send("Hi", wait=False)
        next(now for now in stopped.stream() if set(now.values()) == {"dzw"})
        with pytest.raises(InputError, match="still replying"):
            talk.send("Again")
        with pytest.raises(InputError, match="still replying"):
            talk.delete()
        assert conversation(talk.conversation_id).turns[0].active
        stopped.stop()
        assert stopped.wait().replies == {"bf16/bf16": "dzw", "bf16/fp8": "dzw"}
        assert stopped.description == "FP8 cache wrote the same 3 tokens as BF16."
        assert jobs.warm_engines()
        gate.set()

        [_, (second_choice, text, _), *_] = stopped.candidates("bf16/fp8", 1)["bf16/bf16"]
        with pytest.raises(InputError, match="no variant's candidate"):
            talk.continue_from(stopped, 0, 1, 7)
        branch = talk.continue_from(stopped, "bf16/fp8", 1, second_choice)
        ours, theirs = branch.replies.values()
        assert ours[:2] == theirs[:2] == f"d{text}" and ours != theirs

        assert talk.send("A").spec.history == [("Hi", ours)]
        branch.pick("bf16/fp8")
        talk.settings = talk.settings.changed(blind=True)
        blind = talk.send("B", after=branch)
        assert all(toy.count("/v1/completions", prompt=[*f"Hi{theirs}B".encode()]) for toy in toys)
    jobs.release()

    assert list(blind.replies) == ["A", "B"] and not blind.description
    with pytest.raises(InputError, match="blind"):
        blind.candidates("A", 0)
    assert conversation(talk.conversation_id).turns[-1].hidden
    blind.vote("A")
    blind.vote(None)
    blind.reveal()
    with pytest.raises(InputError, match="before it is revealed"):
        blind.vote(0)
    assert store.read("live_votes")["variant"].dropna().tolist() == [next(iter(blind.replies))]

    reopened = conversation(talk.conversation_id)
    assert [turn.replies for turn in reopened.turns] == [turn.replies for turn in talk.turns]
    assert reopened.turns[-1].tally == blind.tally
    assert store.read("live_replies", turn_id=branch.turn_id, position=1)["first_split"][0] == 3
    assert jobs.list_jobs() == []
    (tmp_path / "chat.jsonl").write_text(talk.prompts_jsonl())
    assert [len(p.messages) for p in read_prompts(tmp_path / "chat.jsonl")] == [1, 3, 3]
    assert len(talk.verdict_spec().prompts) == 3 < len(talk.verdict_spec("quick").prompts)

    # Another conversation's turn, which is still in the spool, stays.
    save_turn("other", blind.spec.changed(conversation_id="other"), blind.record)
    talk.delete()
    left = [store.read(f"live_{table}")["turn_id"] for table in ("turns", "replies", "votes")]
    assert [each.tolist() for each in left] == [["other"], ["other"] * 2, []]
    with pytest.raises(InputError, match="no conversation"):
        conversation(talk.conversation_id)


def keep_turn(turn_id="one", **fields):
    """A finished turn of the chat `kept`, without a worker."""
    fields = {"model": MODEL, "message": "Hi", "order": [0, 1], "conversation_id": "kept"} | fields
    replies = [Reply(token_ids=[ord(c)], pieces=[c], finish_reason="length") for c in "ab"]
    save_turn(turn_id, LiveSpec(**fields), Record(replies=replies, phase="done"))


@pytest.fixture
def queued(monkeypatch):
    """Jobs wait in the queue, as no worker starts."""
    monkeypatch.setattr(jobs.queue, "_alive", lambda tag: True)


def test_what_one_opener_chooses_holds_for_the_other(queued):
    keep_turn(system="Be brief.", temperature=0.5)
    one, other = conversation("kept"), conversation("kept")
    one.turns[0].pick("bf16/fp8")
    one.settings = one.settings.changed(system="Be kind.")
    one.keep_settings()
    reopened = conversation("kept").settings
    assert (reopened.system, reopened.temperature) == ("Be kind.", 0.5)
    assert other.send("More", wait=False).spec.history == [("Hi", "b")]
    with pytest.raises(InputError, match="still replying"):
        one.send("At the same time")
    assert [turn.spec.message for turn in one.turns] == ["Hi", "More"]


def test_a_vote_stays_open_until_someone_reveals_it():
    keep_turn(blind=True)
    conversation("kept").turns[0].vote("A")
    [one], [other] = conversation("kept").turns, conversation("kept").turns
    other.vote("A")
    one.reveal()
    assert one.tally == {0: 2}
    with pytest.raises(InputError, match="before it is revealed"):
        other.vote("B")
    assert not other.hidden and len(store.read("live_votes")) == 2


def test_a_deleted_chat_does_not_come_back_from_another_opener(queued):
    keep_turn(blind=True)
    other = conversation("kept")
    [turn] = other.turns
    conversation("kept").delete()
    for change in (lambda: other.send("More"), turn.reveal, lambda: turn.vote(0)):
        with pytest.raises(InputError, match="was deleted"):
            change()
    assert jobs.list_jobs() == [] and store.read("live_choices").empty


def test_a_turn_with_a_vote_in_an_earlier_store_stays_revealed(home):
    vote = {"conversation_id": "kept", "turn_id": "one", "created_at": datetime(2026, 1, 1)}
    with duckdb.connect(database.path()) as connection:
        schema.migrate(connection, 0, 2)
        connection.execute("INSERT INTO live_votes VALUES (?, ?, ?, 0, NULL)", [*vote.values()])
    keep_turn(blind=True)
    assert not conversation("kept").turns[0].hidden


def test_a_chat_moves_whole_but_for_what_is_not_trusted(tmp_path, monkeypatch):
    variants = ["bf16/bf16,url=http://127.0.0.1:1/a,b", "bf16/fp8,url=http://127.0.0.1:2"]
    keep_turn(variants=variants, trust_remote_code=True, system="Be brief.", blind=True)
    [turn] = conversation("kept").turns
    turn.vote("B")
    turn.reveal()
    turn.pick(1)
    file = export_experiment("kept", tmp_path / "chat.kvwb")
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "laptop"))
    imported = import_file(file)
    assert imported == {"kind": "chat", "conversation_id": "kept", "stored": True}
    assert "were left out" in imported.lines[1] and not import_file(file)["stored"]
    [moved] = conversation("kept").turns
    assert (moved.tally, moved.picked, moved.hidden) == ({1: 1}, 1, False)
    assert (moved.spec.system, moved.record) == ("Be brief.", turn.record)
    assert (moved.spec.urls, moved.spec.trust_remote_code) == ([], False)


@pytest.mark.parametrize("fault", [{"turn_id": "../x"}, {"order": [0, 5]}])
def test_a_chat_whose_rows_disagree_is_refused(fault, monkeypatch):
    monkeypatch.setattr(store, "save", lambda key, rows, **_: store.writes.save("key", rows))
    keep_turn(**fault)
    data = export_bytes("kept")
    store.delete("kept")
    with pytest.raises(InputError, match="is not a finished turn"):
        import_bytes(data, "bad.kvwb")


def test_a_read_only_page_launches_nothing_whatever_its_script_asks(monkeypatch):
    from workbench.ui.live import room

    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "1")
    page = open_page("live")
    state = page.session_state["live_room"]
    kinds = ("load", "send", "judge", "vote", "branch", "stop")
    for serial, kind in enumerate(kinds, start=1):
        action = {"kind": kind, "serial": serial, "turn": None, "message": "Hi"}
        page.session_state["room"] = {"outbox": {"tab": "t", "actions": [action]}}
        page.run()
        assert (state.confirmed, state.problem) == (serial, room.READ_ONLY_HELP)
    assert jobs.list_jobs() == []


@pytest.mark.slow
def test_a_conversation_is_judged_and_a_failed_load_is_reported(tmp_path):
    with serving(StreamingToy(), StreamingToy()) as urls:
        talk = chat(MODEL, urls=urls, max_tokens=6)
        talk.send("Hi")
        assert talk.judge().summary()["name"].tolist() == ["bf16/bf16", "bf16/fp8"]
    empty = chat(tmp_path, engine="torch")
    empty.load()
    with pytest.raises(InputError, match="config"):
        wait_for(lambda: empty.loading() is None)
