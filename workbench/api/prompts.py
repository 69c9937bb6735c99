"""Users' prompt files."""

import warnings
from pathlib import Path

from workbench.core.options import keywords, offering
from workbench.core.prompt import Prompt
from workbench.quality.prompts.prompt_file import PROMPT_FORMS as PROMPT_FORMS
from workbench.quality.prompts.prompt_file import PromptFile as PromptFile
from workbench.quality.prompts.prompt_file import read_prompt_file
from workbench.quality.prompts.workload import open_prompt_file as open_prompt_file


def read_prompts(
    path: str | Path, field: str | None = None, encoding: str | None = None
) -> list[Prompt]:
    """The prompts in a text, CSV, TSV, JSON, JSON Lines, Parquet or Excel file.

    `field` names the column or key that holds the prompt, where its name is unusual. `encoding`
    names a text's encoding, such as `cp949`; without it, one that is not Unicode gives a warning.
    """
    with offering(keywords("field", "encoding")):
        file = open_prompt_file(path, field, encoding)
    for note in () if encoding else file.encoding_notes:
        warnings.warn(note, UnicodeWarning, stacklevel=2)
    return file.prompts


def open_upload(
    content: bytes, name: str, field: str | None = None, encoding: str | None = None
) -> PromptFile:
    """The same, for a file that is not on this machine's disk."""
    return read_prompt_file(content, name, field, encoding)
