"""Decode latency as a line in context length, and the point where two such lines cross."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from workbench.performance.break_even import BreakEven

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Line:
    intercept_ms: float
    slope_ms_per_token: float
    span_tokens: tuple[float, float]
    # Of intercept and slope. None when the points are too few to show any scatter.
    covariance: NDArray[np.float64] | None
    degrees_of_freedom: int

    def at(self, tokens: float) -> float:
        return self.intercept_ms + self.slope_ms_per_token * tokens

    def variance_at(self, tokens: float) -> float:
        row = np.array([1.0, tokens])
        return 0.0 if self.covariance is None else max(float(row @ self.covariance @ row), 0.0)


def fit_line(
    context_tokens: Sequence[float], latency_ms: Sequence[float], starts: Sequence[int] = ()
) -> Line | None:
    """Least squares, or None with fewer than two context lengths.

    Points from one start of a server share that start's luck. With several starts, each gives one
    line, and the uncertainty comes from how those lines differ.
    """
    x, y = np.asarray(context_tokens, dtype=float), np.asarray(latency_ms, dtype=float)
    if len(np.unique(x)) < 2:
        return None
    span = (float(x.min()), float(x.max()))
    groups = [np.asarray(starts) == start for start in set(starts)]
    lines = np.array([np.polyfit(x[g], y[g], 1)[::-1] for g in groups if np.ptp(x[g]) > 0])
    if len(lines) > 1:
        intercept, slope = lines.mean(axis=0)
        covariance, freedom = np.cov(lines.T) / len(lines), len(lines) - 1
    elif len(x) > 2:
        (slope, intercept), reversed_covariance = np.polyfit(x, y, 1, cov=True)
        covariance, freedom = reversed_covariance[::-1, ::-1], len(x) - 2
    else:
        (slope, intercept), covariance, freedom = np.polyfit(x, y, 1), None, 0
    return Line(float(intercept), float(slope), span, covariance, freedom)


def break_even(baseline: Line, candidate: Line) -> BreakEven | None:
    """Where the lines cross within the contexts that both cover; None if they share none.

    The interval is Fieller's: the contexts at which the two latencies cannot be told apart.
    """
    first = max(baseline.span_tokens[0], candidate.span_tokens[0])
    last = min(baseline.span_tokens[1], candidate.span_tokens[1])
    if first >= last:
        return None
    loss_first, loss_last = (candidate.at(x) - baseline.at(x) for x in (first, last))
    crossing = None
    if loss_first * loss_last < 0:
        crossing = first + (last - first) * loss_first / (loss_first - loss_last)
    found = BreakEven((first, last), faster_at_end=loss_last < 0, tokens=crossing)
    if baseline.covariance is None or candidate.covariance is None:
        return found

    t = _critical_t(baseline, candidate, crossing or (first + last) / 2)
    gap = np.array(
        [
            candidate.intercept_ms - baseline.intercept_ms,
            candidate.slope_ms_per_token - baseline.slope_ms_per_token,
        ]
    )
    # [1, x] @ form @ [1, x] is positive where the gap is larger than its error.
    form = np.outer(gap, gap) - t**2 * (baseline.covariance + candidate.covariance)
    quadratic = [form[1, 1], 2 * form[0, 1], form[0, 0]]
    clear_first, clear_last = np.polyval(quadratic, [first, last]) > 0
    if not (clear_first or clear_last):
        return BreakEven((first, last), faster_at_end=None)
    if crossing is None:
        return found
    edges = [float(root.real) for root in np.roots(quadratic) if first <= root.real <= last]
    low = min([crossing, *edges]) if clear_first else None
    high = max([crossing, *edges]) if clear_last else None
    return replace(found, interval_tokens=(low, high))


def _critical_t(first: Line, second: Line, tokens: float) -> float:
    """Student's t, with Welch's degrees of freedom for the gap between two lines."""
    from scipy.special import stdtrit

    one, other = first.variance_at(tokens), second.variance_at(tokens)
    spread = one**2 / first.degrees_of_freedom + other**2 / second.degrees_of_freedom
    return float(stdtrit((one + other) ** 2 / spread if spread else 1, (1 + CONFIDENCE) / 2))
