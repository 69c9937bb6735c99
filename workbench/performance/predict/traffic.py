"""The lengths and arrival times of a load's requests. The same load gives the same ones."""

import functools
import itertools
import math
import random
from statistics import NormalDist

from workbench.core.load import LONGEST_DEVIATIONS, Load


def is_random(load: Load) -> bool:
    spread = load.random_range_ratio or load.length_cv or len(set(load.input_lens)) > 1
    return bool(spread or load.request_rate)


def lengths(load: Load, count: int, seed: int) -> list[tuple[int, int]]:
    """Of each request's prompt and output."""
    shape = (load.random_range_ratio, load.length_cv, count)
    outputs = [max(round(load.output_len * each), 1) for each in _spread(*shape, 2 * seed)]
    if load.input_lens:
        ranked = sorted(load.input_lens)
        inputs = [ranked[int(share * len(ranked))] for share in _shares(count, 2 * seed + 1)]
    else:
        inputs = [max(round(load.input_len * each), 1) for each in _spread(*shape, 2 * seed + 1)]
    return list(zip(inputs, outputs, strict=True))


def due_times_s(load: Load, count: int, seed: int) -> list[float]:
    if load.request_rate is None:
        return [0.0] * count
    return [each / load.request_rate for each in _arrivals(load.burstiness, count, seed)]


@functools.lru_cache(maxsize=64)
def _shares(count: int, seed: int) -> list[float]:
    """Evenly spaced quantiles in a random order, so that a small sample is a fair one."""
    shares = [(index + 0.5) / count for index in range(count)]
    random.Random(seed).shuffle(shares)
    return shares


@functools.lru_cache(maxsize=64)
def _spread(range_ratio: float, cv: float, count: int, seed: int) -> list[float]:
    """Factors whose mean is 1: uniform, or log-normal with the far tail cut."""
    if not cv:
        return [1 + range_ratio * (2 * share - 1) for share in _shares(count, seed)]
    sigma, normal = math.sqrt(math.log1p(cv**2)), NormalDist()
    deviations = (min(normal.inv_cdf(share), LONGEST_DEVIATIONS) for share in _shares(count, seed))
    factors = [math.exp(sigma * each) for each in deviations]
    mean = sum(factors) / count
    return [each / mean for each in factors]


@functools.lru_cache(maxsize=64)
def _arrivals(burstiness: float, count: int, seed: int) -> list[float]:
    """At one a second. As in `vllm bench serve`, gamma gaps are scaled to give the exact rate."""
    draw = random.Random(seed).gammavariate
    times = list(itertools.accumulate(draw(min(burstiness, 1e6), 1) + 1e-12 for _ in range(count)))
    return [each * count / times[-1] for each in times]
