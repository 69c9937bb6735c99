"""A trace in the form that `vllm bench serve --dataset-name timed_trace` reads."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from workbench.core.load import Load
from workbench.core.trace import Call
from workbench.performance.measure.replay import conversations_of

# Those of Mooncake, WEKA and Bailian. The largest that will do makes the smallest file.
_CHUNK_TOKENS = (512, 64, 16)


def chunk_tokens(load: Load) -> int | None:
    """None where that client cannot send these very requests.

    It waits for no reply, repeats none in a later prompt, and shares only whole chunks.
    """
    if not (load.recorded and load.is_paced_by_trace) or load.is_capped:
        return None
    calls = load.recorded.calls
    if any(call.text and call.text[-1][1] > call.prompt for call in calls):
        return None
    furthest: dict[int, int] = defaultdict(int)
    for call in calls:
        for strand, end in call.text:
            furthest[strand] = max(furthest[strand], end)
    # A part of a chunk may end a prompt, if no other prompt goes on from there.
    cuts = {e for c in calls for strand, e in c.text if not e == c.prompt == furthest[strand]}
    return next((size for size in _CHUNK_TOKENS if not any(cut % size for cut in cuts)), None)


def write_trace(load: Load, size_tokens: int, path: Path) -> None:
    calls = [call for turns in conversations_of(load) for call in turns]
    ids: dict[tuple[int, int], int] = {}
    with path.open("w", encoding="utf-8") as file:
        for number, call in enumerate(calls, 1):
            chunks = _chunks(call, size_tokens, own_strand=-number)
            row = {
                "timestamp": call.at_s,
                "input_length": call.prompt,
                "output_length": call.output,
                "hash_ids": [ids.setdefault(chunk, len(ids)) for chunk in chunks],
            }
            print(json.dumps(row), file=file)


def _chunks(call: Call, size_tokens: int, own_strand: int) -> Sequence[tuple[int, int]]:
    """Each as its strand and its place."""
    chunks: list[tuple[int, int]] = []
    for strand, end in (*call.text, (own_strand, call.prompt)):
        chunks += [(strand, at) for at in range(len(chunks) * size_tokens, end, size_tokens)]
    return chunks
