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

# These are judgements, not measurements.
_FULL = 0.9
_PREEMPTED_SHARE = 0.005
_OFTEN_SHARE = 0.1
_LONG_QUEUE_S = 1.0
_REPEATED_DROPS = 3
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
    def hits_may_rise(self) -> bool:
        """Whether a larger cache might keep prefixes that this one evicted.

        The cache's use counts running requests only, and no counter says what a miss would have
        found. So it is ruled out only where nothing is looked up, or the pool has never filled.
        """
        since_start, pool_tokens = self.last.counters, self.last.kv_tokens
        if self.prefix_hit_share is None:
            return False
        read = since_start.get("prefix_queries")
        written = since_start.get("output_tokens", since_start.get("output_len_sum"))
        if self.from_log or not (read and pool_tokens) or written is None:
            return True
        # Releases before 0.9 counted their queries in blocks.
        prompts = since_start.get("prompt_tokens", since_start.get("input_len_sum", 0))
        stored = max(read, prompts) * (1 - since_start.get("prefix_hits", 0) / read) + written
        # Of several engines, one may have had all of it.
        return stored >= _FULL * pool_tokens / max(len(self.last.engines), 1)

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
    def gaps(self) -> Note | None:
        """What to say of the readings that failed."""
        if not (failed := sum(each.failed_readings for each in self.snapshots)):
            return None
        return notes.warning(
            "traffic_readings_failed",
            "{failed} of {tried} readings failed, so this rests on the others, which span "
            "{seen_s:,.0f} s. The last failure: {cause}",
            failed=failed,
            tried=failed + len(self.snapshots),
            seen_s=(self.last.at_s or 0) - (self.snapshots[0].at_s or 0),
            cause=next(each.failure for each in self.snapshots[::-1] if each.failure),
        )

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
        drops = sum(_dropped(*pair) for pair in pairwise(seen))
        if drops and drops >= min((len(queued) - len(starved)) / 2, _REPEATED_DROPS):
            return "cache", notes.warning(
                "traffic.dropped",
                "The KV cache is the bottleneck. It filled to {use:.1%}, and {times:count time} a "
                "running request was dropped from it, and went back to the queue to be read "
                "again.{stuck}",
                use=use,
                times=drops,
                stuck=" No reply was written meanwhile, so a request may be too long for this "
                "cache." * (self.counts.get("output_tokens") == 0),
            )
        # A limit on the batch holds requests up only while others run.
        if len(queued) >= often and not any(each.running for each in queued):
            return "unknown", notes.warning(
                "traffic.stalled",
                "Up to {waiting:count request} waited while none was running. These figures do "
                "not show why: one may just have been dropped from a full cache. Watch for longer.",
                waiting=waiting,
            )
        if len(queued) >= often:
            roomy = [each.cache_use for each in queued if each not in starved]
            return "other", notes.warning(
                "traffic.queued",
                "Requests wait, but not for the KV cache: up to {waiting:,} waited while it was "
                "at most {use:.0%} full.{peak} The limit is --max-num-seqs, "
                "--max-num-batched-tokens or the GPU's speed.",
                waiting=waiting,
                use=max(roomy),
                peak=f" At other times it reached {use:.0%}." * (use >= _FULL > max(roomy)),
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


def _dropped(before: Snapshot, after: Snapshot) -> bool:
    """Whether a request went from running back to waiting, which many logs do not count."""
    wrote = after.counters.get("output_tokens", 1) != before.counters.get("output_tokens", 0)
    return not restarted(before, after) and any(
        then.running > now.running
        and then.waiting < now.waiting
        # A reading may miss the moment when it was full. With no output, nothing has finished.
        and (then.cache_use >= _FULL or not (wrote or now.running))
        for then, now in zip(before.engines, after.engines, strict=False)
    )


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
