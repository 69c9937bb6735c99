"""Copies of one server, and whether they meet the latency targets under their share of a load."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workbench.core import notes
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.memory.setup import Setup
from workbench.performance.predict.reuse import best_hit_share
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.server import Ceiling, Limit, Serving
from workbench.performance.predict.speed import Speed, predict_ceiling, predict_speed

# The share of a replica's rate that must rest on the router, for that to be a warning.
_ROUTING_MATTERS = 0.1

# What stops a fleet from being smaller. "none" is one GPU, with room to spare.
Binding = Limit | Literal["ttft", "tpot", "memory", "none"]
BINDING_WORDS: dict[Binding, str] = {
    "cache": "cache room",
    "max_num_seqs": "--max-num-seqs",
    "compute": "GPU speed",
    "concurrency": "the cap on concurrency",
    "ttft": "the first-token target",
    "tpot": "the per-token target",
    "memory": "GPU memory",
    "none": "nothing",
}
# The simulation finds a server's highest rate to a few percent. Nearer to it, a queue may grow.
STEADY_SHARE = 0.97


@dataclass(frozen=True)
class Fleet:
    """One server is a fleet of one. Its figures are worked out when they are first asked for."""

    roofline: Roofline
    load: Load  # on all replicas together
    replicas: int = 1

    @property
    def setup(self) -> Setup:
        return self.roofline.plan.setup

    @property
    def gpus(self) -> int:
        return self.replicas * self.setup.flags.gpu_count

    @cached_property
    def share(self) -> Load:
        """The load on one replica."""
        return self.load.shared_among(self.replicas, max(self.load.concurrency // self.replicas, 1))

    @cached_property
    def ceiling(self) -> Ceiling:
        """Of one replica."""
        return predict_ceiling(self.roofline, self.share)

    @cached_property
    def speed(self) -> Speed:
        """Of one replica, for as long as the load goes on."""
        return predict_speed(self.roofline, self.share)

    @cached_property
    def brief_speed(self) -> Speed:
        if self.load.recorded and self.replicas == 1:
            return self.speed  # a trace is never cut short, so there is no briefer trial
        return predict_speed(self.roofline, self.share, brief=True)

    @property
    def keeps_up(self) -> bool:
        rate = self.share.request_rate
        return not rate or rate <= STEADY_SHARE * self.ceiling.request_rate

    def missed(self, goal: Goal, briefly: bool = False) -> Binding | None:
        """What keeps it from the goal's targets, in a brief trial or else in a long one."""
        if not self.keeps_up:
            return self.ceiling.limit
        speed = self.brief_speed
        ttft, tpot = lateness(speed, goal)
        if not briefly and max(ttft, tpot) <= 1:
            speed = self.speed
            ttft, tpot = lateness(speed, goal)
        if max(ttft, tpot) <= 1:
            return None
        if tpot >= ttft:
            return "tpot"
        if speed.limited_by_cache:
            return "cache"
        settings = self.roofline.plan.settings
        running = speed.running_requests / settings.dp
        # The count in flight is about Poisson, so one arrival in twenty finds this many or more.
        busiest = running + 2 * math.sqrt(running) + 0.5
        return "max_num_seqs" if busiest >= settings.max_num_seqs else "ttft"


def lateness(speed: Speed, goal: Goal) -> tuple[float, float]:
    """The p95s of the first token and of the rest, each over its target."""
    assert goal.ttft_ms and goal.tpot_ms
    return speed.p95_ttft_ms / goal.ttft_ms, speed.p95_tpot_ms / goal.tpot_ms


def routing_notes(fleet: Fleet) -> list[Note]:
    """How requests are taken to reach the replicas, and what any other way would lose."""
    if fleet.replicas == 1 or not (
        fleet.load.has_history and (own := fleet.speed.prefix_hit_share)
    ):
        return []
    scattered = min(best_hit_share(fleet.load, fleet.replicas), own)
    serving = Serving(fleet.roofline, fleet.share)
    running, prompt = serving.ceiling().running_requests, fleet.load.mean_prompt
    kept, lost = (serving.request_rate(running, share * prompt) for share in (own, scattered))
    loss = 1 - lost / kept
    return [
        (notes.warning if loss >= _ROUTING_MATTERS else notes.info)(
            "fleet_routing",
            "This takes a router that keeps each conversation on one replica, so that {own:.0%} of "
            "the prompts' tokens are found in its cache. Sent at random, at most {scattered:.0%} "
            "would be, and a replica would carry about {loss:.0%} less.",
            own=own,
            scattered=scattered,
            loss=loss,
        )
    ]
