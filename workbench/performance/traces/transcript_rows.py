"""Transcripts as traffic: a request for each reply, after all that was said before it."""

import itertools
import json
from collections.abc import Iterator, Sequence

from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.performance.traces.strands import Row


def rows(transcripts: Sequence[Prompt], tokens: Sequence[int], name: str) -> Iterator[Row]:
    """`tokens` has each transcript's length, which is shared among its messages by their size."""
    if not any(m["role"] == "assistant" for each in transcripts for m in each.messages[1:]):
        raise InputError(
            f"{name} is not a trace: it has neither columns of lengths, such as input_tokens and "
            "output_tokens, nor transcripts with their replies."
        )
    pieces = [
        [json.dumps(part, ensure_ascii=False) for part in (each.tools, *each.messages)]
        for each in transcripts
    ]
    # One rate for all, so that the same message has the same length wherever it stands.
    per_byte = sum(tokens) / sum(len(text.encode()) for texts in pieces for text in texts)
    for number, (transcript, texts) in enumerate(zip(transcripts, pieces, strict=True)):
        sizes = (max(round(per_byte * len(text.encode())), 1) for text in texts)
        ends = list(itertools.accumulate(sizes))
        for index, message in enumerate(transcript.messages[1:], 2):
            if message["role"] == "assistant":
                prompt, upto = ends[index - 1], index + 1
                yield Row(None, prompt, ends[index] - prompt, texts[:upto], ends[:upto], number)
