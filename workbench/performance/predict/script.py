"""Which requests of a load are simulated on one engine, and which of them are counted."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.trace import Call
from workbench.performance.predict import traffic
from workbench.performance.predict.server import Serving

# A random load is repeated, or goes on, until this many requests are counted.
_SAMPLE_REQUESTS = 300
# A longer benchmark is taken for a load that goes on.
_MOST_REQUESTS = 5000
# At a rate, the queue of a server this busy takes thousands of requests to show its worst.
_BUSY_SHARE = 0.6
_CALM_REQUESTS = 1000
# In a larger round of conversations, the opening burst is too small a part to be worth leaving out.
_OPENING_ROUND_REQUESTS = 2000
_MOST_TURNS_UNDER_WAY = 200_000


class Script(NamedTuple):
    """Requests that are not counted bring a load up, and keep it up to the end."""

    clients: int
    conversations: list[list[Call]]
    counted: list[range]  # the turns of each conversation
    lasting: bool = False
    earlier: Sequence[Call] = ()  # served before it begins, and perhaps still cached


def scripts(serving: Serving, load: Load, busy_share: float | None) -> Iterator[Script]:
    """One for each repeat. Without `busy_share`, a lasting rate gets only a brief one."""
    # Long prompts take many steps each, so fewer of them are sent.
    chunks = load.mean_prompt / serving.roofline.plan.settings.max_num_batched_tokens
    fewer = max(chunks / 16, 1)
    sample = max(round(_SAMPLE_REQUESTS / fewer), 20)
    if load.recorded:
        sent = traffic.recorded(load, sample if busy_share is None else None)
        yield Script(load.concurrency, sent, [range(len(each)) for each in sent])
    elif load.num_prompts and load.num_prompts <= _MOST_REQUESTS * load.turns:
        _check_size(load.num_prompts)
        repeats = min(math.ceil(sample / load.num_prompts), 16) if traffic.is_random(load) else 1
        for seed in range(repeats):
            sent = traffic.conversations(load, math.ceil(load.num_prompts / load.turns), seed)
            del sent[-1][load.num_prompts - load.turns * (len(sent) - 1) :]
            yield Script(load.concurrency, sent, [range(len(each)) for each in sent])
    elif load.request_rate is None:
        yield _of_clients(serving, load, sample)
    else:
        most = math.ceil(serving.ceiling().running_requests)
        running = bisect.bisect(range(1, most), load.request_rate, key=serving.request_rate) + 1
        # In round numbers, so that loads at nearby rates are made of the same requests.
        margin = 25 * math.ceil(1.5 * running / 25)
        if busy_share is not None:
            count = _MOST_REQUESTS if busy_share > _BUSY_SHARE else _CALM_REQUESTS
            sample = max(round(count / fewer) - 2 * margin, sample)
        latency_s = running / serving.request_rate(running)
        yield _at_a_rate(load, max(sample, margin), margin, latency_s)


def _of_clients(serving: Serving, load: Load, sample: int) -> Script:
    clients, turns = load.concurrency, load.turns
    if turns == 1:
        # Further clients only lengthen the queue. Further conversations would crowd the cache.
        clients = min(clients, 2 * math.ceil(serving.ceiling().running_requests) + 2)
        lead, counted = clients, max(sample // 2 * traffic.is_random(load), 2 * clients)
    else:
        _check_size(clients * turns)
        lead = clients * (clients * turns <= _OPENING_ROUND_REQUESTS)
        counted = clients * math.ceil(sample / (clients * turns))
    sent = traffic.conversations(load, lead + counted + clients, seed=0)
    which = [range(turns * (lead <= index < lead + counted)) for index in range(len(sent))]
    return Script(clients, sent, which, lasting=True)


def _at_a_rate(load: Load, counted: int, margin: int, latency_s: float) -> Script:
    """It opens in mid-flow: the turns that would have come before are already in the cache."""
    rate, gap_s = load.request_rate or 0, load.think_s + latency_s
    lifetime_s, count = (load.turns - 1) * gap_s, counted + 2 * margin
    _check_size(lifetime_s * rate)
    whole = traffic.conversations(load, math.ceil((lifetime_s * rate + count) / load.turns), 0)
    expected = sorted(
        (turns[0].at_s - lifetime_s + turn * gap_s, index, turn)
        for index, turns in enumerate(whole)
        for turn in range(load.turns)
    )
    before, start = (bisect.bisect_left(expected, (at_s,)) for at_s in (-gap_s, 0))
    sent: dict[int, list[Call]] = {}
    which: dict[int, list[int]] = {}
    for place, (at_s, index, turn) in enumerate(expected[start : start + count]):
        sent.setdefault(index, []).append(whole[index][turn]._replace(at_s=at_s))
        which.setdefault(index, []).extend([len(sent[index]) - 1] * (0 <= place - margin < counted))
    ranges = [range(each[0], each[-1] + 1) if each else range(0) for each in which.values()]
    earlier = [whole[index][turn] for _, index, turn in expected[before:start]]
    return Script(load.concurrency, list(sent.values()), ranges, True, earlier)


def _check_size(turns_under_way: float) -> None:
    if turns_under_way > _MOST_TURNS_UNDER_WAY:
        raise InputError(
            f"One server would have conversations of {turns_under_way:,.0f} turns in all under "
            f"way, and the limit is {_MOST_TURNS_UNDER_WAY:,}. Give fewer, or shorter ones."
        )
