"""What one variant would do on one kind of GPU."""

from dataclasses import dataclass, field
from functools import cached_property

from workbench.core import notes
from workbench.core.flags import VllmFlags
from workbench.core.goal import Goal
from workbench.core.notes import Note
from workbench.core.variants import Variant
from workbench.decision.fleet import Binding, Fleet
from workbench.decision.published import Published
from workbench.decision.tuning import servable
from workbench.decision.verdicts import Quality
from workbench.memory.command import serve_command
from workbench.memory.faults import Finding
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import Timed

_SECONDS_IN_AN_HOUR = 3600


@dataclass(frozen=True, eq=False)
class Evaluation:
    name: str
    variant: Variant
    baseline: Variant
    is_baseline: bool
    quality: Quality | None = None
    quality_gaps: tuple[Note, ...] = ()  # where the question goes beyond that verdict
    doubted: bool = False  # a cross-check suspects that the tested server ran something else
    degraded: Note | None = None  # why your own verdicts rule it out
    known_faults: tuple[Finding, ...] = ()
    published: Published = field(default_factory=Published)
    # The rest needs a load.
    asked: Setup | None = None  # the user's set-up on this GPU
    gpu_per_hour: float | None = None
    obstacle: Note | None = None  # why it cannot serve the load
    fleet: Fleet | None = None  # for one server, it is a what-if where there is an obstacle
    limit: Binding = "none"
    nearest_goal: Goal | None = None  # targets that it can meet, where it misses those asked for
    extra_flags: VllmFlags | None = None  # what it needs beyond the flags that all variants get
    measured: Timed | None = None  # a stored timing of this very load
    baseline_measured: bool = False

    @property
    def gpu(self) -> str:
        return self.asked.gpu.name if self.asked else ""

    @cached_property
    def fault(self) -> Note | None:
        """Why its quality rules it out: your own verdict, or else a confirmed fault."""
        known = next((each for each in self.known_faults if each.rules_out), None)
        if self.degraded or not known:
            return self.degraded
        template = "a known fault applies. {account}"
        return notes.warning("ruled_out.known_fault", template, account=known.account)

    @property
    def reports(self) -> set[str]:
        """The faults in whose scope it is, by their ids, whether they are confirmed or not."""
        return {each.fault.fault_id for each in self.known_faults if each.warns}

    @property
    def ruled_out(self) -> Note | None:
        return self.fault or self.obstacle

    @property
    def runs(self) -> bool:
        """It starts and takes these requests, whatever its quality and however many wait."""
        behind = self.obstacle and self.obstacle.key == "ruled_out.overloaded"
        return bool(self.fleet and (behind or not self.obstacle))

    @property
    def passed(self) -> bool:
        return bool(self.quality and self.quality.verdict == "within_margin" and not self.doubted)

    @property
    def proven(self) -> bool:
        """It is the baseline, or has a pass that covers this question."""
        return self.is_baseline or (self.passed and not self.quality_gaps)

    @property
    def steps(self) -> int:
        """How many of the weights and the cache differ from the baseline's."""
        return (self.variant.weights != self.baseline.weights) + (
            self.variant.kv != self.baseline.kv
        )

    @property
    def served(self) -> Fleet:
        assert self.fleet, "only a variant that was sized has figures"
        return self.fleet

    @property
    def setup(self) -> Setup:
        """What `command` starts."""
        return servable(self.served.setup)

    @property
    def command(self) -> str:
        """Starts one replica."""
        return serve_command(self.setup)

    @property
    def replicas(self) -> int:
        return self.served.replicas

    @property
    def gpus(self) -> int:
        return self.served.gpus

    @cached_property
    def predicted(self) -> Timed:
        speed = self.served.speed
        tokens_per_s = speed.output_tokens_per_s * self.replicas
        return Timed("predicted", speed.ttft_ms, speed.tpot_ms, tokens_per_s)

    @property
    def timed(self) -> Timed:
        """Measured only if the baseline was too, or the model's error would pass for FP8's gain."""
        return self.measured if self.measured and self.baseline_measured else self.predicted

    @property
    def cost_per_hour(self) -> float | None:
        return None if self.gpu_per_hour is None else self.gpu_per_hour * self.gpus

    def gpu_hours_per_million(self, timed: Timed, busy_share: float) -> float:
        """Of output tokens."""
        return 1e6 * self.gpus / (timed.output_tokens_per_s * busy_share * _SECONDS_IN_AN_HOUR)
