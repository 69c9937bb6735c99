"""What the live view's script is given. While a turn is blind, nothing in it tells the columns."""

import html
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from workbench.core.scores import common_prefix_length
from workbench.core.words import in_words
from workbench.quality.live.record import Record, Reply
from workbench.quality.live.spec import LiveSpec
from workbench.views.theme import NEUTRAL, variant_colour


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


STYLE = _read("live.css")
# `turn.js` draws a turn. `room.js` adds the conversation around it, on the page.
TURN_SCRIPT = _read("turn.js")
PAGE_SCRIPT = f"{TURN_SCRIPT}\n{_read('room.js')}"


class ReadingData(TypedDict):
    # The column of the variant that read the text.
    by: int
    ids: list[list[int]]
    tops: list[list[float | None]]
    shares: list[float | None]
    kl: list[float | None]
    flipped: list[bool]


class ColumnData(TypedDict):
    key: str
    name: str
    code: str
    colour: str
    text: str
    ids: list[int]
    pieces: list[str]
    split: int | None
    finish: str | None
    timing: str
    picked: bool
    votes: int
    readings: list[ReadingData]


class TurnData(TypedDict):
    system: str
    message: str
    phase: str
    blind: bool
    hidden: bool
    forced: int
    columns: list[ColumnData]
    ties: int
    vocabulary: dict[int, str]
    exact_kl: bool
    description: str
    remarks: list[str]
    error: str | None


def column_keys(spec: LiveSpec, hidden: bool) -> list[str]:
    """From left to right. A variant that is repeated as a control gets a number."""
    if hidden:
        return [_letter(column) for column in range(len(spec.order))]
    names = spec.variants
    return [f"{names[at]} #{at + 1}" if names[at] in names[:at] else names[at] for at in spec.order]


def turn_data(
    spec: LiveSpec,
    record: Record,
    hidden: bool,
    picked: int,
    tally: Mapping[int | None, int],
    description: str,
) -> TurnData:
    replies = _in_step(record.replies) if hidden else record.replies
    variants, columns = spec.parsed_variants, []
    for column, (at, key) in enumerate(zip(spec.order, column_keys(spec, hidden), strict=True)):
        reply, variant = replies[at], variants[at]
        others = replies if hidden or at == 0 else replies[:1]
        splits = [split for other in others if (split := reply.split_from(other)) is not None]
        shown: ColumnData = {
            "key": key,
            "name": f"Reply {key}",
            "code": "",
            "colour": NEUTRAL,
            "text": reply.text,
            "ids": reply.token_ids,
            "pieces": reply.pieces,
            "split": min(splits, default=None),
            "finish": reply.finish_reason,
            "timing": "",
            "picked": False,
            "votes": tally.get(at, 0),
            "readings": [],
        }
        if not hidden:
            pair = variant.short_name.partition(",")[0]
            shown |= {
                "name": f"{_letter(column)}: " * spec.blind + in_words(variant),
                "code": pair + ", baseline" * (at == 0),
                "colour": variant_colour(variant),
                "timing": _timing(reply),
                "picked": at == picked,
                "readings": _readings(spec, record, at),
            }
        columns.append(shown)
    return {
        "system": spec.system,
        "message": spec.message,
        "phase": record.phase,
        "blind": spec.blind,
        "hidden": hidden,
        "forced": len(spec.forced),
        "columns": columns,
        "ties": tally.get(None, 0),
        "vocabulary": {} if hidden else record.vocabulary,
        "exact_kl": record.exact_kl,
        "description": description,
        "remarks": [*_remarks(spec, record), *([] if hidden else record.warnings)],
        "error": record.error,
    }


def notebook_html(turn: TurnData) -> str:
    """It needs nothing from outside. Users' text reaches it only as JSON strings."""
    payload = json.dumps(turn).replace("<", "\\u003c")
    page = (
        f'<meta charset="utf-8"><body style="background:Canvas;margin:4px"><style>{STYLE}</style>'
        f'<div class="live" style="height:490px"></div><script>{TURN_SCRIPT}\n'
        f'new TurnView(document.querySelector(".live")).show("turn", {payload});</script>'
    )
    frame = 'sandbox="allow-scripts" style="width:100%;height:500px;border:0"'
    return f'<div><iframe {frame} srcdoc="{html.escape(page)}"></iframe></div>'


def _letter(column: int) -> str:
    return chr(ord("A") + column)


def _in_step(replies: list[Reply]) -> list[Reply]:
    """None is shown ahead of another, since the baseline writes first and FP8 may write faster."""
    writing = [len(reply.token_ids) for reply in replies if not reply.finish_reason]
    if not writing:
        return replies
    count = min(writing)
    return [Reply(token_ids=r.token_ids[:count], pieces=r.pieces[:count]) for r in replies]


def _timing(reply: Reply) -> str:
    if reply.ttft_ms is None:
        return ""
    pace = reply.output_tokens_per_s
    return f"first token in {reply.ttft_ms:,.0f} ms" + (f", {pace:,.0f} tokens/s" if pace else "")


def _readings(spec: LiveSpec, record: Record, position: int) -> list[ReadingData]:
    """A reply that nobody read has the baseline's readings, as far as it has their context."""
    reply, baseline = record.replies[position], record.replies[0]
    readings, shared = reply.readings, len(reply.token_ids)
    if not readings:
        readings = {by: each for by, each in baseline.readings.items() if by in (0, position)}
        shared = common_prefix_length(reply.token_ids, baseline.token_ids)
    known = min(shared + 1, len(reply.token_ids))
    return [
        {
            "by": spec.order.index(by),
            "ids": reading.top_ids[:known],
            "tops": reading.top_shares[:known],
            "shares": reading.shares[:shared],
            "kl": reading.kl_nats[:known],
            "flipped": reading.flipped[:known],
        }
        for by, reading in sorted(readings.items())
    ]


def _remarks(spec: LiveSpec, record: Record) -> list[str]:
    origin = "Emulated in torch, so no speed is shown" if spec.engine == "torch" else None
    sampling = f", at temperature {spec.temperature:g} with one seed" * bool(spec.temperature)
    remarks = [f"{origin or 'Measured on vLLM'}{sampling}."]
    if record.takes_turns:
        cause = "The torch engine holds one checkpoint in one dtype at a time"
        cause = cause if origin else "The servers do not fit on the device together"
        remarks.append(f"{cause}, so the variants take turns, and each loads again.")
    return remarks
