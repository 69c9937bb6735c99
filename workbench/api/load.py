"""A load from options as the user gives them, or from a file of their prompts."""

import contextlib
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Unpack

from workbench.core.errors import InputError, WorkbenchError
from workbench.core.load import Load, LoadOptions
from workbench.core.options import named

if TYPE_CHECKING:
    from workbench.core.prompt import Prompt


def make_load(
    input_len: int | None,
    output_len: int,
    concurrency: int | None = None,
    acceptance_rate: float | None = None,
    request_rate: float | None = None,
    *,
    model: str | None = None,
    **options: Unpack[LoadOptions],
) -> Load:
    """None leaves an option at its default. `model` names the tokenizer for `prompts`."""
    given: dict[str, Any] = {
        **options,
        "concurrency": concurrency,
        "acceptance_rate": acceptance_rate,
        "request_rate": request_rate,
    }
    if (prompts := given.pop("prompts", None)) is not None:
        if input_len is not None:
            raise InputError(f"Give {named('input_len')} or {named('prompts')}, not both.")
        from workbench.api.prompts import read_prompts

        lengths = prompt_lengths(read_prompts(Path(prompts)), model)
        given["input_lens"], given["lens_estimated"] = lengths
        input_len = round(fmean(given["input_lens"]))
    if input_len is None:
        raise InputError(
            f"Give the length of a prompt with {named('input_len')}, "
            f"or a file with {named('prompts')}."
        )
    return Load(input_len, output_len, **{k: v for k, v in given.items() if v is not None})


def prompt_lengths(prompts: "list[Prompt]", model: str | None) -> tuple[tuple[int, ...], bool]:
    """Each prompt's tokens, and whether they are estimates for want of the model's tokenizer."""
    from workbench.api.launch import model_source
    from workbench.decision.prefix import estimated_tokens, prompt_text
    from workbench.quality.prompts.token_counter import tokenize

    if not prompts:
        raise InputError("The file has no prompts to take lengths from.")
    if model:
        with contextlib.suppress(WorkbenchError):
            return tuple(
                max(len(each), 1) for each in tokenize(model_source(model), prompts)
            ), False
    return tuple(max(len(estimated_tokens(prompt_text(each))), 1) for each in prompts), True
