"""Bytes to text and text to JSON, within limits, for every importer."""

import codecs
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.errors import InputError
from workbench.core.options import OptionError

MAX_FILE_BYTES = 64 * 2**20
MAX_JSON_DEPTH = 64

# What chardet chooses among. Given Mac Roman or Cyrillic too, it misreads short Western files.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("ascii", "cp1252", "cp949", "gb18030", "big5hkscs", "cp932", "cp1250"),
)
# The codes of colours and progress bars are letters in no encoding, and chardet calls them binary.
_CONTROLS_AS_SPACES = bytes.maketrans(b"\a\b\x1a\x1b", b"    ")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str

    @property
    def notes(self) -> list[str]:
        """An encoding other than Unicode may be a wrong guess, so it is always shown."""
        if self.encoding.startswith(("utf", "ascii")):
            return []
        return [
            f"The file is not Unicode, and was read as {self.encoding}. Check that its letters "
            "look right."
        ]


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


def decode(data: bytes, name: str, lossy: bool = False, encoding: str | None = None) -> str:
    return decoded(data, name, lossy, encoding).text


def decoded(data: bytes, name: str, lossy: bool = False, encoding: str | None = None) -> Decoded:
    """Text with plain line ends, in the encoding that is named or else that chardet finds.

    With `lossy`, as suits a log, a damaged character is replaced instead of refused.
    """
    check_size(len(data), name)
    if not encoding:
        import chardet

        found = chardet.detect(
            data.translate(_CONTROLS_AS_SPACES),
            max_bytes=MAX_FILE_BYTES,
            include_encodings=_ENCODINGS,
            compat_names=False,
        )
        if not (encoding := found["encoding"]):
            said = f"{name} is not text: it looks like {found['mime_type']}."
            raise OptionError(f"{said} A copy saved as CSV or as plain text may read.", "encoding")
    try:
        encoding = codecs.lookup(encoding.strip()).name
        text = data.decode(encoding, "replace" if lossy else "strict")
    except UnicodeDecodeError as problem:
        line = data[: problem.start].decode(encoding, "replace").count("\n") + 1
        raise OptionError(
            f"{name} line {line} is damaged, or is not {encoding}. A copy saved as UTF-8 may read.",
            "encoding",
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"The encoding {encoding[:40]!r} is not known. Some that are: utf-8, cp949, cp1252, "
            "cp1250, gbk, shift_jis and mac_roman."
        ) from None
    if "\0" in text and not lossy:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name} is not text: line {line} holds a zero byte.")
    # Joining files leaves marks at the start of later lines too.
    text = re.sub("\r\r?\n?", "\n", text) if "\r\r\n" in text else text.replace("\r\n", "\n")
    text = text.replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    return Decoded(_without_fence(text), encoding)


def _without_fence(text: str) -> str:
    """A file copied from a chat or a README may have kept its code fence. Lines keep numbers."""
    fenced = re.fullmatch(r"(\s*+)```[\w-]* *(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced and "\n```" not in fenced[2] else text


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
