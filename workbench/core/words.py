"""Lists and counts in English."""

import math
import string
from collections.abc import Callable, Iterable
from typing import Any

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.errors import InputError
from workbench.core.variants import Variant, parse_variant

Sentence = str | Callable[..., str]
_MOST_DECIMALS = 10
_NUMBERS = "no one two three four five six seven eight nine ten eleven twelve"


def listed(items: Iterable[object]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    *others, last = [str(item) for item in items] or [""]
    return " and ".join(filter(None, [", ".join(others), last]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spelled(number: int) -> str:
    """In words up to twelve."""
    words = _NUMBERS.split()
    return words[number] if 0 <= number < len(words) else f"{number:,}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def continued(sentence: object) -> str:
    """For the middle of another sentence. An article loses its capital, and a name keeps it."""
    first, space, rest = str(sentence).partition(" ")
    return (first.lower() if first in ("A", "An") else first) + space + rest


def percent(share: float, decimals: int = 0) -> str:
    """With more decimals where fewer would round it to all or nothing."""
    while decimals < 6 and 0 < share < 1 and round(share * 100, decimals) in (0, 100):
        decimals += 1
    return f"{share:.{decimals}%}"


def wrote(piece: str | None, unlike: str | None = None) -> str:
    """What a token did, where a reply that it split from had `unlike`. None is a reply's end."""
    if piece == unlike == "":
        return "began a different one"
    if piece is None:
        return "ended its reply"
    if piece.strip():
        return f"wrote “{piece.strip()}”"
    return (
        "began a new line" if "\n" in piece else "wrote a space" if piece else "began a character"
    )


def name_in_words(name: str) -> str:
    """A run's name, such as `bf16/fp8 (run 2)`, as `in_words` has it. A label stays as it is."""
    code = name.partition(" (")[0]
    if "/" not in code:
        return name
    try:
        return in_words(code) + name[len(code) :]
    except InputError:
        return name


def with_code(name: str) -> str:
    """A run's name in both forms: `FP8 cache (bf16/fp8)`."""
    words, code = name_in_words(name), name.partition(" (")[0]
    return name if words == name else f"{words.partition(' (')[0]} ({code}){name[len(code) :]}"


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
            case ("continued", _, _):
                return continued(value)
            case ("words", _, _):
                return in_words(value)
            case ("coded", _, _):
                return with_code(value)
            case ("count", _, noun):
                return counted(value, noun)
        return format(value, format_spec)


def fill(template: str, /, **values: object) -> str:
    """As `str.format`, and with `{names:and}`, `{names:commas}`, `{n:count prompt}` and
    `{variant:words}`, or `{name:coded}` for a run's name with its short code."""
    return _Formatter().format(template, **values)


def called(variant: Variant | str, baseline: Variant | str) -> str:
    """A variant as the object of a sentence. Weights that every pair shares go unsaid."""
    own, base = (parse_variant(e) if isinstance(e, str) else e for e in (variant, baseline))
    words = in_words(own)
    if own.weights == base.weights and own.weights not in PLAIN_DTYPES:
        words = in_words(own.changed(weights=own.plain)) + ("" if own.kv_quantized else " cache")
    if "cache" not in words or "weights" in words:
        return words
    return f"{'an' if words[0] in 'FINfin' else 'a'} {words}"


def cards(count: int, gpu: str) -> str:
    return counted(count, f"{gpu} GPU")


def per_second(requests: float) -> str:
    shown = f"{requests:,.0f}" if requests >= 100 else f"{requests:.3g}"
    return f"{shown} request{'' if shown == '1' else 's'} a second"


def roughly(value: float) -> str:
    """Two figures, which is as much as a prediction supports."""
    return f"{float(f'{value:.2g}'):,g}" if value < 100 else f"{float(f'{value:.2g}'):,.0f}"


def decimals_for(value: float, figures: int, least: int = 2) -> int:
    """The decimals that show this many significant figures of `value`."""
    if not 0 < abs(value) < math.inf:
        return least
    return min(max(least, figures - 1 - math.floor(math.log10(abs(value)))), _MOST_DECIMALS)


def token_price(dollars: float) -> str:
    return f"${dollars:,.{decimals_for(dollars, 2, least=3)}f}"
