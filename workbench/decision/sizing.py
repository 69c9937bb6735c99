"""The fewest GPUs that carry a rate within the targets, or the most that given GPUs carry."""

import bisect
import functools
import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.core import notes
from workbench.core.goal import Goal
from workbench.core.load import LEAST_RATE, Load
from workbench.core.notes import Note
from workbench.decision.fleet import STEADY_SHARE, Binding, Fleet, lateness
from workbench.decision.question import CAP_FLAGS, SPLIT_FLAGS
from workbench.decision.servers import plans_to_try
from workbench.memory.setup import Setup
from workbench.memory.weights import reweighed
from workbench.performance.predict.refusal import obstacle
from workbench.performance.predict.roofline import Correction, Roofline, build_roofline
from workbench.performance.predict.speed import estimate_ceiling, predict_ceiling

# A replica that is busy for less than this share of its time is as fast as it can be.
_IDLE_SHARE = 0.01
# The rates that are tried on given GPUs fall from the highest in steps of this ratio.
_RATE_STEP = 0.98
_RATE_STEPS = math.ceil(math.log(_IDLE_SHARE, _RATE_STEP))


class Sized(NamedTuple):
    fleet: Fleet
    limit: Binding


class NoFleet(NamedTuple):
    why: Note
    nearest: Goal | None = None  # targets that can be met, where those asked for cannot


class _Ladder(NamedTuple):
    """Fleets of one kind of server, from the busiest to one that is nearly idle."""

    rungs: range
    fleet: Callable[[int], Fleet]


class _Bound(NamedTuple):
    """The most merit that one kind of server can still have, as far as it has been tried."""

    merit: float
    found: Sized | None = None


def size_fleet(
    setup: Setup, searched: Sequence[str], load: Load, goal: Goal, correction: Correction | None
) -> Sized | NoFleet:
    """The `searched` flags are chosen again. The user's values stay where they do as well."""

    def keeping(*kept: str) -> Setup:
        dropped = (name for name in searched if name not in kept)
        return reweighed(setup, setup.with_flags(**dict.fromkeys(dropped)))

    best = _Search(keeping(), load, goal, correction).answer()
    own = tuple(name for name in searched if getattr(setup.flags, name))
    parts = (tuple(name for name in own if name in kind) for kind in (SPLIT_FLAGS, CAP_FLAGS))
    to_match = merit(best.fleet, goal) if isinstance(best, Sized) else 0
    for kept in filter(None, dict.fromkeys([own, *parts])):
        if found := _Search(keeping(*kept), load, goal, correction).best(to_match):
            return found
    return best


def merit(fleet: Fleet, goal: Goal) -> float:
    """More is better: the rate that given GPUs carry, or the rate for each GPU that it takes."""
    return (fleet.load.request_rate or 0) / (goal.fleet_gpus or fleet.gpus)


