"""When a variant starts to pay, in the same words for predicted and for measured figures."""

import math
from dataclasses import dataclass

_NOTICEABLY_SLOWER = 1.005

CAPACITY_ADVICE = "Speed follows only when reading the cache dominates a step."
EAGER_ADVICE = (
    "These are eager-mode timings. Without CUDA graphs a step waits on the CPU to launch each "
    "kernel, which hides what FP8 saves and charges for the kernels that it adds. Drop "
    "--enforce-eager before you decide."
)


@dataclass(frozen=True)
class BreakEven:
    """The context at which a variant decodes as fast as its baseline."""

    span_tokens: tuple[float, float]  # the contexts that were looked at
    faster_at_end: bool | None  # at the longest of them; None when noise hides any difference
    tokens: float | None = None  # None when the lines do not cross within the span
    # None when unknown. An end is None where it lies outside the span.
    interval_tokens: tuple[float | None, float | None] | None = None

    def describe(self, variant: str, baseline: str) -> str:
        first, last = self.span_tokens
        if self.tokens is None:
            pace = {True: "faster than", False: "slower than", None: "no differently from"}
            return (
                f"{variant} decodes {pace[self.faster_at_end]} {baseline} from {first:,.0f} to "
                f"{last:,.0f} tokens of context (break-even: none in this range)."
            )
        interval = "too few points for an interval"
        if self.interval_tokens:
            low, high = self.interval_tokens
            interval = (
                f"range {f'under {first:,.0f}' if low is None else _rounded(low)} "
                f"to {f'over {last:,.0f}' if high is None else _rounded(high)}"
            )
        return (
            f"{variant} decodes faster than {baseline} {'above' if self.faster_at_end else 'below'}"
            f" about {_rounded(self.tokens)} tokens of context ({interval})."
        )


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

    def describe(self, variant: str) -> str:
        payback = self.payback_output_tokens
        if not self.prefill_is_slower:
            outcome = ""
        elif payback is None:
            outcome = " No output length repays the slower prefill."
        else:
            outcome = f" An output of {payback:,} tokens or more repays the slower prefill."
        return (
            f"{variant} changes the time to first token by "
            f"{self.ttft_ms / self.baseline_ttft_ms - 1:+.1%} and the gap between tokens by "
            f"{self.itl_ms / self.baseline_itl_ms - 1:+.1%}.{outcome}"
        )


def _rounded(tokens: float) -> str:
    """Two figures: a ratio of two small differences supports no more."""
    return f"{float(f'{tokens:.2g}'):,.0f}"
