"""Output that has stopped being an answer."""

import re

_SYMBOL_RUN = re.compile(r"(\S)(?:\s?\1){19,}")
_LOOP_REPEATS = 4
_LOOP_TOKENS = 24
# The collapse of an output that was decoded from logprobs which are not finite.
NOT_A_NUMBER = "not a number"


def collapse_of(text: str, token_ids: list[int]) -> str | None:
    """`empty`, `one symbol` or `loop`. None for anything else, however wrong."""
    text = text.strip()
    if not text:
        return "empty"
    # A rule under a heading is a run too, so the run must be half of the text, or a long end to it.
    for run in _SYMBOL_RUN.finditer(text):
        if len(run[0]) * 2 >= len(text) or (run.end() == len(text) and len(run[0]) > 120):
            return "one symbol"
    return "loop" if _ends_in_a_loop(token_ids) else None


def _ends_in_a_loop(token_ids: list[int]) -> bool:
    for period in range(1, len(token_ids) // _LOOP_REPEATS + 1):
        length = max(_LOOP_TOKENS, period * _LOOP_REPEATS)
        tail = token_ids[-length:]
        if len(tail) == length and tail[period:] == tail[:-period]:
            return True
    return False
