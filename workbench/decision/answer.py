"""The whole answer for one set-up and load: the choice, with what each pair costs."""

from dataclasses import dataclass, replace

from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.decision.cost import Pricing
from workbench.decision.fleet_options import Fleets, Option
from workbench.decision.recommendation import Candidate, Choice
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import Timed


@dataclass(frozen=True)
class Column:
    """One pair's fit, speed, quality and cost."""

    candidate: Candidate
    runs: bool  # it starts and takes these requests, whatever its quality
    quality_gaps: tuple[Note, ...]  # where the load goes beyond its verdict
    tuned: bool  # it gets flags that make room, which the user did not ask for
    fleet: Option | None  # for a load at a rate: the smallest that meets the targets

    @property
    def variant(self) -> str:
        return self.candidate.variant

    @property
    def origin(self) -> Origin:
        return self.candidate.timed.origin

    @property
    def proven(self) -> bool:
        return self.candidate.passed and not self.quality_gaps


@dataclass(frozen=True)
class Answer:
    setup: Setup  # as asked
    load: Load
    choice: Choice
    columns: list[Column]  # the baseline first
    gpu_per_hour: float | None
    sized: bool  # the answer is a fleet for a rate of requests, and not one server

    @property
    def chosen(self) -> Column | None:
        return next((each for each in self.columns if each.variant == self.choice.variant), None)

    def gpu_hours_per_million(self, column: Column) -> float:
        """Of output tokens, on a server that is always this busy."""
        tokens_per_s = column.candidate.timed.output_tokens_per_s
        return Pricing(1.0).per_million(tokens_per_s, self.setup.flags.gpu_count)


def as_fleet(choice: Choice, fleets: Fleets) -> Choice:
    """One server's choice, restated for the fleets that carry a rate. Latencies become p95s."""
    options = {each.variant.name: each for each in fleets.options}
    left_out = {each.variant.name: each.why for each in fleets.left_out}

    def restated(candidate: Candidate) -> Candidate:
        if not (option := options.get(candidate.variant)):
            return replace(candidate, ruled_out_note=left_out.get(candidate.variant))
        speed = option.speed
        tokens_per_s = speed.output_tokens_per_s * option.replicas
        return replace(
            candidate,
            capacity_requests=speed.capacity_requests,
            queues=False,
            timed=Timed("predicted", speed.p95_ttft_ms, speed.p95_tpot_ms, tokens_per_s),
            ruled_out_note=None,
        )

    best = fleets.best
    return Choice(
        best.variant.name if best else None,
        fleets.answer_note,
        fleets.detail_notes,
        [],
        best.command if best else None,
        [*map(restated, choice.candidates)],
        best.setup if best else None,
    )
