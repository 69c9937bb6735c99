"""Simulate a load, and sum it up as a benchmark would."""

import bisect
import itertools
import math
from statistics import fmean
from typing import NamedTuple, TypedDict

from workbench.core.load import Load
from workbench.core.trace import Call
from workbench.performance.predict import traffic
from workbench.performance.predict.scheduler import Request
from workbench.performance.predict.script import Script, scripts
from workbench.performance.predict.server import Serving
from workbench.performance.predict.simulation import Simulation, Stretch


class Figures(TypedDict):
    itl_ms: float
    ttft_ms: float
    mean_ttft_ms: float
    p95_ttft_ms: float
    p99_ttft_ms: float
    tpot_ms: float
    mean_tpot_ms: float
    p95_tpot_ms: float
    p99_tpot_ms: float
    output_tokens_per_s: float


class Trial(NamedTuple):
    figures: Figures
    running_requests: float  # on one engine
    preemptions_per_request: float
    short_of_blocks: bool
    prefix_hit_share: float


def try_load(serving: Serving, most_rate: float = math.inf, brief: bool = False) -> Trial:
    """`most_rate` is what one engine sustains. A `brief` trial misses queues that build slowly."""
    whole, engines = serving.load, serving.engines
    load = whole.shared_among(engines, math.ceil(whole.concurrency / engines))
    busy_share = (load.request_rate or 0) / most_rate
    counted: list[tuple[Call, Request]] = []
    stretches: list[Stretch] = []
    sent, preemptions, elapsed_s, short = 0, 0, 0.0, False
    for script in scripts(serving, load, None if brief else busy_share):
        run, found = _play(serving, load, script)
        start_s = min(request.sent_s for _, request in found)
        end_s = max(request.done_s for _, request in found)
        elapsed_s += end_s - start_s
        stretches += [
            each for each in run.stretches if each.decoding and start_s < each.end_s <= end_s
        ]
        counted += found
        sent += run.sent
        preemptions += run.scheduler.preemptions
        short |= run.scheduler.short_of_blocks

    ttft_s = [request.first_token_s - request.sent_s for _, request in counted]
    tpot_s = [(r.done_s - r.first_token_s) / (c.output - 1) for c, r in counted if c.output > 1]
    tokens = sum(call.output for call, _ in counted)
    tokens_per_s, queue_s = tokens / elapsed_s, 0.0
    running = float(min(script.clients, run.scheduler.most_running))
    if script.lasting and load.request_rate:
        tokens_per_s = min(load.request_rate, most_rate) * load.output_len
        if busy_share >= 1 and not load.is_capped:
            # The queue grows steadily, so the waits of a longer benchmark grow with its length.
            longer = (load.num_prompts or 0) / sum(map(len, script.conversations))
            ttft_s = [each * max(longer, 1) for each in ttft_s]
    elif script.lasting:
        # By Little's law. Clients beyond those simulated only lengthen the queue.
        busy_s = sum(r.done_s - r.sent_s + r.pause_s for _, r in counted)
        tokens_per_s = script.clients * tokens / busy_s
        queue_s = (load.concurrency - script.clients) * load.output_len / tokens_per_s
    if load.request_rate or any(call.pause_s for call, _ in counted):
        running = min(running, tokens_per_s * fmean(tpot_s or ttft_s))
    alone_s = serving.roofline.step_seconds(1, load.mean_context, 0, 0)
    ttft = _summary([each + queue_s for each in ttft_s])
    tpot = _summary(tpot_s or [alone_s / serving.tokens_per_step])
    figures = Figures(
        itl_ms=1000 * (_median_gap_s(stretches) if stretches else alone_s),
        ttft_ms=ttft[0],
        mean_ttft_ms=ttft[1],
        p95_ttft_ms=ttft[2],
        p99_ttft_ms=ttft[3],
        tpot_ms=tpot[0],
        mean_tpot_ms=tpot[1],
        p95_tpot_ms=tpot[2],
        p99_tpot_ms=tpot[3],
        output_tokens_per_s=tokens_per_s * _busy_engines(serving.load, serving.engines, load),
    )
    hit_share = sum(r.hit_tokens for _, r in counted) / sum(call.prompt for call, _ in counted)
    return Trial(figures, running, preemptions / sent, short, hit_share)


def _play(
    serving: Serving, load: Load, script: Script
) -> tuple[Simulation, list[tuple[Call, Request]]]:
    """The simulation at its end, and the requests that count."""
    firsts, every = [], []
    for calls, counted in zip(script.conversations, script.counted, strict=True):
        request: Request | None = None
        for turn in reversed(range(len(calls))):
            later, request = request, serving.request(calls[turn])
            request.next_turn, request.counted = later, turn in counted
            request.sent_s *= turn == 0  # a later turn is due by the reply before it
            every.append((calls[turn], request))
        assert request
        firsts.append(request)
    run = Simulation(serving.server([r for _, r in every]), firsts, script.clients)
    if run.server.limits.prefix_caching:
        pool = run.scheduler.pool
        pool.pass_through(*traffic.common_prefix(load, (call for call, _ in every)))
        for call in script.earlier:
            pool.pass_through(call.text, call.prompt, call.output - 1)
    return run.run(), [pair for pair in every if pair[1].counted]


def _busy_engines(load: Load, engines: int, share: Load) -> float:
    return engines if load.request_rate else load.concurrency / share.concurrency


def _summary(seconds: list[float]) -> list[float]:
    """The median, mean, p95 and p99, in milliseconds."""
    ranked = sorted(seconds)

    def percentile(share: float) -> float:
        below, part = divmod(share * (len(ranked) - 1), 1)
        low, high = ranked[int(below)], ranked[min(int(below) + 1, len(ranked) - 1)]
        return low + (high - low) * part

    return [
        1000 * each for each in (percentile(0.5), fmean(ranked), *map(percentile, (0.95, 0.99)))
    ]


def _median_gap_s(stretches: list[Stretch]) -> float:
    ranked = sorted(stretches)
    gaps = list(itertools.accumulate(each.steps * each.decoding for each in ranked))
    return ranked[bisect.bisect_left(gaps, gaps[-1] / 2)].gap_s
