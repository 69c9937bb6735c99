"""A file of prompts in any of the forms that people save: which form it is, and its limits.

Blanks around a line or a one-line cell are trimmed. Text is not otherwise normalized, since that
would change its tokens.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.core.text import check_size, decoded
from workbench.quality.prompts import prompt_binary
from workbench.quality.prompts.evaluation_sets import as_ordinary
from workbench.quality.prompts.prompt_json import read_json
from workbench.quality.prompts.prompt_record import MAX_PROMPTS, Record, listed, to_prompt, too_many
from workbench.quality.prompts.prompt_table import find_header, read_headerless, read_table
from workbench.quality.prompts.traces import with_traces_read

PROMPT_FORMS = "Text, CSV, TSV, JSON, JSON Lines, Parquet or Excel (.xlsx)"
MAX_PROMPT_CHARACTERS = 4_000_000

_STARTS_AS_JSON = re.compile(r'\s*(\{\s*"[^\n]*?"\s*:|\[\s*[{\["])')
_RULE = re.compile(r"[ \t]*(-{3,}|={3,})\s*")


@dataclass(frozen=True)
class PromptFile:
    prompts: list[Prompt]
    form: str
    # Whatever in the file did not become part of a prompt, in sentences.
    notes: list[str]
    # Those of the notes that name an encoding other than Unicode.
    encoding_notes: tuple[str, ...] = ()


def read_prompt_file(
    data: bytes,
    name: str,
    field: str | None = None,
    encoding: str | None = None,
    answers: bytes | None = None,
) -> PromptFile:
    """`field` names the column or key that holds the prompt, where its name is unusual.

    `answers` is the file in which BFCL keeps the right calls for these questions.
    """
    check_size(len(data), name)
    notes: list[str] = []
    encoding_notes: tuple[str, ...] = ()
    if prompt_binary.is_parquet(data):
        form, records = "Parquet", prompt_binary.read_parquet(data, name, field)
    elif prompt_binary.is_workbook(data):
        form, records = "an Excel workbook", prompt_binary.read_workbook(data, name, field, notes)
    else:
        content = decoded(data, name, encoding=encoding)
        encoding_notes = tuple(content.notes)
        form, records = _records(content.text, name, field, notes)
    if field is None:
        records = with_traces_read(records, name, notes)
    truths = {} if answers is None else _truths(answers, f"possible_answer/{name}", notes)
    prompts: list[Prompt] = []
    unused: dict[str, None] = {}
    for record in records:
        if len(prompts) == MAX_PROMPTS:
            raise too_many(name, MAX_PROMPTS)
        prompt, left_out = to_prompt(as_ordinary(record, truths, notes), field)
        length = sum(len(message["content"] or "") for message in prompt.messages)
        if length > MAX_PROMPT_CHARACTERS:
            raise InputError(
                f"{record.where}: the prompt is too long, at {length:,} characters. "
                f"The limit is {MAX_PROMPT_CHARACTERS:,}."
            )
        prompts.append(prompt)
        unused |= dict.fromkeys(left_out)
    if not prompts:
        raise InputError(f"{name} holds no prompts.")
    if unused:
        notes.append(f"Fields that were not used: {listed(unused)}.")
    return PromptFile(prompts, form, [*encoding_notes, *notes], encoding_notes)


def _truths(data: bytes, name: str, notes: list[str]) -> dict[str, object]:
    notes.append(f"Expected answers were read from {name}.")
    records = read_json(decoded(data, name).text, name, "ground_truth", [])
    return {str(each.fields.get("id")): each.fields.get("ground_truth") for each in records}


def _records(
    text: str, name: str, field: str | None, notes: list[str]
) -> tuple[str, Iterator[Record]]:
    if text.startswith("{\\rtf"):
        raise InputError(f"{name} is rich text. Save it as plain text.")
    suffix = PurePath(name).suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or _STARTS_AS_JSON.match(text):
        return "JSON", read_json(text, name, field, notes)
    header = find_header(text, field)
    is_table = suffix in (".csv", ".tsv", ".tab") or field is not None
    # Excel's "Unicode Text" is a table named .txt. But one word among plain lines is a prompt.
    if header and (is_table or (header.is_terse and (header.cells[1:] or not header.rows_above))):
        return "a table", read_table(text, name, header, notes)
    if is_table:
        return "a table", read_headerless(text, name, field, notes)
    return "text", _text_records(text, name, notes)


def _text_records(text: str, name: str, notes: list[str]) -> Iterator[Record]:
    rules = [number for number, line in enumerate(io.StringIO(text), 1) if _RULE.fullmatch(line)]
    if rules == [2] and len(text.strip().split("\n", 3)) > 3:
        raise InputError(
            f"{name} line 2 may underline a title, or separate two prompts. Remove the title and "
            "that line; or, for two prompts, put a blank line above it."
        )
    if rules:
        notes.append(f"Lines such as line {rules[0]} were taken to separate prompts.")
        yield from _blocks(text, name)
        return
    if re.search(r"\S\n\S", text) and "\n\n" in text.strip():
        notes.append("Each line is a prompt. For longer ones, put a line of --- between them.")
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip():
            yield Record(f"{name} line {number}", {"prompt": line.strip()})


def _blocks(text: str, name: str) -> Iterator[Record]:
    block: list[str] = []
    for number, line in enumerate(io.StringIO(text + "\n---"), 1):
        if not _RULE.fullmatch(line):
            block += [line] if block or line.strip() else []
        elif block:
            yield Record(f"{name} line {number - len(block)}", {"prompt": "".join(block).rstrip()})
            block = []
