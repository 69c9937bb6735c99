"""From the timings of single requests to the figures that `vllm bench serve` reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from workbench.performance.points import LoadFigures

METRICS = ("ttft", "tpot", "itl")
PERCENTILES = (50, 95, 99)


@dataclass(frozen=True)
class Timing:
    """One streamed request. A chunk may hold several tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    ttft_s: float = 0.0
    gaps_s: Sequence[float] = ()
    error: str | None = None


def summarize(timings: Sequence[Timing], duration_s: float) -> LoadFigures:
    """Failed requests are counted, and left out of every latency."""
    done = [timing for timing in timings if not timing.error]
    point: LoadFigures = {
        "completed_requests": len(done),
        "failed_requests": len(timings) - len(done),
        "first_error": next((timing.error[-500:] for timing in timings if timing.error), None),
        "duration_s": duration_s,
    }
    if not done:
        return point
    output_tokens = sum(timing.output_tokens for timing in done)
    seconds = {
        "ttft": [timing.ttft_s for timing in done],
        "tpot": [sum(t.gaps_s) / (t.output_tokens - 1) for t in done if t.output_tokens > 1],
        "itl": [gap for timing in done for gap in timing.gaps_s],
    }
    for metric, values in seconds.items():
        if values:
            names = ("mean", *(f"p{rank}" for rank in PERCENTILES))
            found_s = zip(
                names, (np.mean(values), *np.percentile(values, PERCENTILES)), strict=True
            )
            point |= latency_figures(metric, {name: 1000 * float(s) for name, s in found_s})
    return point | {
        "input_tokens": sum(timing.input_tokens for timing in done) / len(done),
        "output_tokens": output_tokens / len(done),
        "output_tokens_per_s": output_tokens / duration_s,
    }


def latency_figures(metric: str, values_ms: Mapping[str, float]) -> LoadFigures:
    """The columns of one of `METRICS`, from values named `mean`, `p50` and so on."""
    return cast(LoadFigures, {f"{metric}_{name}_ms": ms for name, ms in values_ms.items()})
