"""The sentences about predicted speed, and about break-evens of any origin."""

from workbench.core.notes import Note
from workbench.core.variants import parse_variant
from workbench.core.words import Sentence, continued, in_words

OVERRULED = "the checkpoint forces an FP8 cache"


def _with_article(variant: str) -> str:
    """`An FP8 cache`, but `FP8 weights` and `BF16`. A dtype is read out letter by letter."""
    words = in_words(variant)
    if words.split()[1:2] != ["cache"] or parse_variant(variant).label:
        return words
    return f"{'An' if words[0].upper() in 'AEFHILMNORSX' else 'A'} {words}"


def _does(variant: str, verb: str) -> str:
    """`An FP8 cache decodes`, but `FP8 weights decode`."""
    words = _with_article(variant)
    return f"{words} {verb}{'' if ' weights' in words else 's'}"


def _no_break_even(
    variant: str, baseline: str, faster: bool | None, span_tokens: tuple[float, float]
) -> str:
    pace = {True: "faster than", False: "slower than", None: "no differently from"}[faster]
    return (
        f"{_does(variant, 'decode')} {pace} {continued(_with_article(baseline))} at every context "
        f"from {span_tokens[0]:,.0f} to {span_tokens[1]:,.0f} tokens "
        "(break-even: none in this range)."
    )


def _break_even(
    variant: str,
    baseline: str,
    faster_above: bool,
    tokens: float,
    interval_tokens: tuple[float | None, float | None] | None,
    span_tokens: tuple[float, float],
) -> str:
    interval = "too few points for an interval"
    if interval_tokens:
        (low, high), (first, last) = interval_tokens, span_tokens
        interval = (
            f"range {f'under {first:,.0f}' if low is None else _rounded(low)} "
            f"to {f'over {last:,.0f}' if high is None else _rounded(high)}"
        )
    return (
        f"{_does(variant, 'decode')} faster than {continued(_with_article(baseline))} "
        f"{'above' if faster_above else 'below'} about {_rounded(tokens)} tokens of context "
        f"({interval})."
    )


def _rounded(tokens: float) -> str:
    """Two figures: a ratio of two small differences supports no more."""
    return f"{float(f'{tokens:.2g}'):,.0f}"


def _longer(change: float) -> str:
    return f"{abs(change):.1%} {'longer' if change > 0 else 'shorter'}"


def _prefill_and_decode(
    variant: str, ttft_change: float, itl_change: float, payback_tokens: int | None
) -> str:
    outcome = ""
    if payback_tokens is None:
        outcome = " No reply is long enough to make up for the later start."
    elif payback_tokens:
        outcome = f" A reply of {payback_tokens:,} tokens or more makes up for the later start."
    wait, gap = "the wait for the first token", "the gap between tokens"
    makes, leaves = _does(variant, "make"), _does(variant, "leave")
    match round(ttft_change, 3) != 0, round(itl_change, 3) != 0:
        case True, True:
            effect = f"{makes} {wait} {_longer(ttft_change)}, and {gap} {_longer(itl_change)}"
        case True, False:
            effect = f"{makes} {wait} {_longer(ttft_change)}, with no change in {gap}"
        case False, True:
            effect = f"{makes} {gap} {_longer(itl_change)}, with no change in {wait}"
        case _:
            effect = f"{leaves} {wait} and {gap} as they are"
    return f"{effect}.{outcome}"


LIMITS = {
    "cache": "the cache's capacity",
    "max_num_seqs": "--max-num-seqs",
    "compute": "the GPU's speed",
    "concurrency": "the cap on concurrency",
}


def _saturates(max_request_rate: float, limit: str, ends: bool) -> str:
    queue = "until the last one is sent" if ends else "without end, past the waits shown here"
    return (
        f"Requests arrive faster than they are served, so the queue grows {queue}. The server "
        f"carries about {max_request_rate:,g} a second, limited by {LIMITS[limit]}."
    )


def _corrected(timings: int, decode: float, prefill: float) -> str:
    loads = "one load" if timings == 1 else f"{timings:,} loads"
    return (
        f"Corrected by your own timings of {loads} on this card: decoding takes "
        f"{decode:.2f} times as long as without them, and prefill {prefill:.2f} times."
    )


def parts_listed(parts: tuple[Note, ...]) -> str:
    return "; ".join(part.text for part in parts)


_MOST = (
    "Predicted: with {concurrency:count request} at once, throughput is highest with "
    "{variant:words}, at {tokens_per_s:,.0f} output tokens a second"
)

SENTENCES: dict[str, Sentence] = {
    "break_even.none": _no_break_even,
    "break_even.found": _break_even,
    "prefill_and_decode": _prefill_and_decode,
    "speed_view.from": lambda origin, answer: f"{origin.capitalize()}: {continued(answer)}",
    "most_throughput.alone": _MOST + ".",
    "most_throughput.against": _MOST
    + ", against {baseline_tokens_per_s:,.0f} for {baseline:words}.",
    "only_for_variants": lambda variants, note: f"{'; '.join(map(in_words, variants))}: {note}",
    "every_cache_overruled": f"On this release {OVERRULED}, so every variant here has one.",
    "load_saturates": _saturates,
    "speed_corrected": _corrected,
    "speed_wide_ranges": lambda parts: (
        f"The ranges are wider than usual, as the evidence is thin for: {parts_listed(parts)}."
    ),
}
