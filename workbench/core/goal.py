"""What the servers must achieve under a load, and how their cost is counted."""

from dataclasses import dataclass

from workbench.core.errors import InputError
from workbench.core.fields import check_options, option
from workbench.core.options import named

PRIORITY_WORDS = {
    "ttft": "time to first token",
    "tpot": "time per output token",
    "throughput": "throughput",
}


@dataclass(frozen=True)
class Goal:
    """With the two latency targets the question is about a fleet, and without them one server."""

    priority: str = option(
        "throughput",
        str,
        "What comes first on one server.",
        label="What comes first",
        choices=tuple(PRIORITY_WORDS),
    )
    ttft_ms: float | None = option(
        None,
        float,
        "The time within which 95% of requests must get their first token.",
        label="First token, p95 (ms)",
        span=(0.001, 10_000_000),
    )
    tpot_ms: float | None = option(
        None,
        float,
        "The most that 95% of requests may average for each token after the first.",
        label="Each after, p95 (ms)",
        span=(0.001, 10_000_000),
    )
    fleet_gpus: int | None = option(
        None,
        int,
        "The GPUs that you have, in place of a request rate. The answer is the rate they carry.",
        label="Or GPUs that you own",
        span=(1, 100_000),
        empty="as needed",
    )
    busy_share: float = option(
        1.0,
        float,
        "The share of paid hours in which the server carries this load.",
        label="Busy (%)",
        span=(0.0001, 1),
        percent=True,
    )
    min_tokens_per_s: float = option(
        0.0,
        float,
        "Users are counted while each gets this many tokens a second. 0 counts all that fit.",
        label="Tokens/s for each user",
        span=(0, 1_000_000),
    )

    def __post_init__(self) -> None:
        check_options(self)
        if (self.ttft_ms is None) != (self.tpot_ms is None) or (
            self.fleet_gpus and not self.is_fleet
        ):
            raise InputError(f"Give both targets, {named('ttft_ms')} and {named('tpot_ms')}.")

    @property
    def is_fleet(self) -> bool:
        return self.ttft_ms is not None
