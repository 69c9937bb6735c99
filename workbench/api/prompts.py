"""Users' prompt files."""

from pathlib import Path

from workbench.core.prompt import Prompt
from workbench.core.text import read_bytes
from workbench.quality.prompts.prompt_file import PromptFile, read_prompt_file


def read_prompts(path: str | Path, field: str | None = None) -> list[Prompt]:
    """The prompts in a text, CSV, TSV, JSON or JSON Lines file.

    `field` names the column or key that holds the prompt, where its name is unusual.
    """
    return open_prompt_file(path, field).prompts


def open_prompt_file(path: str | Path, field: str | None = None) -> PromptFile:
    """The prompts, with the file's form and notes on whatever was left out."""
    return open_upload(read_bytes(path), Path(path).name, field)


def open_upload(content: bytes, name: str, field: str | None = None) -> PromptFile:
    """The same, for a file that is not on this machine's disk."""
    return read_prompt_file(content, name, field)
