"""When a variant starts to pay, in the same words for predicted and for measured figures."""

import math
from dataclasses import dataclass

from workbench.core import notes
from workbench.core.notes import Note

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
                variant=variant,
                baseline=baseline,
                faster=self.faster_at_end,
                span_tokens=self.span_tokens,
            )
        return notes.info(
            "break_even.found",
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
            variant=variant,
            ttft_change=self.ttft_ms / self.baseline_ttft_ms - 1,
            itl_change=self.itl_ms / self.baseline_itl_ms - 1,
            payback_tokens=self.payback_output_tokens,
        )

    def describe(self, variant: str) -> str:
        return self.note(variant).text
