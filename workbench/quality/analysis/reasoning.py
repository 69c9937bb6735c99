"""Telling a model's reasoning from its answer."""

# What opens reasoning, and what closes it. Source: vLLM's reasoning parsers.
_MARKS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|end|>",
}


def opened_by(prompt_end: str) -> str:
    """The mark with which a chat template has already begun the reply's reasoning, or ''."""
    return next((mark for mark in _MARKS if prompt_end.rstrip().endswith(mark)), "")


def answer_of(reply: str) -> str:
    """What follows the reasoning. Reasoning that never ends leaves no answer."""
    for opens, closes in _MARKS.items():
        # Other models end every turn with <|end|>.
        if opens in reply or closes != "<|end|>":
            reply = reply.rpartition(closes)[2].partition(opens)[0]
    return reply


def reached_answer(reply: str) -> bool | None:
    """None for a reply with no reasoning."""
    answer = answer_of(reply)
    return None if answer == reply else bool(answer.strip())
