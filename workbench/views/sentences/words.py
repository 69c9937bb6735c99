"""Lists and counts in English."""

import string
from collections.abc import Callable, Iterable
from typing import Any

Sentence = str | Callable[..., str]


def listed(items: Iterable[object]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    *others, last = [str(item) for item in items] or [""]
    return " and ".join(filter(None, [", ".join(others), last]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.partition(" "):
            case ("and", _, _):
                return listed(value)
            case ("commas", _, _):
                return ", ".join(map(str, value))
            case ("count", _, noun):
                return counted(value, noun)
        return format(value, format_spec)


def fill(template: str, /, **values: object) -> str:
    """As `str.format`, and with `{names:and}`, `{names:commas}` and `{n:count prompt}`."""
    return _Formatter().format(template, **values)
