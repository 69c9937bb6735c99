"""Lists and counts in English."""

import string
from collections.abc import Callable, Iterable
from typing import Any

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.variants import Variant, parse_variant

Sentence = str | Callable[..., str]


def listed(items: Iterable[object]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    *others, last = [str(item) for item in items] or [""]
    return " and ".join(filter(None, [", ".join(others), last]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_words(variant: Variant | str) -> str:
    """`BF16`, `FP8 cache`, `FP8 weights` or `FP8 weights and cache`, with any options after it."""
    variant = parse_variant(variant) if isinstance(variant, str) else variant
    if variant.label:
        return variant.label
    weights, kv = (
        variant.weights.upper(),
        variant.kv.upper() if "_" not in variant.kv else variant.kv,
    )
    if variant.weights in (*PLAIN_DTYPES, "auto"):
        own = variant.weights == "auto" and not variant.kv_quantized
        words = "Checkpoint as it is" if own else kv if weights == kv else f"{kv} cache"
    elif not variant.kv_quantized:
        words = f"{weights} weights"
    else:
        words = f"{weights} weights and {'' if weights == kv else f'{kv} '}cache"
    options = variant.name.partition(",")[2]
    return f"{words} ({options})" if options else words


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.partition(" "):
            case ("and", _, _):
                return listed(value)
            case ("commas", _, _):
                return ", ".join(map(str, value))
            case ("words", _, _):
                return in_words(value)
            case ("count", _, noun):
                return counted(value, noun)
        return format(value, format_spec)


def fill(template: str, /, **values: object) -> str:
    """As `str.format`, and with `{names:and}`, `{names:commas}`, `{n:count prompt}` and
    `{variant:words}`."""
    return _Formatter().format(template, **values)
