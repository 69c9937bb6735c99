"""Readers for one flag's value, as typed in a shell, a URL, a log or a notebook."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

Reader = Callable[[Any], Any]

_MAX_JSON_CHARACTERS = 20_000
# vLLM reads a small letter as a power of 1,000 and a capital as a power of 1,024.
_SUFFIXES = {"": 1} | {
    letter: base**power
    for base, letters in ((1000, "kmgt"), (1024, "KMGT"))
    for power, letter in enumerate(letters, start=1)
}


def count(largest: int) -> Reader:
    def read(value: Any) -> int:
        found = re.fullmatch(
            r"(\d{1,20}(?:\.\d{1,20})?|\d{1,3}(?:[,_]\d{3}){1,6})([kmgtKMGT]?)", str(value).strip()
        )
        number = Decimal(re.sub("[,_]", "", found[1])) * _SUFFIXES[found[2]] if found else 0
        if number != int(number) or not 1 <= number <= largest:
            raise ValueError(f"a whole number from 1 to {largest:,}")
        return int(number)

    return read


def length(value: Any) -> int:
    """A context length. -1, or `auto`, asks for the longest that fits."""
    return -1 if str(value).strip().lower() in ("-1", "auto") else int(count(2**31)(value))


def share(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = 0.0
    if not 0 < number <= 1:
        raise ValueError("a share above 0 and at most 1, such as 0.9")
    return number


def gib(value: Any) -> float | None:
    """A size that may be 0, which is the same as none."""
    if not re.fullmatch(r"(?!99999\.0*[1-9])\d{1,5}(\.\d{0,20})?|\.\d{1,20}", str(value).strip()):
        raise ValueError("a number of GiB from 0 to 99,999")
    return float(value) or None


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "false", "0", "no"):
        raise ValueError("true or false")
    return word in ("true", "1", "yes")


def choice(*choices: str, **aliases: str) -> Reader:
    def read(value: Any) -> str:
        word = str(value).strip().lower().removeprefix("torch.")
        if aliases.get(word, word) not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return aliases.get(word, word)

    return read


def name(case: Callable[[str], str]) -> Reader:
    def read(value: Any) -> str:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", str(value).strip()):
            raise ValueError("a name of letters, digits, - and _")
        return case(str(value).strip())

    return read


def layers(value: Any) -> tuple[str, ...] | None:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    words = re.findall(r"[^\s,+\[\]'\"]+", text)
    # vLLM takes any other word and silently skips nothing.
    if not all(re.fullmatch(r"[0-9]{1,6}|sliding_window", word) for word in words):
        raise ValueError("layer indices or sliding_window")
    return tuple(dict.fromkeys(str(int(w)) if w.isdigit() else w for w in words)) or None


def json_object(value: Any) -> str | None:
    """The object as JSON text, which keeps the flags hashable."""
    try:
        settings = json.loads(value) if isinstance(value, str) else dict(value)
        text = json.dumps(settings, allow_nan=False)
        if isinstance(settings, dict) and len(text) <= _MAX_JSON_CHARACTERS:
            return text if settings else None
    except (ValueError, TypeError, RecursionError):
        pass
    raise ValueError(f"a JSON object of at most {_MAX_JSON_CHARACTERS:,} characters")


def speculation(value: Any) -> str:
    """The settings as JSON text, which keeps the flags hashable."""
    try:
        settings = json.loads(value) if isinstance(value, str) else value
        tokens = settings.get("num_speculative_tokens", 1)
        names = [settings.get(key) or "" for key in ("method", "model")]
        if type(tokens) is int and 1 <= tokens <= 256 and all(type(n) is str for n in names):
            return json.dumps(settings)
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise ValueError('JSON such as {"method": "mtp", "num_speculative_tokens": 2}')
