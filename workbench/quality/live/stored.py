"""A chat in the store, which is its one record: turns, votes, picks, reveals and settings."""

import secrets
import statistics
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import pandas as pd

from workbench import store
from workbench.core.rows import records
from workbench.quality.live.record import Record
from workbench.quality.live.spec import LiveSpec

CHAT_TABLES = ("live_turns", "live_votes", "live_choices")
_LISTING = """
SELECT conversation_id, arg_min(message, created_at), max(created_at) AS latest FROM live_turns
GROUP BY conversation_id ORDER BY latest DESC
"""


class StoredTurn(NamedTuple):
    turn_id: str
    spec: LiveSpec
    record: Record


class StoredChat(NamedTuple):
    turns: list[StoredTurn]  # oldest first
    # By turn and by the position of a variant. None is no preference.
    votes: Counter[tuple[str, int | None]]
    picks: dict[str, int]
    revealed: set[str]
    # None where they are those of the last message.
    settings: LiveSpec | None


class StoredConversation(NamedTuple):
    conversation_id: str
    opening: str
    latest_at: datetime


def save_turn(turn_id: str, spec: LiveSpec, record: Record) -> None:
    keys = {"conversation_id": spec.conversation_id, "turn_id": turn_id}
    turn = keys | {
        "parent_turn_id": spec.parent_turn_id,
        "created_at": datetime.now(UTC),
        "model": spec.model,
        "origin": "emulated" if spec.engine == "torch" else "measured",
        "message": spec.message,
        "forced_tokens": len(spec.forced),
        "blind": spec.blind,
        "spec_json": spec.model_dump_json(),
        "record_json": record.model_dump_json(),
    }
    replies = [keys | _reply_row(spec, record, at) for at in range(len(record.replies))]
    # Taking it in would hold up the next turn. Whoever reads next does that.
    store.save(f"turn-{turn_id}", {"live_turns": [turn], "live_replies": replies}, take_in=False)


def _reply_row(spec: LiveSpec, record: Record, position: int) -> dict[str, object]:
    baseline, reply = record.replies[0], record.replies[position]
    row: dict[str, object] = {
        "position": position,
        "variant": spec.variants[position],
        "text": reply.text,
        "output_tokens": len(reply.token_ids),
        "finish_reason": reply.finish_reason,
        "first_split": reply.split_from(baseline),
        "ttft_ms": reply.ttft_ms,
        "output_tokens_per_s": reply.output_tokens_per_s,
    }
    if position and (reading := baseline.readings.get(position)):
        known = [each for each in reading.kl_nats if each is not None]
        row["mean_kl_nats"] = statistics.fmean(known) if known == reading.kl_nats else None
        row["top1_agreement"] = 1 - statistics.fmean(reading.flipped)
    return row


def save_vote(turn_id: str, spec: LiveSpec, position: int | None) -> None:
    row = {
        "conversation_id": spec.conversation_id,
        "turn_id": turn_id,
        "created_at": datetime.now(UTC),
        "position": position,
        "variant": None if position is None else spec.variants[position],
    }
    store.save(f"vote-{secrets.token_hex(8)}", {"live_votes": [row]}, take_in=False)


def save_choice(
    conversation_id: str, kind: Literal["pick", "reveal", "settings"], **columns: object
) -> None:
    row = {"conversation_id": conversation_id, "created_at": datetime.now(UTC), "kind": kind}
    store.save(f"choice-{secrets.token_hex(8)}", {"live_choices": [row | columns]}, take_in=False)


def stored_chat(conversation_id: str) -> StoredChat:
    """One that is not there has no turns."""
    return chat_of(store.read_each(CHAT_TABLES, conversation_id, "conversation_id"))


def chat_of(tables: Mapping[str, pd.DataFrame]) -> StoredChat:
    turns, votes, choices = (
        records(tables[name].sort_values("created_at", kind="stable")) for name in CHAT_TABLES
    )
    settings = [row["spec_json"] for row in choices if row["kind"] == "settings"]
    return StoredChat(
        [
            StoredTurn(
                row["turn_id"],
                LiveSpec.model_validate_json(row["spec_json"]),
                Record.model_validate_json(row["record_json"]),
            )
            for row in turns
        ],
        Counter((row["turn_id"], row["position"]) for row in votes),
        {row["turn_id"]: int(row["position"]) for row in choices if row["kind"] == "pick"},
        {row["turn_id"] for row in choices if row["kind"] == "reveal"},
        LiveSpec.model_validate_json(settings[-1]).settings if settings else None,
    )


def stored_conversations() -> list[StoredConversation]:
    """The newest first."""
    return [StoredConversation(*row) for row in store.query(_LISTING).itertuples(index=False)]
