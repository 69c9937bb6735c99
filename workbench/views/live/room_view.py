"""The words around a turn on the Live page."""

import hashlib
from typing import TypedDict

from workbench.core.words import in_words, spelled
from workbench.engines.spec import EngineSpec
from workbench.quality.live.record import Record
from workbench.quality.live.spec import LiveSpec
from workbench.views.live.live_view import TurnData, turn_data

EXAMPLES = (
    "Explain why the sky is blue, for a child.",
    "Write a Python function that merges two sorted lists.",
    "Write a short story about a lighthouse keeper.",
    "A train leaves at 9:40 and the trip takes 95 minutes. When does it arrive?",
)
_VERDICT_HELP = (
    "One chat is too little to judge by. This runs its prompts with the quick set, on Run."
)


class RoomData(TypedDict):
    headline: str
    subline: str
    names: list[str]
    examples: tuple[str, ...]
    placeholder: str
    verdict_help: str
    turns: list[dict[str, str]]
    turn_id: str | None
    # Drawn the moment that a message is sent.
    blank: TurnData
    # Changes when another engine would have to load.
    engine: str
    emulated: bool


def room_data(
    settings: LiveSpec, turns: list[tuple[str, LiveSpec]], shown_id: str | None
) -> RoomData:
    numbers = {turn_id: number for number, (turn_id, _) in enumerate(turns, start=1)}
    number = numbers.get(shown_id or "")
    placeholder = "Type a message" if number in (None, len(turns)) else f"Go on from turn {number}"
    origin = "emulated in torch" if settings.engine == "torch" else "measured on vLLM"
    in_order = settings.model_copy(update={"order": list(range(len(settings.variants)))})
    engine = settings.model_dump_json(include=set(EngineSpec.model_fields))
    return {
        "headline": f"One message, {spelled(len(settings.variants))} replies",
        "subline": f"Watch where they part. {settings.model}, {origin}.",
        "names": [in_words(variant) for variant in settings.parsed_variants],
        "examples": EXAMPLES,
        "placeholder": placeholder,
        "verdict_help": _VERDICT_HELP,
        "turns": [{"id": each, "title": _title(numbers, each, spec)} for each, spec in turns],
        "turn_id": shown_id,
        "blank": turn_data(in_order, Record.empty(len(in_order.order)), settings.blind, 0, {}, ""),
        "engine": hashlib.sha256(engine.encode()).hexdigest()[:12],
        "emulated": settings.engine == "torch",
    }


def _title(numbers: dict[str, int], turn_id: str, spec: LiveSpec) -> str:
    number, parent = numbers[turn_id], numbers.get(spec.parent_turn_id or "")
    if spec.forced:
        return f"{number}. ↳ Another token {len(spec.forced)}"
    after = f" (after {parent})" if parent and parent != number - 1 else ""
    return f"{number}.{after} {' '.join(spec.message[:200].split())}"
