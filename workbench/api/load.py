"""A load from options as the user gives them, or from a file of their prompts."""

from os import PathLike
from statistics import fmean
from typing import Any, Unpack

from workbench.core.errors import InputError
from workbench.core.load import Load, LoadOptions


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
            raise InputError("Give --input-len or --prompts, not both.")
        given["input_lens"] = prompt_lengths(prompts, model)
        input_len = round(fmean(given["input_lens"]))
    if input_len is None:
        raise InputError("Give the length of a prompt with --input-len, or a file with --prompts.")
    return Load(input_len, output_len, **{k: v for k, v in given.items() if v is not None})


def prompt_lengths(prompts: str | PathLike[str], model: str | None) -> tuple[int, ...]:
    raise InputError("--prompts is not read yet.")
