"""The fewest GPUs of one kind that carry a rate of requests within two latency targets."""

import bisect
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.decision.easing import eased_plans, with_long_requests, with_more_seats
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.memory.splitting import splits
from workbench.memory.weights import reweighed
from workbench.performance.predict.roofline import Correction, Roofline, build_roofline
from workbench.performance.predict.server import Limit
from workbench.performance.predict.speed import Speed, predict_ceiling, predict_speed

# What stops a fleet from being smaller. "none" is one GPU, with room to spare.
Binding = Limit | Literal["ttft", "tpot", "memory", "none"]

_GPUS_IN_A_MACHINE = 8
# A replica that is busy for less than this share of its time is as fast as it can be.
_IDLE_SHARE = 0.01
_SLOWEST_RATE = 0.0001


@dataclass(frozen=True)
class Targets:
    """95% of requests must be within each."""

    ttft_ms: float
    tpot_ms: float

    def __post_init__(self) -> None:
        for flag, value in (("--ttft-ms", self.ttft_ms), ("--tpot-ms", self.tpot_ms)):
            if not 0 < value < math.inf:
                raise InputError(f"{flag} must be a time above 0 ms, not {value}.")

    def missed_by(self, speed: Speed) -> Binding | None:
        if speed.saturated:
            return speed.limit
        ttft, tpot = speed.p95_ttft_ms / self.ttft_ms, speed.p95_tpot_ms / self.tpot_ms
        if max(ttft, tpot) <= 1:
            return None
        return "tpot" if tpot >= ttft else "cache" if speed.limited_by_cache else "ttft"


@dataclass(frozen=True)
class Fleet:
    """Copies of one server, which share the load evenly."""

    roofline: Roofline
    replicas: int
    speed: Speed  # of one replica, under its share
    limit: Binding

    @property
    def gpus(self) -> int:
        return self.replicas * self.roofline.plan.setup.flags.gpu_count


