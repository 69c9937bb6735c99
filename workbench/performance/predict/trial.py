"""Simulate a load, and sum it up as a benchmark would."""

import bisect
import itertools
import math
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple, TypedDict

from workbench.core.load import Load
from workbench.performance.predict import traffic
from workbench.performance.predict.server import Serving
from workbench.performance.predict.simulation import Simulation, Stretch

# A random load is repeated, or goes on, until this many requests are counted.
_SAMPLE_REQUESTS = 300
# A longer benchmark is taken for a load that goes on.
_MOST_REQUESTS = 5000
# At a rate, the queue of a server this busy takes thousands of requests to show its worst.
_BUSY_SHARE = 0.6
_CALM_REQUESTS = 1000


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


class _Script(NamedTuple):
    """What is sent to one engine. The margins bring a load up, and keep it up to the end."""

    clients: int
    counted: int
    margin: int = 0
    repeats: int = 1


def try_load(serving: Serving, most_rate: float = math.inf, brief: bool = False) -> Trial:
    """`most_rate` is what one engine sustains. A `brief` trial misses queues that build slowly."""
    load = _one_engines_share(serving.load, serving.engines)
    busy_share = (load.request_rate or 0) / most_rate
    script = _script(serving, load, None if brief else busy_share)
    count = script.counted + 2 * script.margin
    ttft_s, tpot_s, stretches = [], [], []
    tokens, preemptions, busy_s, elapsed_s, short = 0, 0, 0.0, 0.0, False
    for seed in range(script.repeats):
        lengths = traffic.lengths(load, count, seed)
        due_s = traffic.due_times_s(load, count, seed)
        requests = [serving.request(*pair, due) for pair, due in zip(lengths, due_s, strict=True)]
        run = Simulation(serving.server(requests), requests, script.clients).run()
        counted = range(script.margin, count - script.margin)
        for index in counted:
            request, output = requests[index], lengths[index][1]
            ttft_s.append(request.first_token_s - request.sent_s)
            if output > 1:
                tpot_s.append((request.done_s - request.first_token_s) / (output - 1))
            tokens += output
            busy_s += request.done_s - request.sent_s
        start_s = requests[counted[0]].sent_s
        end_s = max(requests[index].done_s for index in counted)
        elapsed_s += end_s - start_s
        stretches += [
            each for each in run.stretches if each.decoding and start_s < each.end_s <= end_s
        ]
        preemptions += run.scheduler.preemptions
        short |= run.scheduler.short_of_blocks

    tokens_per_s, queue_s = tokens / elapsed_s, 0.0
    running = float(min(script.clients, run.scheduler.most_running))
    if script.margin and load.request_rate:
        tokens_per_s = min(load.request_rate, most_rate) * load.output_len
        if busy_share >= 1 and not load.is_capped:
            # The queue grows steadily, so the waits of a longer benchmark grow with its length.
            ttft_s = [each * max((load.num_prompts or 0) / count, 1) for each in ttft_s]
    elif script.margin:
        # By Little's law. Clients beyond those simulated only lengthen the queue.
        tokens_per_s = script.clients * tokens / busy_s
        queue_s = (load.concurrency - script.clients) * load.output_len / tokens_per_s
    if load.request_rate:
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
    return Trial(figures, running, preemptions / count / script.repeats, short)


def _one_engines_share(load: Load, engines: int) -> Load:
    if engines == 1:
        return load
    return replace(
        load,
        concurrency=math.ceil(load.concurrency / engines) if load.is_capped else load.concurrency,
        num_prompts=load.num_prompts and math.ceil(load.num_prompts / engines),
        request_rate=load.request_rate and max(load.request_rate / engines, 0.0001),
    )


def _busy_engines(load: Load, engines: int, share: Load) -> float:
    return engines if load.request_rate else load.concurrency / share.concurrency


def _script(serving: Serving, load: Load, busy_share: float | None) -> _Script:
    is_random = traffic.is_random(load)
    # Long prompts take many steps each, so fewer of them are sent.
    chunks = load.input_len / serving.roofline.plan.settings.max_num_batched_tokens
    fewer = max(chunks / 16, 1)
    sample = max(round(_SAMPLE_REQUESTS / fewer), 20)
    if load.num_prompts and load.num_prompts <= _MOST_REQUESTS:
        repeats = min(math.ceil(sample / load.num_prompts), 16) if is_random else 1
        return _Script(load.concurrency, load.num_prompts, repeats=repeats)
    ceiling = serving.ceiling()
    most = math.ceil(ceiling.running_requests)
    if load.request_rate is None:
        clients = min(load.concurrency, 2 * most + 2)
        counted = max(sample // 2, 2 * clients) if is_random else 2 * clients
        return _Script(clients, counted, margin=clients)
    running = bisect.bisect(range(1, most), load.request_rate, key=serving.request_rate) + 1
    # In round numbers, so that loads at nearby rates are made of the same requests.
    margin = 25 * math.ceil(1.5 * running / 25)
    if busy_share is not None:
        count = _MOST_REQUESTS if busy_share > _BUSY_SHARE else _CALM_REQUESTS
        sample = max(round(count / fewer) - 2 * margin, sample)
    return _Script(load.concurrency, max(sample, margin), margin)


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
