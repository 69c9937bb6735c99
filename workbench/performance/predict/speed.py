"""Latency and throughput under a steady load, from the time of single steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.core.load import Load
from workbench.performance.break_even import BreakEven
from workbench.performance.predict.roofline import Roofline

# HTTP, tokenizing and scheduling, before a request's first step.
_REQUEST_S = 6e-3
# Published intercepts put an FP8 cache's fixed cost within about this factor of ours.
_FP8_COST_UNCERTAINTY = 2.2


@dataclass(frozen=True)
class Speed:
    """Medians, except that `tpot_ms` includes the steps shared with other requests' prompts."""

    itl_ms: float
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float
    running_requests: float
    capacity_requests: float  # whole requests that the cache holds; under 1, it does not fit
    limited_by_cache: bool
    achieved_bandwidth_gb_s: float  # of one GPU, while decoding
    cache_share: float  # of a decode step's time

    @property
    def fits(self) -> bool:
        return self.capacity_requests >= 1


def predict_speed(roofline: Roofline, load: Load) -> Speed:
    plan, settings = roofline.plan, roofline.plan.settings
    budget, context = settings.max_num_batched_tokens, load.mean_context
    drafts = settings.speculative_tokens
    tokens_per_step = sum(load.acceptance_rate**depth for depth in range(drafts + 1))
    gaps = (load.output_len - 1) / tokens_per_step

    capacity = plan.concurrency_at(load.total_len)
    # Requests in flight are half-way through their output on average.
    room = plan.concurrency_at(math.ceil(context)) if capacity >= 1 else math.inf
    # Each pipeline stage works on a batch of its own.
    lanes = min(settings.pp, load.concurrency, max(room, 1))
    # When every step is full of prompt tokens, requests finish as fast as they can start.
    prefill_bound = lanes * (1 + gaps * budget / load.input_len)
    running = min(load.concurrency, settings.max_num_seqs * lanes, room, prefill_bound)
    batch = max(running / lanes, 1)

    # In one cycle, every request of the batch is prefilled and decoded once.
    prefill_steps = math.ceil(batch * load.input_len / budget)
    chunk_tokens = batch * load.input_len / prefill_steps
    decode = roofline.step(batch, context)
    mixed_s = roofline.step(batch - 1, context, chunk_tokens, load.input_len / 2).seconds
    mixed_gaps = min(gaps, prefill_steps - math.ceil(load.input_len / budget))
    plain_s = (gaps - mixed_gaps) * decode.seconds
    cycle_s = _REQUEST_S / batch + prefill_steps * mixed_s + plain_s

    # Clients that start together drift apart, until a prompt waits behind one step's worth at most.
    ahead_tokens = min((batch - 1) * load.input_len / 2, budget)
    ahead_s = ahead_tokens / chunk_tokens * mixed_s
    queue_s = (load.concurrency - running) / running * cycle_s
    tpot_s = (mixed_gaps * mixed_s + plain_s) / gaps if gaps else decode.seconds
    return Speed(
        itl_ms=1000 * (mixed_s if mixed_gaps > gaps / 2 else decode.seconds),
        ttft_ms=1000 * (_REQUEST_S + queue_s + ahead_s + prefill_seconds(roofline, load.input_len)),
        tpot_ms=1000 * tpot_s / tokens_per_step,
        output_tokens_per_s=running * load.output_len / cycle_s,
        running_requests=running,
        capacity_requests=capacity,
        limited_by_cache=capacity < min(load.concurrency, settings.max_num_seqs * lanes),
        achieved_bandwidth_gb_s=decode.moved_bytes / decode.seconds / 1e9 * lanes / settings.pp,
        cache_share=decode.cache_seconds / decode.seconds,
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
