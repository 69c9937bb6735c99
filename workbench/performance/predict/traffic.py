"""The lengths and arrival times of a load's requests. The same load gives the same ones."""

import functools
import itertools
import math
import random
from collections.abc import Iterable, Iterator
from statistics import NormalDist

from workbench.core.load import LONGEST_DEVIATIONS, Load
from workbench.core.trace import Call, Text

_COMMON = 0  # the strand of the prefix that all requests have


def is_random(load: Load) -> bool:
    spread = load.random_range_ratio or load.length_cv or len(set(load.input_lens)) > 1
    return bool(spread or load.request_rate)


def conversations(load: Load, count: int, seed: int) -> list[list[Call]]:
    """`count` of them, or all of a trace. A single request is a conversation of one turn.

    The first turn is due at its `at_s`, and each later one its `pause_s` after the reply before it.
    """
    if load.recorded:
        return recorded(load)
    turns, spread = load.turns, (load.random_range_ratio, load.length_cv)
    outputs = _scaled(load.output_len, _spread(*spread, count * turns, 2 * seed))
    added = _scaled(load.turn_len, _spread(*spread, count * (turns - 1), seed + 1000))
    pauses = iter(_spread(*spread, count * (turns - 1), seed + 2000))
    starts_s = _starts_s(load, count, turns, seed)
    found = []
    for index, prompt in enumerate(_first_prompts(load, count, seed)):
        shared = min(load.shared_len or int(prompt * load.prefix_share), prompt)
        common: Text = ((_COMMON, shared),) if shared else ()
        calls = []
        for turn in range(turns):
            prompt += next(added) if turn else 0
            output = next(outputs)
            text = (*common, (index + 1, prompt + output)) if turns > 1 else common
            pause_s = load.think_s * next(pauses) if turn else 0
            calls.append(Call(starts_s[index], prompt, output, text, index, pause_s))
            prompt += output
        found.append(calls)
    return found


def recorded(load: Load, least_requests: int | None = None) -> list[list[Call]]:
    """A trace at its own times waits for no reply. `least_requests` leaves out later shares."""
    trace = load.recorded
    assert trace
    if load.request_rate and trace.request_rate:
        slower = trace.request_rate / load.request_rate
        calls = trace.first_shares(least_requests) if least_requests else trace.calls
        return [[each._replace(at_s=each.at_s * slower)] for each in calls]
    found = trace.conversations
    starts_s = _starts_s(load, len(found), len(trace.calls) / len(found), seed=0)
    return [
        [
            each._replace(at_s=at_s, pause_s=(load.think_s or each.pause_s) * bool(turn))
            for turn, each in enumerate(turns)
        ]
        for at_s, turns in zip(starts_s, found, strict=True)
    ]


def common_prefix(load: Load, calls: Iterable[Call]) -> tuple[Text, int]:
    """What a server has cached before the load begins, and its tokens."""
    # A benchmark of conversations starts cold.
    if not (load.prefix_share or (load.shared_len and not load.num_prompts)):
        return (), 1
    tokens = max((e.text[0][1] for e in calls if e.text and e.text[0][0] == _COMMON), default=1)
    return ((_COMMON, tokens),), tokens


def _first_prompts(load: Load, count: int, seed: int) -> Iterable[int]:
    if load.input_lens:
        ranked = sorted(load.input_lens)
        return (ranked[int(share * len(ranked))] for share in _shares(count, 2 * seed + 1))
    factors = _spread(load.random_range_ratio, load.length_cv, count, 2 * seed + 1)
    own = load.input_len - load.shared_len
    return (max(load.shared_len + round(own * each), 1) for each in factors)


def _scaled(mean: int, factors: list[float]) -> Iterator[int]:
    return (max(round(mean * each), 1) for each in factors)


def _starts_s(load: Load, count: int, turns: float, seed: int) -> list[float]:
    if load.request_rate is None:
        return [0.0] * count
    return [each * turns / load.request_rate for each in _arrivals(load.burstiness, count, seed)]


@functools.lru_cache(maxsize=64)
def _shares(count: int, seed: int) -> list[float]:
    """Evenly spaced quantiles in a random order, so that a small sample is a fair one."""
    shares = [(index + 0.5) / count for index in range(count)]
    random.Random(seed).shuffle(shares)
    return shares


@functools.lru_cache(maxsize=64)
def _spread(range_ratio: float, cv: float, count: int, seed: int) -> list[float]:
    """Factors whose mean is 1: uniform, or log-normal with the far tail cut."""
    if not (cv and count):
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
