"""What is asked, whichever page or command asks it."""

import math
from dataclasses import dataclass, field

from workbench.core.errors import InputError
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.options import named
from workbench.core.variants import Variant
from workbench.decision.verdicts import Quality
from workbench.memory.faults import Circumstances
from workbench.memory.setup import Setup

SPLIT_FLAGS = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
# The flags by which a user can set each limit of a server.
CAPS = {
    "max_num_seqs": ("max_num_seqs",),
    "cache": ("kv_cache_memory_bytes", "num_gpu_blocks_override"),
}
CAP_FLAGS = tuple(name for names in CAPS.values() for name in names)
# They say how one server is split and capped today. A fleet may need other values.
SEARCHABLE_FLAGS = (*SPLIT_FLAGS, *CAP_FLAGS)


@dataclass(frozen=True)
class Arm:
    """A variant to weigh."""

    name: str
    variant: Variant
    # With the variant's precision. None without a load, or where its checkpoint cannot be read.
    setup: Setup | None = None
    quality: Quality | None = None
    doubted: bool = False  # a cross-check suspects that its server ran something else
    tested: Circumstances | None = None  # where it ran, which counts when there is no load


@dataclass(frozen=True)
class Question:
    setups: tuple[Setup, ...]  # as the user has it, on each kind of GPU
    load: Load | None  # without one, an experiment's arms are judged on quality alone
    goal: Goal = field(default_factory=Goal)
    prices: tuple[tuple[str, float], ...] = ()  # dollars for an hour of one GPU, by its name
    searched_flags: tuple[str, ...] = SEARCHABLE_FLAGS  # a fleet keeps the others as they are set
    own_timings: bool = True
    # An experiment's runs, the baseline first, in place of every pair. Only a pass can be chosen.
    arms: tuple[Arm, ...] = ()

    def __post_init__(self) -> None:
        for gpu, dollars in self.prices:
            check_price(dollars)
            if gpu not in (setup.gpu.name for setup in self.setups):
                raise InputError(f"There is a price for the {gpu}, which is not searched. Add it.")
        if self.goal.is_fleet and not (self.load and self.load.request_rate):
            raise InputError(
                f"Sizing a fleet needs a finite {named('request_rate')}: the requests in a second."
            )

    def price_of(self, gpu: str) -> float | None:
        return dict(self.prices).get(gpu)


def check_price(dollars: float) -> None:
    if not 0 <= dollars < math.inf:
        raise InputError(f"The GPU price must be zero or more, not {dollars}.")
