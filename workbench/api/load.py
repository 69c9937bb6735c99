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

if TYPE_CHECKING:
    from workbench.core.prompt import Prompt

# Enough to describe how lengths are spread, and few enough to stand in a URL.
_MOST_LENGTHS = 200


def make_load(options: Mapping[str, Any], model: str | None = None) -> Load:
    """From those of `options` that describe a load. `model`'s tokenizer counts a prompt file."""
    given = given_among(options, Load)
    if prompts := given.pop("prompts", None):
        if "input_len" in given:
            raise InputError(f"Give {named('input_len')} or {named('prompts')}, not both.")
        from workbench.api.prompts import read_prompts

        given |= prompt_lengths(read_prompts(Path(prompts)), model)
    if "input_len" not in given:
        raise InputError(
            f"Give the length of a prompt with {named('input_len')}, "
            f"or a file with {named('prompts')}."
        )
    if "output_len" not in given:
        raise InputError(f"Give the length of an output with {named('output_len')}.")
    return Load(**given)


def prompt_lengths(prompts: "list[Prompt]", model: str | None) -> dict[str, Any]:
    """The fields of a load that these prompts give."""
    from workbench.api.launch import model_source
    from workbench.decision.prefix import estimated_tokens, prompt_text
    from workbench.quality.prompts.token_counter import tokenize

    if not prompts:
        raise InputError("The file has no prompts to take lengths from.")
    counted = None
    if model:
        with contextlib.suppress(WorkbenchError):
            counted = [*map(len, tokenize(model_source(model), prompts))]
    counts = counted or [len(estimated_tokens(prompt_text(each))) for each in prompts]
    lengths = sorted(max(count, 1) for count in counts)
    kept = min(len(lengths), _MOST_LENGTHS)
    # The middle of each equal share of them, and the longest in any case.
    middles = [lengths[(2 * index + 1) * len(lengths) // (2 * kept)] for index in range(kept - 1)]
    return {
        "input_len": round(fmean(lengths)),
        "input_lens": (*middles, lengths[-1]),
        "lens_estimated": not counted,
    }
