"""A server at one moment."""

from dataclasses import dataclass, field
from itertools import pairwise


@dataclass(frozen=True)
class EngineState:
    """Each data-parallel engine has its own queue and cache."""

    running: float
    waiting: float
    cache_use: float


@dataclass(frozen=True)
class Snapshot:
    """None, or a missing key, is what the server did not say."""

    engines: tuple[EngineState, ...]
    # Since the server started, over all engines. A histogram adds NAME_sum, NAME_count, and
    # NAME<=BOUND for each bucket.
    counters: dict[str, float] = field(default_factory=dict)
    at_s: float | None = None
    started_at_s: float | None = None
    model: str | None = None
    kv_cache_dtype: str | None = None
    kv_tokens: int | None = None  # of all engines
    prefix_hit_share: float | None = None  # of recent requests, where there are no counters
    # The readings after this one that failed, and the last one's cause.
    failed_readings: int = 0
    failure: str | None = None
    # Metrics hold none of these. A server tells its release, and a start-up log all three.
    vllm_version: str | None = None
    backend: str | None = None
    fault_settings: tuple[str, ...] | None = None  # what its flags say, in known faults' terms

    @property
    def running(self) -> float:
        return sum(engine.running for engine in self.engines)

    @property
    def waiting(self) -> float:
        return sum(engine.waiting for engine in self.engines)

    @property
    def cache_use(self) -> float:
        """Of the fullest engine, which is the one that holds requests up."""
        return max((engine.cache_use for engine in self.engines), default=0)


def restarted(before: Snapshot, after: Snapshot) -> bool:
    fell = any(after.counters.get(name, value) < value for name, value in before.counters.items())
    return fell or after.started_at_s != before.started_at_s


def growth(snapshots: list[Snapshot]) -> dict[str, float]:
    """What each counter gained from the first snapshot to the last, through any restart."""
    gained: dict[str, float] = {}
    for before, after in pairwise(snapshots):
        earlier = {} if restarted(before, after) else before.counters
        for name, value in after.counters.items():
            gained[name] = gained.get(name, 0) + value - earlier.get(name, 0)
    return gained


def percentile(counters: dict[str, float], histogram: str, share: float) -> float | None:
    """Interpolated within a bucket, as Prometheus does. None past the last bound."""
    named = (name.partition("<=") for name in counters)
    bounds = sorted(
        (float(bound), bound) for name, _, bound in named if name == histogram and bound
    )
    wanted = share * counters.get(f"{histogram}_count", 0)
    low, below = 0.0, 0.0
    for high, bound in bounds:
        within = counters[f"{histogram}<={bound}"]
        if wanted and within >= wanted > below:
            inside = low + (high - low) * (wanted - below) / (within - below)
            return inside if high < float("inf") else None
        low, below = high, within
    return None
