"""Bytes to text and text to JSON, within limits, for every importer."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from workbench.core.errors import InputError

MAX_FILE_BYTES = 64 * 2**20
MAX_JSON_DEPTH = 64

# UTF-32 first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or another zip archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file. Save it as CSV or as text",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"PAR1\x15": "a Parquet file. Save it as CSV or JSON Lines",
    b"%PDF-": "a PDF. Save it as text",
    b"{\\rtf": "rich text. Save it as plain text",
}
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_bytes(path: str | Path, limit_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limit_bytes + 1)
    except (OSError, ValueError) as problem:
        cause = getattr(problem, "strerror", None) or problem
        raise InputError(f"Cannot read {path}: {cause}.") from None
    check_size(len(data), Path(path).name, limit_bytes)
    return data


def check_size(size_bytes: int, name: str, limit_bytes: int = MAX_FILE_BYTES) -> None:
    if size_bytes > limit_bytes:
        raise InputError(f"{name} is larger than the limit of {limit_bytes / 2**20:g} MiB.")


def read_text(path: str | Path, lossy: bool = False) -> str:
    return decode(read_bytes(path), Path(path).name, lossy)


def decode(data: bytes, name: str, lossy: bool = False) -> str:
    """Text with plain line ends, from UTF-8, UTF-16, UTF-32, CP949 or Windows-1252.

    With `lossy`, as suits a log, a damaged character is replaced instead of refused.
    """
    check_size(len(data), name)
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is {what}.")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding, "replace" if lossy else "strict")
    except UnicodeDecodeError as problem:
        line = data[: problem.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name} line {line} is damaged, or in an encoding that is not known. "
            "Save the file as UTF-8."
        ) from None
    if "\0" in text and not lossy:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name} is not text: line {line} holds a zero byte.")
    # Joining files leaves marks at the start of later lines too.
    text = re.sub("\r\r?\n?", "\n", text) if "\r\r\n" in text else text.replace("\r\n", "\n")
    text = text.replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    return _without_fence(text)


def _without_fence(text: str) -> str:
    """A file copied from a chat or a README may have kept its code fence. Lines keep numbers."""
    fenced = re.fullmatch(r"(\s*+)```[\w-]* *(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced and "\n```" not in fenced[2] else text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of its spaces, digits and line ends.
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > max(3 * min(even, odd), min(len(data), 4096) // 40):
        return "utf-16-be" if even > odd else "utf-16-le"
    as_utf8 = data.decode("utf-8", "replace")
    damaged = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    if 3 * damaged <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return "utf-8"
    return "cp949" if _is_korean(data) else "cp1252" if _is_western(data) else "utf-8"


def _is_korean(data: bytes) -> bool:
    """Other encodings often decode as CP949 too, but into Hanja and rare syllables."""
    try:
        foreign = re.sub(r"[\x00-\x7f]+", "", data.decode("cp949"))[:10_000]
    except UnicodeDecodeError:
        return False
    # Rows A1 to C8 of the standard hold its symbols and its 2,350 everyday syllables.
    codes = [character.encode("cp949") for character in foreign]
    return sum(0xA1 <= lead <= 0xC8 and trail >= 0xA1 for lead, trail in codes) >= 0.8 * len(codes)


def _is_western(data: bytes) -> bool:
    """Accents and typographic signs come alone, among plain letters."""
    return not re.search(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]", data)


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    """One JSON value. `first_line` is where `text` starts in its file."""
    value, end = parse_json_at(text, len(text) - len(text.lstrip()), name, first_line)
    if rest := text[end:].lstrip():
        line = first_line + text.count("\n", 0, len(text) - len(rest))
        raise InputError(f"{name} line {line} is not valid JSON: more follows the first value.")
    return value


def parse_json_at(
    text: str, start: int, name: str, first_line: int = 1, unique_keys: bool = False
) -> tuple[Any, int]:
    """The JSON value that begins at `start`, and where it ends."""
    too_deep = f"nests deeper than the limit of {MAX_JSON_DEPTH} levels"
    decoder = json.JSONDecoder(object_pairs_hook=_unique if unique_keys else None)
    try:
        value, end = decoder.raw_decode(text, start)
    except InputError as problem:
        cause = str(problem)
    except json.JSONDecodeError as problem:
        start, cause = problem.pos, f"is not valid JSON: {problem.msg} (column {problem.colno})"
    except RecursionError:
        cause = too_deep
    except ValueError:
        cause = "holds a number that is too long"
    else:
        level = [value]
        for _ in range(MAX_JSON_DEPTH + 1):
            if any(isinstance(item, str) and _SURROGATE.search(item) for item in level):
                cause = "holds half of a character, as a lone \\ud800 to \\udfff escape"
                break
            if not (level := [child for item in level for child in _children(item)]):
                return value, end
        else:
            cause = too_deep
    line = first_line + text.count("\n", 0, start)
    raise InputError(f"{name} line {line} {cause}.")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value and isinstance(value, str | list | dict):
            raise InputError(f"gives the key {key[:40]!r} two values")
    return found


def _children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list) else []