def share_of(load: Load, replicas: int) -> Load:
    return replace(
        load,
        request_rate=max((load.request_rate or 0) / replicas, _SLOWEST_RATE),
        concurrency=max(load.concurrency // replicas, 1) if load.is_capped else load.concurrency,
        num_prompts=load.num_prompts and math.ceil(load.num_prompts / replicas),
    )


def smallest_fleet(
    setup: Setup, load: Load, targets: Targets, correction: Correction | None = None
) -> Fleet | Note:
    """Or why there is none. Of fleets of one size, the one with the smallest servers."""
    best: Fleet | None = None
    narrower: Binding = "none"  # what was wrong with a server of fewer GPUs
    idle: list[Speed] = []
    refusal, started = None, False
    for layout in _layouts(setup):
        gpus = layout.flags.gpu_count
        if best and (gpus >= best.gpus or gpus > _GPUS_IN_A_MACHINE):
            break
        plans = list(eased_plans(layout, load))
        if load.total_len > plans[0].max_model_len:
            return notes.warning("ruled_out.too_long", limit_tokens=plans[0].max_model_len)
        if not (starting := [plan for plan in plans if plan.surely_fits]):
            narrower, refusal = "memory", plans[-1]
        started |= bool(starting)
        for roofline in _worth_trying(layout, starting, load):
            most = (best.gpus - 1) // gpus if best else None
            found = _fewest_replicas(replace(roofline, correction=correction), load, targets, most)
            if isinstance(found, Fleet):
                best = replace(found, limit=narrower) if found.replicas == 1 else found
                narrower = found.limit
            elif found:
                narrower = _binding(roofline, found, targets) or narrower
                idle.append(found)
    return best or _why_none(idle, None if started else refusal, targets)


def _layouts(setup: Setup) -> Iterator[Setup]:
    """Ways to split one server, the fewest GPUs first. Sizes that the user set stay."""
    flags = setup.flags
    ways = splits(setup.model, flags, setup.version)
    if tp := flags.tensor_parallel_size:
        ways = {tp: ways.get(tp, FlagOptions())}
    else:
        ways = {size: way for size, way in ways.items() if _GPUS_IN_A_MACHINE % size == 0}
    widest = max(ways, default=1)
    shapes = [(size, flags.pipeline_parallel_size or 1) for size in ways or [1]]
    if not flags.pipeline_parallel_size and not tp:
        # Stages join machines. Without NVLink they also rival tensor parallelism within one.
        shapes += [(widest, stages) for stages in (2, 3, 4)]
        shapes += [] if setup.gpu.nvlink else [(1, 2), (1, 4)]
    for size, stages in sorted(set(shapes), key=lambda shape: (math.prod(shape), shape[1])):
        split = setup.with_flags(**ways.get(size, {})).with_flags(
            tensor_parallel_size=size if size > 1 else None,
            pipeline_parallel_size=stages if stages > 1 else None,
        )
        yield reweighed(setup, split)


def _worth_trying(asked: Setup, starting: list[Plan], load: Load) -> Iterator[Roofline]:
    """The least changed plan that starts, and one that carries clearly more if there is one."""
    if not starting:
        return
    first = build_roofline(with_long_requests(asked, starting[0], load))
    yield first
    ceiling = predict_ceiling(first, load)
    if ceiling.limit == "max_num_seqs" and not asked.flags.max_num_seqs:
        if (larger := with_more_seats(starting[0], load)) is not starting[0]:
            yield build_roofline(with_long_requests(asked, larger, load))
    elif ceiling.limit == "cache":
        rates = {
            index: predict_ceiling(build_roofline(plan), load).request_rate
            for index, plan in enumerate(starting)
        }
        if (best := max(rates.values())) > 1.05 * ceiling.request_rate:
            least = next(index for index, rate in rates.items() if rate > 0.98 * best)
            yield build_roofline(with_long_requests(asked, starting[least], load))


def _fewest_replicas(
    roofline: Roofline, load: Load, targets: Targets, most: int | None
) -> Fleet | Speed | None:
    """Failing that, the speed with the most replicas allowed. None if they cannot keep up."""
    rate = load.request_rate or 0
    ceiling = predict_ceiling(roofline, load.at_rate(rate))
    fewest = math.floor(rate / ceiling.request_rate) + 1
    idle = max(math.ceil(rate / ceiling.request_rate / _IDLE_SHARE), fewest)
    most = idle if most is None else min(most, idle)
    if load.is_capped:
        most = min(most, load.concurrency)  # further replicas would stand empty
    if fewest > most:
        return None

    @functools.cache
    def speed(replicas: int) -> Speed:
        return predict_speed(roofline, share_of(load, replicas))

    def meets(replicas: int) -> bool:
        return not targets.missed_by(speed(replicas))

    if (most < idle or not meets(fewest)) and not meets(most):
        return speed(most)
    low, high = fewest, fewest
    while not meets(high):
        low, high = high + 1, min(math.ceil(high * 1.5), most)
    replicas = low + bisect.bisect_left(range(low, high), True, key=meets)
    limit = _binding(roofline, speed(replicas - 1), targets) if replicas > fewest else None
    return Fleet(roofline, replicas, speed(replicas), limit or ceiling.limit)


def _binding(roofline: Roofline, speed: Speed, targets: Targets) -> Binding | None:
    """A first token that is late for want of a seat is the cap's doing, and not the target's."""
    missed, settings = targets.missed_by(speed), roofline.plan.settings
    running = speed.running_requests / settings.dp
    # The count in flight is about Poisson, so one arrival in twenty finds this many or more.
    busy = running + 2 * math.sqrt(running) + 0.5
    return "max_num_seqs" if missed == "ttft" and busy >= settings.max_num_seqs else missed


def _why_none(idle: list[Speed], refusal: Plan | None, targets: Targets) -> Note:
    if refusal:
        gpus = refusal.setup.flags.gpu_count
        if not refusal.problems:
            return notes.warning("no_fleet.tight", gpus=gpus)
        return notes.stop("no_fleet.would_not_start", gpus=gpus, problem=refusal.problems[0])
    if all(each.saturated for each in idle):
        return notes.warning(
            "no_fleet.capped", "so few requests at once cannot reach this rate. Raise --concurrency"
        )
    nearest = min(
        idle, key=lambda e: max(e.p95_ttft_ms / targets.ttft_ms, e.p95_tpot_ms / targets.tpot_ms)
    )
    return notes.warning(
        "no_fleet.too_slow",
        "even a nearly idle server misses a target. Its p95 is {ttft_ms:,.0f} ms for the first "
        "token, and {tpot_ms:,.1f} ms for each one after",
        ttft_ms=nearest.p95_ttft_ms,
        tpot_ms=nearest.p95_tpot_ms,
    )
