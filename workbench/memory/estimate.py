"""A size with its range."""

import math
from typing import NamedTuple


class Estimate(NamedTuple):
    """GiB, and how far below and above that the truth may lie."""

    gib: float
    below: float = 0
    above: float = 0


def around(gib: float, share: float) -> Estimate:
    return Estimate(gib, gib * share, gib * share)


def combined(*parts: Estimate) -> Estimate:
    """The sum. The parts err independently, so their spreads add in quadrature."""
    sizes, below, above = zip(*parts, strict=True)
    return Estimate(sum(sizes), math.hypot(*below), math.hypot(*above))


def largest(*parts: Estimate) -> Estimate:
    """The peak of things that happen one after another."""
    peak = max(each.gib for each in parts)
    low = max(each.gib - each.below for each in parts)
    high = max(each.gib + each.above for each in parts)
    return Estimate(peak, peak - low, high - peak)
