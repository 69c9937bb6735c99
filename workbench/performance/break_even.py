"""When a variant starts to pay, in the same words for predicted and for measured figures."""

import math
from dataclasses import dataclass

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.variants import parse_variant
from workbench.core.words import continued, in_words, roughly

_NOTICEABLY_SLOWER = 1.005

CAPACITY_NOTE = notes.info(
    "speed_follows_cache", "Speed follows only when reading the cache dominates a step."
)
EAGER_NOTE = notes.warning(
    "eager_hides_fp8",
    "These are eager-mode timings. Without CUDA graphs a step waits on the CPU to launch each "
    "kernel, which hides what FP8 saves and charges for the kernels that it adds. Drop "
    "--enforce-eager before you decide.",
)


@dataclass(frozen=True)
class BreakEven:
    """The context at which a variant decodes as fast as its baseline."""

    span_tokens: tuple[float, float]  # the contexts that were looked at
    faster_at_end: bool | None  # at the longest of them; None when noise hides any difference
    tokens: float | None = None  # None when the lines do not cross within the span
    # None when unknown. An end is None where it lies outside the span.
    interval_tokens: tuple[float | None, float | None] | None = None

    def note(self, variant: str, baseline: str) -> Note:
        """`variant` and `baseline` are what to call the two."""
        if self.tokens is None:
            return notes.info(
                "break_even.none",
                _no_break_even,
                variant=variant,
                baseline=baseline,
                faster=self.faster_at_end,
                span_tokens=self.span_tokens,
            )
        return notes.info(
            "break_even.found",
            _break_even,
            variant=variant,
            baseline=baseline,
            faster_above=self.faster_at_end,
            tokens=self.tokens,
            interval_tokens=self.interval_tokens,
            span_tokens=self.span_tokens,
        )

    def describe(self, variant: str, baseline: str) -> str:
        return self.note(variant, baseline).text


@dataclass(frozen=True)
class Tradeoff:
    """Prefill and decode apart, for a variant against its baseline under one load."""

    baseline_ttft_ms: float
    ttft_ms: float
    baseline_itl_ms: float
    itl_ms: float

    @property
    def prefill_is_slower(self) -> bool:
        return self.ttft_ms >= _NOTICEABLY_SLOWER * self.baseline_ttft_ms

    @property
    def payback_output_tokens(self) -> int | None:
        """The output length that repays a slower prefill: 0 if there is no loss, None for never."""
        loss_ms, gain_ms = self.ttft_ms - self.baseline_ttft_ms, self.baseline_itl_ms - self.itl_ms
        if not self.prefill_is_slower:
            return 0
        # The first token comes from prefill, so it gains nothing.
        return 1 + math.ceil(loss_ms / gain_ms) if gain_ms > 0 else None

    def note(self, variant: str) -> Note:
        return notes.info(
            "prefill_and_decode",
            _prefill_and_decode,
            variant=variant,
            ttft_change=self.ttft_ms / self.baseline_ttft_ms - 1,
            itl_change=self.itl_ms / self.baseline_itl_ms - 1,
            payback_tokens=self.payback_output_tokens,
        )

    def describe(self, variant: str) -> str:
        return self.note(variant).text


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
            f"range {f'under {first:,.0f}' if low is None else roughly(low)} "
            f"to {f'over {last:,.0f}' if high is None else roughly(high)}"
        )
    return (
        f"{_does(variant, 'decode')} faster than {continued(_with_article(baseline))} "
        f"{'above' if faster_above else 'below'} about {roughly(tokens)} tokens of context "
        f"({interval})."
    )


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
