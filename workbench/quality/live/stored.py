"""Turns and votes in the store."""

import secrets
import statistics
from datetime import UTC, datetime
from typing import NamedTuple

from workbench import store
from workbench.quality.live.record import Record
from workbench.quality.live.spec import LiveSpec

_LISTING = """
SELECT conversation_id, arg_min(message, created_at), max(created_at) AS latest FROM live_turns
GROUP BY conversation_id ORDER BY latest DESC
"""


class StoredTurn(NamedTuple):
    turn_id: str
    spec: LiveSpec
    record: Record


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


def stored_turns(**equals: str) -> list[StoredTurn]:
    """Oldest first."""
    rows = store.read("live_turns", **equals).sort_values("created_at", kind="stable")
    return [
        StoredTurn(turn_id, LiveSpec.model_validate_json(spec), Record.model_validate_json(record))
        for turn_id, spec, record in rows[["turn_id", "spec_json", "record_json"]].to_numpy()
    ]


def stored_votes(conversation_id: str) -> list[tuple[str, int | None]]:
    """Each vote's turn, and the position that it was for."""
    rows = store.read("live_votes", ["turn_id", "position"], conversation_id=conversation_id)
    pairs = zip(rows["turn_id"], rows["position"].fillna(-1), strict=True)
    return [(turn_id, None if position < 0 else int(position)) for turn_id, position in pairs]


def stored_conversations() -> list[StoredConversation]:
    """The newest first."""
    return [StoredConversation(*row) for row in store.query(_LISTING).itertuples(index=False)]
