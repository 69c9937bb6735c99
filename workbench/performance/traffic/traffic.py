"""The traffic in a series of snapshots, and whether the cache holds it up."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from workbench.core import notes
from workbench.core.load import MAX_CONCURRENCY, MAX_TOKENS, Load
from workbench.core.notes import Note
from workbench.core.words import counted
from workbench.performance.traffic.snapshot import (
    EngineState,
    Snapshot,
    growth,
    percentile,
    restarted,
)

Bottleneck = Literal["cache", "other", "none", "unknown"]

# These are judgements, not measurements. docs/inspect.md states them.
_FULL = 0.9
_PREEMPTED_SHARE = 0.005
_OFTEN_SHARE = 0.1
_LONG_QUEUE_S = 1.0
# The 84th percentile of a log-normal lies one standard deviation above its median.
_ONE_DEVIATION = 0.8413


@dataclass(frozen=True)
class Traffic:
    snapshots: list[Snapshot]
    # A log's counters start with its first line, and a server's at its own start.
    from_log: bool = False

    @property
    def last(self) -> Snapshot:
        return self.snapshots[-1]

    @cached_property
    def is_window(self) -> bool:
        """Whether the counts are of the time watched, and not of all since the server started."""
        gained = growth(self.snapshots)
        return not self.from_log and bool(gained.get("input_len_count") or gained.get("requests"))

    @cached_property
    def counts(self) -> dict[str, float]:
        return growth(self.snapshots) if self.is_window else self.last.counters

    @property
    def requests(self) -> float | None:
        return self.counts.get("input_len_count", self.counts.get("requests"))

    @property
    def preemptions(self) -> int | None:
        return round(self.counts["preemptions"]) if "preemptions" in self.counts else None

    @property
    def prefix_hit_share(self) -> float | None:
        share = self._ratio("prefix_hits", "prefix_queries")
        return self.last.prefix_hit_share if share is None else share

    @property
    def mean_input_len(self) -> float | None:
        computed = self._ratio("computed_prompt_tokens", "requests")
        uncached = 1 - (self.prefix_hit_share or 0)
        if computed and uncached:
            return computed / uncached
        return self.mean("input_len") or self._ratio("prompt_tokens", "requests")

    @property
    def mean_output_len(self) -> float | None:
        return self.mean("output_len") or self._ratio("output_tokens", "requests")

    def mean(self, histogram: str) -> float | None:
        return self._ratio(f"{histogram}_sum", f"{histogram}_count")

    def p95(self, histogram: str) -> float | None:
        return percentile(self.counts, histogram, 0.95)

    @property
    def duration_s(self) -> float | None:
        start, end = self.snapshots[0].at_s, self.last.at_s
        if not (self.is_window or self.from_log):
            start = self.last.started_at_s
        return end - start if start is not None and end is not None and end > start else None

    @property
    def request_rate(self) -> float | None:
        before = self.snapshots[0].counters.get("requests", 0) if self.from_log else 0
        done = (self.requests or 0) - before
        return done / self.duration_s if done > 0 and self.duration_s else None

    @property
    def restarts(self) -> int:
        return sum(restarted(*pair) for pair in pairwise(self.snapshots))

    @property
    def peak_cache_use(self) -> float | None:
        return max((each.cache_use for each in self.snapshots if each.engines), default=None)

    @property
    def peak_requests(self) -> int:
        """Running and waiting together."""
        return round(max(each.running + each.waiting for each in self.snapshots))

    @property
    def load(self) -> Load | None:
        """At the rate seen over a stretch of time; else as many clients as were there at once."""
        if not (self.mean_input_len and self.mean_output_len):
            return None
        rate = self.request_rate
        if self.peak_requests and not (self.is_window or self.from_log):
            rate = None
        if not (rate or self.peak_requests):
            return None
        lengths = (self.mean_input_len, self.mean_output_len)
        input_len, output_len = (min(max(round(each), 1), MAX_TOKENS) for each in lengths)
        return Load(
            input_len,
            output_len,
            MAX_CONCURRENCY if rate else min(self.peak_requests, MAX_CONCURRENCY),
            request_rate=min(max(float(f"{rate:.3g}"), 0.0001), 1e6) if rate else None,
            length_cv=self._length_cv(),
            prefix_share=round(min(self.prefix_hit_share or 0, 1), 2),
        )

    @cached_property
    def finding(self) -> tuple[Bottleneck, Note]:
        seen = [each for each in self.snapshots if each.engines]
        preemptions, use = self.preemptions or 0, self.peak_cache_use or 0
        waiting = round(max((each.waiting for each in seen), default=0))
        queued = [each for each in seen if each.waiting]
        starved = [each for each in queued if any(map(self._lacks_room, each.engines))]
        often = max(1, _OFTEN_SHARE * len(seen))
        if preemptions and (preemptions >= _PREEMPTED_SHARE * (self.requests or 0) or use >= _FULL):
            requests = round(self.requests or 0)
            return "cache", notes.warning(
                "traffic.preempted", _preempted, times=preemptions, requests=requests
            )
        if len(starved) >= often:
            return "cache", notes.warning(
                "traffic.starved",
                "The KV cache is the bottleneck. Up to {waiting:count request} waited for room "
                "while it was {use:.0%} full.",
                waiting=waiting,
                use=use,
            )
        if len(queued) >= often:
            roomy = [each.cache_use for each in queued if each not in starved]
            return "other", notes.warning(
                "traffic.queued",
                "Requests wait, but not for the KV cache: up to {waiting:,} waited while it was "
                "at most {use:.0%} full. The limit is --max-num-seqs, --max-num-batched-tokens or "
                "the GPU's speed.",
                waiting=waiting,
                use=max(roomy),
            )
        if not seen:
            return "unknown", notes.info(
                "traffic.no_gauges",
                "It is not known what limits this server, as the metrics lack the cache's use or "
                "the queue.",
            )
        if not (self.peak_requests or self.requests or self.counts.get("output_tokens")):
            return "unknown", notes.info(
                "traffic.idle",
                "It is not known what limits this server, as it has had no requests yet.",
            )
        if (queue_s := self.mean("queue_s") or 0) >= _LONG_QUEUE_S:
            return "unknown", notes.info(
                "traffic.queued_earlier",
                "Nothing waits now, but earlier requests queued for {queue_s:.1f} s on average. "
                "Watch the server while it is busy to see whether the cache is the cause.",
                queue_s=queue_s,
            )
        return "none", notes.info("traffic.keeps_up", _keeps_up, use=use, nearly_full=use >= _FULL)

    def _lacks_room(self, engine: EngineState) -> bool:
        """A request is admitted whole, so long prompts wait while some of the cache is free."""
        pool_tokens = (self.last.kv_tokens or math.inf) / max(len(self.last.engines), 1)
        prompt_share = (self.mean_input_len or 0) / pool_tokens
        return bool(engine.waiting) and engine.cache_use >= min(_FULL, 1 - prompt_share)

    def _ratio(self, part: str, whole: str) -> float | None:
        known = part in self.counts and self.counts.get(whole)
        return self.counts[part] / self.counts[whole] if known else None

    def _length_cv(self) -> float:
        """Of the prompts. vLLM's buckets are wide, so lengths within one count as equal."""
        bounds = [name for name in self.counts if name.startswith("input_len<=")]
        median, upper = (percentile(self.counts, "input_len", p) for p in (0.5, _ONE_DEVIATION))
        if not (median and upper) or len({self.counts[name] for name in bounds} - {0}) < 2:
            return 0
        return round(min(math.sqrt(math.expm1(math.log(upper / median) ** 2)), 2), 1)


def _preempted(times: int, requests: int) -> str:
    among = f" in {counted(requests, 'request')}" if requests else ""
    return (
        f"The KV cache is the bottleneck. It ran out {counted(times, 'time')}{among}, and each "
        "time vLLM dropped a running request and computed it again later (a preemption)."
    )


def _keeps_up(use: float, nearly_full: bool) -> str:
    close = " A little more traffic would fill it." if nearly_full else ""
    return (
        f"The server keeps up. No queue built up, and the cache was at most {use:.0%} full.{close}"
    )
