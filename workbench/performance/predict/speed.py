"""Latency and throughput under a load, from a simulation of vLLM's scheduler."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace

from workbench.core.load import MAX_CONCURRENCY, Load
from workbench.performance.break_even import BreakEven
from workbench.performance.predict.ranges import Range, ranges
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.server import Ceiling, Limit, Serving
from workbench.performance.predict.trial import try_load

# Published intercepts put an FP8 cache's fixed cost within about this factor of ours.
_FP8_COST_UNCERTAINTY = 2.2
# Where preemptions leave less than this share of the rate, the cache is what limits it.
_NOTABLE_LOSS = 0.95


@dataclass(frozen=True)
class Speed:
    """Times are medians unless named otherwise.

    `itl_ms` is the gap between two steps of a request. `tpot_ms` is a request's time for each
    token after its first, so it includes the steps shared with other requests' prompts.
    """

    itl_ms: float
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float
    running_requests: float  # the most at once under a closed load, and the mean under a rate
    capacity_requests: float  # whole requests or conversations that the cache holds
    limited_by_cache: bool  # requests waited for blocks, or were preempted
    achieved_bandwidth_gb_s: float  # of one GPU, while decoding
    cache_share: float  # of a decode step's time
    _: KW_ONLY
    mean_ttft_ms: float = math.nan
    p95_ttft_ms: float = math.nan
    p99_ttft_ms: float = math.nan
    mean_tpot_ms: float = math.nan
    p95_tpot_ms: float = math.nan
    p99_tpot_ms: float = math.nan
    preemptions_per_request: float = 0
    prefix_hit_share: float | None = 0  # of the prompts' tokens. None for a trace without prefixes
    max_request_rate: float = math.nan  # of such requests; past it, the queue grows without end
    limit: Limit = "compute"  # what sets `max_request_rate`
    saturated: bool = False  # the load's rate is past `max_request_rate`
    # For each time and the throughput: where about 80% of real runs fall.
    ranges: dict[str, Range] = field(default_factory=dict, hash=False)

    @property
    def fits(self) -> bool:
        return self.capacity_requests >= 1


def estimate_ceiling(roofline: Roofline, load: Load) -> Ceiling:
    """The highest rate if no work were ever redone. It takes no simulation, so suits a search."""
    return _of_all_engines(Serving(roofline, load, evicting=False))


def _of_all_engines(serving: Serving) -> Ceiling:
    rate, limit, running = serving.ceiling()
    return Ceiling(rate * serving.engines, limit, running * serving.engines)


def predict_ceiling(roofline: Roofline, load: Load) -> Ceiling:
    """The highest rate of such requests that the server sustains, and what sets it."""
    estimate = _of_all_engines(serving := Serving(roofline, load))
    if load.turns > 1 or load.recorded or not serving.can_fill_cache:
        return estimate
    rate = _rate_with_a_queue(roofline, replace(load.with_clients(1), num_prompts=None))
    if rate >= estimate.request_rate:
        return estimate
    preempting = rate < _NOTABLE_LOSS * estimate.request_rate
    return estimate._replace(request_rate=rate, limit="cache" if preempting else estimate.limit)


@functools.lru_cache(maxsize=256)
def _rate_with_a_queue(roofline: Roofline, requests: Load) -> float:
    """A full cache preempts requests, and computing them again takes time from the others."""
    clients = math.ceil(2 * estimate_ceiling(roofline, requests).running_requests) + 2
    queued = Serving(roofline, requests.with_clients(min(clients, MAX_CONCURRENCY)))
    return try_load(queued).figures["output_tokens_per_s"] / requests.output_len


def capacity_requests(roofline: Roofline, load: Load) -> float:
    """The whole requests or conversations that the cache holds. It takes no simulation."""
    return _capacity(Serving(roofline, load))


def _capacity(serving: Serving) -> float:
    capacity = serving.roofline.plan.concurrency_at(serving.load.total_len)
    if serving.load.turns > 1 and capacity >= 1:
        capacity = max(serving.warm_conversations, 1)
    return capacity * serving.engines


def predict_speed(roofline: Roofline, load: Load, brief: bool = False) -> Speed:
    """`brief` is for a search: it judges a lasting rate by its first few hundred requests."""
    plan, serving = roofline.plan, Serving(roofline, load)
    ceiling = predict_ceiling(roofline, load)
    trial = try_load(serving, ceiling.request_rate / serving.engines, brief)
    stages, running = plan.settings.pp, max(trial.running_requests, 1)
    lanes = min(serving.lanes, running)
    decode = roofline.step(running / lanes, load.mean_context)
    busy_share = (load.request_rate or 0) / ceiling.request_rate
    unknown = load.recorded and not load.recorded.has_prefixes
    return Speed(
        **trial.figures,
        running_requests=trial.running_requests * serving.engines,
        capacity_requests=_capacity(serving),
        limited_by_cache=trial.short_of_blocks,
        achieved_bandwidth_gb_s=decode.moved_bytes / decode.seconds / 1e9 * lanes / stages,
        cache_share=decode.cache_seconds / decode.seconds,
        preemptions_per_request=trial.preemptions_per_request,
        prefix_hit_share=None if unknown else trial.prefix_hit_share,
        max_request_rate=ceiling.request_rate,
        limit=ceiling.limit,
        saturated=busy_share >= 1,
        ranges=ranges(roofline, busy_share, trial.figures),
    )


def prefill_seconds(roofline: Roofline, tokens: int) -> float:
    """One prompt on an idle server, in chunks."""
    steps = math.ceil(tokens / roofline.plan.settings.max_num_batched_tokens)
    return steps * roofline.step(0, 0, tokens / steps, tokens / 2).seconds


def predict_break_even(
    baseline: Roofline, candidate: Roofline, concurrency: int, limit_tokens: int
) -> BreakEven:
    """Of one decode step for `concurrency` requests, between 1 and `limit_tokens` of context."""

    def loss(cost_factor: float) -> Callable[[float], float]:
        first, second = (
            replace(each, fp8_cache_kernels=each.fp8_cache_kernels * cost_factor)
            for each in (baseline, candidate)
        )
        return lambda x: second.step(concurrency, x).seconds - first.step(concurrency, x).seconds

    span, at_end = (1, limit_tokens), loss(1)(limit_tokens)
    tokens = _crossing(loss(1), limit_tokens)
    if tokens is None:
        return BreakEven(span, faster_at_end=at_end < 0 if at_end else None)
    factors = (1 / _FP8_COST_UNCERTAINTY, _FP8_COST_UNCERTAINTY)
    low, high = (_crossing(loss(factor), limit_tokens) for factor in factors)
    if low and high and low > high:
        low, high = high, low
    # Where eager launches decide the crossing, the cache's cost says nothing about its error.
    low = low and min(low, tokens * factors[0])
    high = high and max(high, min(tokens * factors[1], limit_tokens))
    return BreakEven(span, at_end < 0, tokens, (low, high))


def _crossing(loss: Callable[[float], float], limit_tokens: float) -> float | None:
    low, high = 1.0, float(limit_tokens)
    at_start = loss(low)
    if at_start * loss(high) >= 0:
        return None
    while high > low * 1.005:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if loss(middle) * at_start > 0 else (low, middle)
    return math.sqrt(low * high)
