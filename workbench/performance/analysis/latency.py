"""From the timings of single requests to the figures that `vllm bench serve` reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

METRICS = ("ttft", "tpot", "itl")
PERCENTILES = (50, 95, 99)

# Columns of the `speed_points` table.
Point = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    """One streamed request. A chunk may hold several tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    ttft_s: float = 0.0
    gaps_s: Sequence[float] = ()
    error: str | None = None


def summarize(timings: Sequence[Timing], duration_s: float) -> Point:
    """Failed requests are counted, and left out of every latency."""
    done = [timing for timing in timings if not timing.error]
    point: Point = {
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
            point[f"{metric}_mean_ms"] = 1000 * float(np.mean(values))
            for rank, value in zip(PERCENTILES, np.percentile(values, PERCENTILES), strict=True):
                point[f"{metric}_p{rank}_ms"] = 1000 * float(value)
    return point | {
        "input_tokens": sum(timing.input_tokens for timing in done) / len(done),
        "output_tokens": output_tokens / len(done),
        "output_tokens_per_s": output_tokens / duration_s,
    }
