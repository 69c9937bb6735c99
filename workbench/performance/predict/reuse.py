"""How much of a load's prompts a prefix cache can serve, without a clock."""

import functools
import random
from collections.abc import Sequence

from workbench.core.load import Load
from workbench.core.trace import Call, Trace
from workbench.performance.predict import traffic
from workbench.performance.predict.block_pool import BlockPool

_NO_LIMIT = 2.0**60
_SAMPLE_CALLS = 2000


@functools.lru_cache(maxsize=64)
def trace_hit_share(trace: Trace, blocks: float, block_size: int, groups: float) -> float:
    """With its requests served one at a time."""
    return _hit_share(trace.calls, [BlockPool(min(blocks, _NO_LIMIT), block_size, groups)])


def best_hit_share(load: Load, replicas: int = 1) -> float:
    """If nothing were evicted, and each request went to one of these replicas at random."""
    sent = traffic.conversations(load, max(_SAMPLE_CALLS // load.turns, 1), seed=0)
    pools = [BlockPool(_NO_LIMIT, 16, 1) for _ in range(min(replicas, _SAMPLE_CALLS))]
    calls = [each for turns in sent for each in turns]
    for pool in pools:
        pool.pass_through(*traffic.common_prefix(load, calls))
    return _hit_share(calls, pools)


def _hit_share(calls: Sequence[Call], pools: list[BlockPool]) -> float:
    chosen = random.Random(0).choices(pools, k=len(calls))
    hits = (p.pass_through(c.text, c.prompt, c.output) for p, c in zip(chosen, calls, strict=True))
    return sum(hits) / sum(each.prompt for each in calls)