class _Search:
    """Trials are dear, so the next one always goes to the server that could still do best."""

    def __init__(self, setup: Setup, load: Load, goal: Goal, correction: Correction | None) -> None:
        self.load, self.goal = load, goal
        self.fleet = functools.cache(Fleet)  # a fleet keeps its trials
        self.servers: list[Roofline] = []
        self.refusals: dict[int, Note] = {}  # by the GPUs of one server
        for plan in plans_to_try(setup, load):
            gpus = plan.setup.flags.gpu_count
            if gpus > (goal.fleet_gpus or math.inf):
                break
            if why := obstacle(plan, load):
                self.refusals[gpus] = why
            else:
                self.servers.append(replace(build_roofline(plan), correction=correction))

    def answer(self) -> Sized | NoFleet:
        if found := self.best():
            return found
        if self.servers:
            ladders = map(self._ladder, self.servers)
            return _too_slow([each.fleet(each.rungs[-1]) for each in ladders], self.goal)
        if not self.refusals:
            return NoFleet(_too_few(self.goal.fleet_gpus or 0))
        gpus, why = self.refusals.popitem()
        return NoFleet(why if why.key == "ruled_out.too_long" else _on_this_many(gpus, why))

    def best(self, least_merit: float = 0) -> Sized | None:
        """Of fleets that do as well, the one with the smallest servers."""
        for bound in heapq.merge(*map(self._narrow, self.servers), key=lambda each: -each.merit):
            if bound.merit < least_merit:
                break
            if bound.found:
                return bound.found
        return None

    def _narrow(self, server: Roofline) -> Iterator[_Bound]:
        """Falling bounds, the cheapest first. The last has the fleet, if any meets the targets."""
        goal = self.goal
        rungs, fleet = self._ladder(server, estimate_ceiling(server, self._lasting).request_rate)
        yield _Bound(merit(fleet(rungs[0]), goal))
        rungs, fleet = self._ladder(server)
        for briefly in (True, False):

            def meets(rung: int, briefly: bool = briefly) -> bool:
                return not fleet(rung).missed(goal, briefly)

            low = high = 0
            yield _Bound(merit(fleet(rungs[0]), goal))
            if briefly and not (meets(rungs[0]) or meets(rungs[-1])):
                return
            while not meets(rungs[high]):
                if high == len(rungs) - 1:
                    return
                low, high = high + 1, min(2 * high + 1, len(rungs) - 1)
                yield _Bound(merit(fleet(rungs[low]), goal))
            rungs = rungs[bisect.bisect_left(rungs, True, low, high, key=meets) :]
        found = fleet(rungs[0])
        yield _Bound(merit(found, goal))
        limit = fleet(rungs[0] - 1).missed(goal) if rungs[0] > 1 else self._limit_of_first(found)
        yield _Bound(merit(found, goal), Sized(found, limit or found.ceiling.limit))

    def _limit_of_first(self, found: Fleet) -> Binding | None:
        """For a single replica, what is wrong with a server of fewer GPUs."""
        if self.goal.fleet_gpus:
            return None
        if narrower := [e for e in self.servers if e.plan.setup.flags.gpu_count < found.gpus]:
            return self.fleet(narrower[-1], self.load, 1).missed(self.goal)
        return "memory" if any(gpus < found.gpus for gpus in self.refusals) else "none"

    @property
    def _lasting(self) -> Load:
        """The load with no cap on the requests in flight."""
        return self.load.at_rate(self.load.request_rate or 0)

    def _ladder(self, server: Roofline, most_rate: float | None = None) -> _Ladder:
        """By the count of replicas or, on given GPUs, by a falling rate."""
        load, owned = self.load, self.goal.fleet_gpus
        # More replicas keep more of a trace cached, so only the estimate bounds them all.
        ceiling = estimate_ceiling if load.recorded else predict_ceiling
        steady = STEADY_SHARE * (most_rate or ceiling(server, self._lasting).request_rate)
        # Under a cap on the requests in flight, further replicas would stand empty.
        most_replicas = load.concurrency if load.is_capped else math.inf
        if not owned:
            needed = (load.request_rate or 0) / steady
            fewest, idle = (math.ceil(min(needed / e, most_replicas)) for e in (1, _IDLE_SHARE))
            return _Ladder(range(fewest, idle + 1), functools.partial(self.fleet, server, load))
        replicas = int(min(owned // server.plan.setup.flags.gpu_count, most_replicas))

        def at_step(step: int) -> Fleet:
            # A hair under the highest, so that rounding never takes it over.
            rate = min(steady * replicas, 1e6) * 0.995 * _RATE_STEP ** (step - 1)
            rounded = max(float(f"{rate:.3g}"), LEAST_RATE)
            return self.fleet(server, replace(load, request_rate=rounded), replicas)

        return _Ladder(range(1, _RATE_STEPS + 1), at_step)


def _on_this_many(gpus: int, why: Note) -> Note:
    return replace(
        notes.warning(
            "no_fleet.would_not_start", "on {gpus:count GPU} a replica, {why}", gpus=gpus, why=why
        ),
        severity=why.severity,
    )


def _too_few(gpus: int) -> Note:
    return notes.warning(
        "no_fleet.too_few",
        "one server, as it is split, takes more than {gpus:count GPU}",
        gpus=gpus,
    )


def _too_slow(idle: list[Fleet], goal: Goal) -> NoFleet:
    if not (keeping_up := [each for each in idle if each.keeps_up]):
        why = "so few requests at once cannot reach this rate. Raise --concurrency"
        return NoFleet(notes.warning("no_fleet.capped", why))
    best = min(keeping_up, key=lambda each: max(lateness(each.brief_speed, goal)))
    p95_ttft_ms = max(best.brief_speed.p95_ttft_ms, best.speed.p95_ttft_ms)
    p95_tpot_ms = max(best.brief_speed.p95_tpot_ms, best.speed.p95_tpot_ms)
    why_not = notes.warning(
        "no_fleet.too_slow",
        "even a nearly idle server misses a target. Its p95 is {ttft_ms:,.0f} ms for the first "
        "token, and {tpot_ms:,.1f} ms for each one after",
        ttft_ms=p95_ttft_ms,
        tpot_ms=p95_tpot_ms,
    )
    ttft_ms = max(goal.ttft_ms or 0, math.ceil(p95_ttft_ms))
    tpot_ms = max(goal.tpot_ms or 0, math.ceil(10 * p95_tpot_ms) / 10)
    return NoFleet(why_not, replace(goal, ttft_ms=ttft_ms, tpot_ms=tpot_ms))
