"""A load from options as the user gives them, or from a file of their prompts."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from workbench.core.errors import InputError, WorkbenchError
from workbench.core.fields import given_among
from workbench.core.load import Load
from workbench.core.options import named
from workbench.core.text import decode, read_bytes
from workbench.core.trace import Trace

if TYPE_CHECKING:
    from workbench.core.prompt import Prompt

# Enough to describe how lengths are spread, and few enough to stand in a URL.
_MOST_LENGTHS = 200


def make_load(options: Mapping[str, Any], model: str | None = None) -> Load:
    """From those of `options` that describe a load. `model`'s tokenizer counts a prompt file."""
    given = given_among(options, Load)
    if path := given.pop("trace", None):
        return Load.of_trace(read_trace(read_bytes(path), Path(path).name, model), **given)
    if "trace_speed" in given:
        raise InputError(f"{named('trace_speed')} needs {named('trace')}.")
    if prompts := given.pop("prompts", None):
        if "input_len" in given:
            raise InputError(f"Give {named('input_len')} or {named('prompts')}, not both.")
        from workbench.api.prompts import read_prompts

        given |= prompt_lengths(read_prompts(Path(prompts)), model)
    if "input_len" not in given:
        raise InputError(
            f"Give the length of a prompt with {named('input_len')}, "
            f"or a file with {named('prompts')} or {named('trace')}."
        )
    if "output_len" not in given:
        raise InputError(f"Give the length of an output with {named('output_len')}.")
    return Load(**given)


def read_trace(content: bytes, name: str, model: str | None = None) -> Trace:
    """In any format that is known. `model`'s tokenizer counts transcripts."""
    from workbench.performance.traces import json_rows, table_rows
    from workbench.performance.traces.strands import trace_of

    remarks: list[str] = []
    if not name.lower().endswith((".parquet", ".xlsx")):
        text = decode(content, name)
        for reader in (json_rows, table_rows):
            if reader.is_trace(text):
                return trace_of(name, reader.rows(text, name, remarks), remarks)
    from workbench.api.prompts import open_upload
    from workbench.performance.traces import transcript_rows

    try:
        prompts = open_upload(content, name).prompts
    except InputError as problem:
        raise InputError(
            f"{name} has no columns of lengths, such as input_tokens and output_tokens, so it was "
            f"read as transcripts. {problem}"
        ) from None
    counts, estimated = _token_counts(prompts, model)
    remarks += ["Its lengths are estimates, for want of the model's tokenizer."] * estimated
    return trace_of(name, transcript_rows.rows(prompts, counts, name), remarks)


def keep_upload(content: bytes, name: str, model: str) -> str:
    """Read an uploaded trace, and keep it. Returns its id, for `uploaded_trace`."""
    from workbench.store.traces import keep_trace

    return keep_trace(read_trace(content, name, model))


def uploaded_trace(trace_id: str) -> Trace:
    from workbench.store.traces import kept_trace

    return kept_trace(trace_id)


def _token_counts(prompts: "list[Prompt]", model: str | None) -> tuple[list[int], bool]:
    """With whether they are only estimates."""
    from workbench.api.launch import model_source
    from workbench.decision.prefix import estimated_tokens, prompt_text
    from workbench.quality.prompts.token_counter import tokenize

    if model:
        with contextlib.suppress(WorkbenchError):
            return [*map(len, tokenize(model_source(model), prompts))], False
    return [len(estimated_tokens(prompt_text(each))) for each in prompts], True


def prompt_lengths(prompts: "list[Prompt]", model: str | None) -> dict[str, Any]:
    """The fields of a load that these prompts give."""
    if not prompts:
        raise InputError("The file has no prompts to take lengths from.")
    counts, estimated = _token_counts(prompts, model)
    lengths = sorted(max(count, 1) for count in counts)
    kept = min(len(lengths), _MOST_LENGTHS)
    # The middle of each equal share of them, and the longest in any case.
    middles = [lengths[(2 * index + 1) * len(lengths) // (2 * kept)] for index in range(kept - 1)]
    return {
        "input_len": round(fmean(lengths)),
        "input_lens": (*middles, lengths[-1]),
        "lens_estimated": estimated,
    }
