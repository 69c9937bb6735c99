"""Stored loads beside a prediction of the same load, and why a chart leaves others out."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.model_id import ModelId
from workbench.core.notes import Note
from workbench.memory.pairs import setup_for
from workbench.memory.setup import Setup
from workbench.performance.analysis import matching
from workbench.performance.analysis.speed_findings import (
    decode_ms,
    merge_repeats,
    same_lengths,
    single_requests,
)
from workbench.performance.points import LoadSummary, TimedPoint, timed_variant
from workbench.performance.predict.comparison import SpeedComparison, plan_for
from workbench.performance.predict.roofline import build_roofline
from workbench.performance.predict.speed import Speed, predict_speed


@dataclass(frozen=True)
class Beside:
    timed: LoadSummary
    predicted: Speed  # not corrected by the timings that it is set against


def paced_beside(points: list[TimedPoint], setup: Setup) -> list[Beside]:
    """Each load at a rate, which lies on no sweep. `points` are those of this set-up."""
    paced = [point for point in points if point["request_rate_per_s"]]
    firsts = {point["variant"]: point for point in reversed(paced)}
    found = []
    for row in merge_repeats(paced):
        with contextlib.suppress(InputError):
            lengths = round(row["input_tokens"] or 0), round(row["output_tokens"] or 0)
            load = Load(*lengths, request_rate=row["request_rate_per_s"])
            load = replace(load, concurrency=row["concurrency"] or load.concurrency)
            plan = plan_for(setup_for(setup, timed_variant(firsts[row["variant"]])), load)
            found.append(Beside(row, predict_speed(build_roofline(plan), load)))
    return found


def not_of_setup(stored: list[TimedPoint], setup: Setup) -> list[Note]:
    """Results of this model, in any format, that stand beside none of its predictions."""
    model, kept = ModelId.parse(setup.model.name), matching.points_for(stored, setup, exports=True)
    used = {point["run_id"] for point in kept}
    related = {
        name
        for name in {point["model"] for point in stored}
        if model.same_shape(other := ModelId.parse(name)) or model.same_source(other)
    }

    def why(point: TimedPoint) -> Note:
        if mismatch := matching.mismatch(point, setup, exports=True):
            return mismatch
        if (release := matching.release_of(point["engine_version"])) == matching.release_of(
            kept[0]["engine_version"]
        ):
            return notes.info("left_out.format", model=point["model"])
        return notes.info("left_out.release", release=release)

    return _counted((p for p in stored if p["model"] in related and p["run_id"] not in used), why)


def off_context_chart(points: list[TimedPoint]) -> list[Note]:
    def why(point: TimedPoint) -> Note | None:
        if single_requests([point]):
            return None
        if point["concurrency"] == 1 and not decode_ms(point):
            return _unusable(point) or notes.info("left_out.no_gaps")
        return _unusable(point) or notes.info("left_out.not_single")

    return _counted(points, why)


def off_load_chart(points: list[TimedPoint], load: Load) -> list[Note]:
    def why(point: TimedPoint) -> Note | None:
        if unusable := _unusable(point):
            return unusable
        if not same_lengths(point, matching.columns_of(load)):
            lengths = round(point["input_tokens"] or 0), round(point["output_tokens"] or 0)
            return notes.info("left_out.lengths", lengths=lengths)
        return None if matching.in_flight(point) else notes.info("left_out.no_concurrency")

    return _counted(points, why)


def unpredicted(points: list[TimedPoint], comparison: SpeedComparison) -> list[Note]:
    """Achieved bandwidth needs the bytes of a step, which only a predicted variant has."""

    def why(point: TimedPoint) -> Note | None:
        known = comparison.label_of(point["variant"]) in comparison.rooflines
        return None if known else notes.info("left_out.unpredicted", variant=point["variant"])

    return _counted(single_requests(points), why)


def _unusable(point: TimedPoint) -> Note | None:
    if not point["completed_requests"]:
        return notes.info("left_out.failed")
    if not (point["input_tokens"] and point["output_tokens"]):
        return notes.info("left_out.no_lengths")
    return notes.info("left_out.prefix") if point["sweep"].startswith("prefix") else None


def _counted(points: Iterable[TimedPoint], why: Callable[[TimedPoint], Note | None]) -> list[Note]:
    counts = Counter(filter(None, map(why, points)))
    return [notes.info("left_out", count=count, why=note) for note, count in counts.items()]
