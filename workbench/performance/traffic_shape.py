"""What a load's requests are like, apart from their pace: the column `traffic_json`."""

import functools
import hashlib
import json
from contextlib import suppress

from workbench.core.load import Load
from workbench.core.trace import Trace
from workbench.core.words import counted

_BEYOND_MEANS = (
    *("turn_len", "think_s", "shared_len", "prefix_share"),
    *("length_cv", "random_range_ratio"),
)


def shape_of(load: Load) -> str | None:
    """The same text for the same requests. None where their mean lengths say it all."""
    shape: dict[str, object] = {n: float(v) for n in _BEYOND_MEANS if (v := getattr(load, n))}
    if load.request_rate and load.burstiness != 1:
        shape["burstiness"] = float(load.burstiness)
    if trace := load.recorded:
        shape |= {"trace": _digest(trace), "requests": len(trace.calls)}
        shape["has_prefixes"] = trace.has_prefixes
    elif shape:
        shape |= {"turns": load.turns, "input_len": load.input_len, "output_len": load.output_len}
    return json.dumps(shape, sort_keys=True) if shape else None


def is_independent(load: Load) -> bool:
    """Whether its requests share nothing, so that a timing of its mean lengths can stand for it."""
    return not (load.prefix_share or load.shared_len or load.turns > 1 or load.recorded)


def shape_words(shape_json: str) -> str:
    # It may come from someone's file.
    with suppress(ValueError, TypeError, KeyError):
        shape = json.loads(shape_json)
        if "trace" in shape:
            unshared = (
                "" if shape["has_prefixes"] else ", sent with no prefixes, as it records none"
            )
            name = f"{shape['trace'][:6]}{unshared}"
            return f"a trace of {counted(shape['requests'], 'request')} ({name})"
        words = f"{shape['input_len']:,} tokens in"
        if shape["turns"] > 1:
            words = f"{shape['turns']:,}-turn conversations from {shape['input_len']:,} tokens"
        details = {
            "turn_len": "{:,.0f} new in each turn",
            "think_s": "pauses of {:g} s",
            "shared_len": "{:,.0f} common to all",
            "prefix_share": "{:.0%} cached",
            "length_cv": "varying by {:.0%}",
            "random_range_ratio": "varying evenly by {:.0%}",
            "burstiness": "burstiness {:g}",
        }
        given = [form.format(shape[name]) for name, form in details.items() if name in shape]
        return f"{words} ({', '.join(given)})"
    return "traffic of an unknown shape"


@functools.lru_cache(maxsize=8)
def _digest(trace: Trace) -> str:
    """Of its requests alone, so that a renamed file is the same trace."""
    rows = [(float(c.at_s), *c[1:-1], float(c.pause_s)) for c in trace.calls]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
