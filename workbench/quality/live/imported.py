"""A chat from someone else's file."""

import pyarrow as pa

from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.rows import as_frame
from workbench.engines.vllm.arguments import check_allowed
from workbench.quality.live.spec import LiveSpec
from workbench.quality.live.stored import CHAT_TABLES, StoredChat, chat_of
from workbench.store import archive, schema

_DROPPED = (
    "Its server addresses, its trust in a model's own code, or vLLM arguments that a form may not "
    "give were left out. To go on with it, give your own."
)


def drop_what_is_not_trusted(tables: dict[str, pa.Table]) -> list[str]:
    """Change the tables in place, and say so if anything went.

    A chat goes on with its stored settings, which must not send this machine's key to a server
    that the file names, or run its code.
    """
    dropped = False
    for name in {"live_turns", "live_choices"} & tables.keys():
        rows = tables[name].to_pylist()
        for row in rows:
            if row["spec_json"] is not None:
                spec = LiveSpec.model_validate_json(row["spec_json"])
                row["spec_json"] = _trusted(spec).model_dump_json()
                dropped |= row["spec_json"] != spec.model_dump_json()
        tables[name] = pa.Table.from_pylist(rows, tables[name].schema)
    return [_DROPPED] * dropped


def _trusted(spec: LiveSpec) -> LiveSpec:
    try:
        check_allowed(spec.extra_args, spec.flags)
    except InputError:
        spec = spec.changed(extra_args=[], flags=VllmFlags())
    variants = [each.name_without_url for each in spec.parsed_variants]
    return spec.changed(variants=variants, urls=[], trust_remote_code=False)


def checked_chat(conversation_id: str, tables: dict[str, pa.Table]) -> StoredChat:
    """Raises ValueError where its rows do not agree."""
    rows = {name: schema.layouts()[name].empty_table() for name in CHAT_TABLES} | tables
    chat = chat_of({name: as_frame(rows[name]) for name in CHAT_TABLES})
    if len({turn.turn_id for turn in chat.turns}) < len(chat.turns):
        raise ValueError("a turn is in it twice")
    for turn_id, spec, record in chat.turns:
        positions = list(range(len(spec.variants)))
        whole = record.phase == "done" and record.has_text and len(record.replies) == len(positions)
        fits = sorted(spec.order) == positions and chat.picks.get(turn_id, 0) in positions
        if (
            not (archive.is_id(turn_id) and whole and fits)
            or spec.conversation_id != conversation_id
        ):
            raise ValueError(f"{turn_id[:40]!r} is not a finished turn of this chat")
    return chat
