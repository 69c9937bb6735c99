"""Whether a second timed run is slower than a first, by more than a limit and more than noise."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from scipy.special import stdtrit

from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.notes import Note
from workbench.performance.analysis.speed_findings import load_note, same_load
from workbench.performance.points import TimedPoint, figure_of

Outcome = Literal["within_limit", "within_noise", "slower"]
_THROUGHPUT = "output_tokens_per_s"
_FIGURES = {_THROUGHPUT: "throughput", "ttft_p50_ms": "TTFT", "tpot_p50_ms": "TPOT"}
# The chance that noise alone fails the gate, over all loads and figures together.
_FALSE_ALARMS = 0.05
# Two repeats say little about noise, so a figure's other loads count for this many more.
_BORROWED_DEGREES = 4

# The repeats of one load.
_Repeats = list[TimedPoint]


@dataclass(frozen=True)
class Change:
    """One figure under one load. `first` and `second` are medians of the repeats."""

    load: str
    figure: str
    first: float
    second: float
    worse_by: float  # a share of the first; below zero where the second is better
    outcome: Outcome


@dataclass(frozen=True, repr=False)
class SpeedGate:
    """Runs that were refused have a `refusal`, and never pass."""

    limit: float
    changes: tuple[Change, ...] = ()
    refusal: Note | None = None
    doubts: tuple[Note, ...] = ()

    @property
    def passes(self) -> bool:
        return not self.refusal and all(each.outcome != "slower" for each in self.changes)

    @property
    def summary(self) -> str:
        if self.refusal:
            return f"The speed gate refuses these runs: {self.refusal}."
        limit = f"{100 * self.limit:g}%"
        worst = max(self.changes, key=lambda each: (each.outcome == "slower", each.worse_by))
        found = f"{worst.figure} is {worst.worse_by:.1%} worse at {worst.load}"
        if worst.outcome == "slower":
            return f"The second run is slower: {found}, past the limit of {limit}."
        if worst.outcome == "within_noise":
            return (
                f"No slowdown is shown: {found}, but the repeats differ so much that this may be "
                "noise. Time more repeats to settle it."
            )
        return f"The second run is no more than {limit} slower, at any load."

    def to_dict(self) -> dict[str, object]:
        return {
            "passes": self.passes,
            "refused": bool(self.refusal),
            "limit": self.limit,
            "summary": self.summary,
            "cautions": [note.text for note in self.doubts],
            "changes": [vars(each) for each in self.changes],
        }

    def __repr__(self) -> str:
        return " ".join([self.summary, *map(str, self.doubts)])


def read_limit(given: str | float) -> float:
    """`10%` or `0.1`. A bare 10 is refused: as a share it would let everything through."""
    text = str(given).strip()
    try:
        limit = float(text.removesuffix("%"))
    except ValueError:
        limit = math.nan
    if not 0 <= limit < (math.inf if text.endswith("%") else 1):
        raise InputError(f"Write the slowdown to allow as 10% or as 0.1, not {text[:40]!r}.")
    return limit / 100 if text.endswith("%") else limit


def speed_gate(
    first: Sequence[TimedPoint], second: Sequence[TimedPoint], limit: float
) -> SpeedGate:
    if refusal := _failures(first, "first") or _failures(second, "second"):
        return SpeedGate(limit, refusal=refusal)
    pairs = _paired(_by_load(first), _by_load(second))
    if isinstance(pairs, Note):
        return SpeedGate(limit, refusal=pairs)
    samples: dict[str, list[tuple[str, list[float], list[float]]]] = defaultdict(list)
    unrecorded = []
    for ones, others in pairs:
        for name, figure in _FIGURES.items():
            before, after = _samples(ones, name), _samples(others, name)
            if before and after:
                samples[name].append((_named(ones), before, after))
            elif before or after:
                template = "only one of them records its {figure} at {load}"
                note = notes.stop("gate.figure", template, figure=figure, load=_named(ones))
                return SpeedGate(limit, refusal=note)
            else:
                unrecorded.append(figure)
    if not (tests := sum(map(len, samples.values()))):
        note = notes.stop("gate.no_figures", "they record neither throughput nor latency")
        return SpeedGate(limit, refusal=note)
    changes = [c for name, each in samples.items() for c in _changes(name, each, limit, tests)]
    doubts = _doubts([*first, *second], pairs, tuple(dict.fromkeys(unrecorded)))
    return SpeedGate(limit, tuple(changes), doubts=doubts)


def _failures(points: Sequence[TimedPoint], order: str) -> Note | None:
    """A server that drops its hardest requests looks faster for it."""
    if failed := sum(point["failed_requests"] or 0 for point in points):
        template = "{failed:count request} of the {order} failed, and its figures leave them out"
        return notes.stop("gate.failed_requests", template, failed=failed, order=order)
    if not points or not all(point["completed_requests"] for point in points):
        return notes.stop("gate.empty", "the {order} has a load with no timed request", order=order)
    return None


def _same(one: TimedPoint, other: TimedPoint) -> bool:
    """The number of requests counts too, since a short load is mostly its start and its end."""
    return (
        same_load(one, other)
        and one["completed_requests"] == other["completed_requests"]
        and (one["sweep"] == "prefix_hit") == (other["sweep"] == "prefix_hit")
    )


def _by_load(points: Sequence[TimedPoint]) -> list[_Repeats]:
    loads: list[_Repeats] = []
    for point in points:
        own = (e for e in loads if e[0]["sweep"] == point["sweep"] and _same(e[0], point))
        if repeats := next(own, None):
            repeats.append(point)
        else:
            loads.append([point])
    return loads


def _paired(ones: list[_Repeats], others: list[_Repeats]) -> list[tuple[_Repeats, _Repeats]] | Note:
    """Each load with its twin, or else the load that only one run has."""
    pairs, left = [], list(others)
    for one in ones:
        if not (twin := next((each for each in left if _same(one[0], each[0])), None)):
            return _only("first", one)
        left.remove(twin)
        pairs.append((one, twin))
    return _only("second", left[0]) if left else pairs


def _only(order: str, repeats: _Repeats) -> Note:
    return notes.stop(
        "gate.other_loads",
        "their loads differ. Only the {order} has {requests:count request} at {load}",
        order=order,
        requests=repeats[0]["completed_requests"],
        load=_named(repeats),
    )


def _named(repeats: _Repeats) -> str:
    point = repeats[0]
    written = f", {point['output_tokens']:,.0f} out" if point["output_tokens"] else ""
    return f"{load_note(point)}{written}" + ", from the cache" * (point["sweep"] == "prefix_hit")


def _samples(repeats: _Repeats, name: str) -> list[float]:
    """Repeats on one server share its luck, so with several starts each start is one sample."""
    starts = defaultdict(list)
    for point in repeats:
        if value := figure_of(point, name):
            starts[point["start_index"]].append(value)
    return [*map(median, starts.values())] if len(starts) > 1 else next(iter(starts.values()), [])


def _changes(
    name: str, loads: list[tuple[str, list[float], list[float]]], limit: float, tests: int
) -> list[Change]:
    """A one-sided t-test on logarithms, with Bonferroni's correction for the number of tests."""
    squares = [_log_squares(before) + _log_squares(after) for _, before, after in loads]
    degrees = [len(before) + len(after) - 2 for _, before, after in loads]
    sign, changes = -1 if name == _THROUGHPUT else 1, []
    for (load, before, after), own_squares, own_degrees in zip(
        loads, squares, degrees, strict=True
    ):
        first, second = median(before), median(after)
        worse_by = sign * (second / first - 1)
        outcome: Outcome = "slower" if round(worse_by, 9) > limit else "within_limit"
        if outcome == "slower" and own_degrees:
            other_degrees = sum(degrees) - own_degrees
            borrowed = min(other_degrees, _BORROWED_DEGREES)
            other_variance = (sum(squares) - own_squares) / max(other_degrees, 1)
            variance = (own_squares + borrowed * other_variance) / (own_degrees + borrowed)
            error = math.sqrt(max(variance, 0) * (1 / len(before) + 1 / len(after)))
            shift = sign * (fmean(map(math.log, after)) - fmean(map(math.log, before)))
            if shift <= error * stdtrit(own_degrees + borrowed, 1 - _FALSE_ALARMS / tests):
                outcome = "within_noise"
        changes.append(Change(load, _FIGURES[name], first, second, worse_by, outcome))
    return changes


def _log_squares(values: list[float]) -> float:
    logs = [*map(math.log, values)]
    mean = fmean(logs)
    return sum((each - mean) ** 2 for each in logs)


def _doubts(
    points: list[TimedPoint], pairs: list[tuple[_Repeats, _Repeats]], unrecorded: tuple[str, ...]
) -> tuple[Note, ...]:
    found = []
    if any(len(ones) == len(others) == 1 for ones, others in pairs):
        text = "A load was timed once in each run, so its noise is unknown and is not allowed for."
        found.append(notes.warning("gate.no_repeats", text))
    if unrecorded:
        text = "Not gated where neither run records it: {figures:and}."
        found.append(notes.warning("gate.unrecorded", text, figures=unrecorded))
    if any(point["failed_requests"] is None for point in points):
        text = "A run does not record whether requests failed. Both finished as many."
        found.append(notes.warning("gate.failures_unknown", text))
    return tuple(found)
