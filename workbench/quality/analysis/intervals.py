"""Intervals for which the prompt, not the token, is the sample (Miller, arXiv 2411.00640).

Each takes one total and one count for every cluster.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

_RESAMPLES = 2000
# With fewer clusters, too many resamples repeat one cluster and have no spread.
_FEWEST_TO_RESAMPLE = 8
_RESAMPLED_AT_ONCE = 2**19

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    """An estimate with its bounds. NaN is unknown, and compares false with any margin."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def bounded(self) -> bool:
        return not math.isnan(self.low)

    def not_negative(self) -> "Interval":
        return Interval(*(0.0 if number < 0 else number for number in self))


def mean_interval(totals: ArrayLike, counts: ArrayLike, confidence: float) -> Interval:
    """A mean over tokens: Student's interval, widened where a seeded bootstrap-t finds skew."""
    totals, counts = _observed(totals, counts)
    if len(counts) < 2:
        return Interval(float(totals.sum() / counts.sum()) if len(counts) else math.nan)
    mean, error = map(float, _mean_and_error(totals, counts))
    above = below = _student(len(counts) - 1, confidence)
    if len(counts) >= _FEWEST_TO_RESAMPLE and error > 0:
        pivots = _bootstrap_pivots(totals, counts, mean)
        low, high = np.quantile(pivots, [(1 - confidence) / 2, (1 + confidence) / 2])
        above, below = max(above, -float(low)), max(below, float(high))
    return Interval(mean, mean - below * error, mean + above * error)


def share_interval(hits: ArrayLike, counts: ArrayLike, confidence: float) -> Interval:
    """A share of tokens: Clopper and Pearson's interval at Korn and Graubard's effective size.

    Unlike a bootstrap, it still has width when nothing was seen.
    """
    hits, counts = _observed(hits, counts)
    total = float(counts.sum())
    if len(counts) < 2:
        return Interval(float(hits.sum() / total) if total else math.nan)
    share, error = map(float, _mean_and_error(hits, counts))
    size = min(total, share * (1 - share) / error**2) if error > 1e-12 else total
    size *= (_student(total - 1, confidence) / _student(len(counts) - 1, confidence)) ** 2
    seen, tail = share * size, (1 - confidence) / 2
    low = special.betaincinv(seen, size - seen + 1, tail) if share > 0 else 0
    high = special.betaincinv(seen + 1, size - seen, 1 - tail) if share < 1 else 1
    return Interval(share, float(low), float(high))


def paired_drop_interval(lost: float, gained: float, count: int, confidence: float) -> Interval:
    """The drop in a paired pass rate, by Bonett and Price's adjusted Wald interval."""
    down, up = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    spread = math.sqrt((down + up - (down - up) ** 2) / (count + 2))
    half = float(special.ndtri((1 + confidence) / 2)) * spread
    return Interval((lost - gained) / count, max(-1, down - up - half), min(1, down - up + half))


def _observed(totals: ArrayLike, counts: ArrayLike) -> tuple[Floats, Floats]:
    totals, counts = np.asarray(totals, np.float64), np.asarray(counts, np.float64)
    return totals[counts > 0], counts[counts > 0]


def _mean_and_error(totals: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The ratio estimator and its clustered standard error, along the last axis."""
    clusters, size = counts.shape[-1], counts.sum(-1)
    mean = totals.sum(-1) / size
    squares = ((totals - mean[..., None] * counts) ** 2).sum(-1)
    return mean, np.sqrt(squares * clusters / (clusters - 1)) / size


def _bootstrap_pivots(totals: Floats, counts: Floats, mean: float) -> Floats:
    random = np.random.default_rng(0)
    rows = min(_RESAMPLES, max(1, _RESAMPLED_AT_ONCE // len(counts)))
    pivots = []
    for _ in range(math.ceil(_RESAMPLES / rows)):
        picks = random.integers(len(counts), size=(rows, len(counts)))
        means, errors = _mean_and_error(totals[picks], counts[picks])
        pivots.append((means - mean)[errors > 0] / errors[errors > 0])
    return np.concatenate(pivots)


def _student(degrees: float, confidence: float) -> float:
    return float(special.stdtrit(degrees, (1 + confidence) / 2))
