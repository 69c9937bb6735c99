"""Prompts in CSV or TSV, as spreadsheets save them and people type them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from workbench.core.errors import InputError
from workbench.core.options import OptionError
from workbench.core.text import MAX_FILE_BYTES
from workbench.quality.prompts.prompt_record import (
    KNOWN_NAMES,
    PROMPT_NAMES,
    Record,
    field_name,
    listed,
)

# In a table of one column nothing separates cells, so commas belong to the prompt.
_ONE_COLUMN = "\0"
_DELIMITERS = (_ONE_COLUMN, ",", "\t", ";", "|")
_HEADER_WITHIN_ROWS = 30


@dataclass(frozen=True)
class Header:
    delimiter: str
    line: int
    cells: list[str]
    rows_above: int
    sheet: bool

    @property
    def is_terse(self) -> bool:
        """Whether it could not be a sentence, such as "Question, what is it?"."""
        return all(len(cell.split()) <= 3 and not cell.endswith("?") for cell in self.cells)


def find_header(text: str, field: str | None, sheet: bool = False) -> Header | None:
    """The row, under any delimiter, that names a prompt column and most other known ones.

    A `sheet` is a workbook's, written out with tabs. Its places are rows, not lines.
    """
    wanted = (field_name(field),) if field else PROMPT_NAMES
    found = []
    for delimiter in ("\t",) if sheet else _DELIMITERS:
        widest_above = 0
        for above, (line, cells) in enumerate(_first_rows(text, delimiter, sheet)):
            names = [field_name(cell) for cell in cells if 0 < len(cell) < 200]
            known = len(KNOWN_NAMES.union(wanted).intersection(names))
            ranks = [wanted.index(name) for name in names if name in wanted]
            # A word such as "question" further down may be a value: what is above must
            # look like a title.
            titled = known > 1 or "prompt" in names or widest_above < len(names)
            split = sheet or delimiter == _ONE_COLUMN or len(cells) > 1
            if ranks and titled and split:
                score = (known, len(names), len(cells), -min(ranks), -line)
                found.append((score, Header(delimiter, line, cells, above, sheet)))
            widest_above = max(widest_above, sum(map(bool, cells)))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def read_table(text: str, name: str, header: Header, notes: list[str]) -> Iterator[Record]:
    unit = "row" if header.sheet else "line"
    if header.rows_above:
        notes.append(f"The header is {unit} {header.line}. What is above it was taken for a title.")
    columns = [cell or f"column {number}" for number, cell in enumerate(header.cells, 1)]
    names = list(map(field_name, columns))
    for column, known in zip(columns, names, strict=True):
        if known in KNOWN_NAMES and names.count(known) > 1:
            raise InputError(f"{name} {unit} {header.line}: two columns are named {column!r}.")
    for line, cells in _rows(text, name, header.delimiter, header.sheet):
        if line <= header.line:
            continue
        if cells == header.cells:
            notes.append(f"{unit.title()} {line} repeats the header, and was skipped.")
            continue
        if header.sheet:
            columns += [f"column {number + 1}" for number in range(len(columns), len(cells))]
        if any(cells[len(columns) :]):
            raise InputError(
                f"{name} line {line} has {len(cells)} cells, but the header on line {header.line} "
                f"has {len(columns)}. Put quotes around text that holds {header.delimiter!r}."
            )
        padded = itertools.chain(cells, itertools.repeat(""))
        yield Record(f"{name} {unit} {line}", dict(zip(columns, padded, strict=False)))


def read_headerless(
    text: str, name: str, field: str | None, notes: list[str], sheet: bool = False
) -> Iterator[Record]:
    """One column of sentences is plainly prompts. Anything else needs a header."""
    unit = "row" if sheet else "line"
    for delimiter in () if sheet else ("\t", ";", ","):
        rows = _first_rows(text, delimiter)
        wide = [row for row in rows if len(row[1]) > 1]
        if 2 * len(wide) > len(rows):
            raise _no_header(f"{name} line {wide[0][0]}", wide[0][1], field)
    for number, (line, row) in enumerate(_rows(text, name, "\t" if sheet else _ONE_COLUMN, sheet)):
        where, cells = f"{name} {unit} {line}", list(filter(None, row))
        if cells[1:]:
            raise _no_header(where, cells, field)
        if number == 0:
            if field or not re.search(r"\s\S+\s|[.?!。？]$", cells[0]):
                raise _no_header(where, cells, field)
            notes.append("There is no header, so every row was read as a prompt.")
        yield Record(where, {"prompt": cells[0]})


def _no_header(where: str, cells: list[str], field: str | None) -> InputError:
    return OptionError(
        f"{where}: no column is named {field or 'prompt'!r}; the row has {listed(cells)}. "
        "A column headed 'prompt' is found by itself.",
        "field",
    )


def _first_rows(text: str, delimiter: str, sheet: bool = False) -> list[tuple[int, list[str]]]:
    """As many of the first rows as can be read with this delimiter."""
    rows: list[tuple[int, list[str]]] = []
    with suppress(InputError):
        rows.extend(itertools.islice(_rows(text, "", delimiter, sheet), _HEADER_WITHIN_ROWS))
    return rows


def _rows(text: str, name: str, delimiter: str, sheet: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    raw: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.StringIO(text):
            raw.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    for number in itertools.count(1):
        line = number if sheet else reader.line_num + 1
        raw.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = _loosely_quoted(raw, delimiter, f"{name} line {line}")
        # Indentation and a last line break matter in a text of several lines.
        cells = [cell if "\n" in cell.strip() else cell.strip() for cell in cells]
        if any(cells):
            yield line, cells


def _loosely_quoted(raw: list[str], delimiter: str, where: str) -> list[str]:
    """A row that breaks the quoting rules, where it has only one reading."""
    row, split = "".join(raw).rstrip("\n"), re.escape(delimiter)
    cell = rf' *(?:"((?:[^"]|"")*+)" *|(?! *")([^{split}\n]*+))(?:{split}|\Z)'
    if re.fullmatch(f"(?:{cell})++", row):
        return [quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, row)][:-1]
    # Text that begins with a quotation, in a file whose writer quotes nothing.
    if len(raw) == 1 and row.count('"') % 2 == 0 and delimiter in ("\t", _ONE_COLUMN):
        return row.split(delimiter)
    raise InputError(
        f'{where}: a quote is not closed where its cell ends. Inside quotes, write " as "".'
    )
