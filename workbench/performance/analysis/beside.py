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
    paced = [
        point for point in points if point["request_rate_per_s"] and not point.get("traffic_json")
    ]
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

    def why(point: TimedPoint) -> str:
        if mismatch := matching.mismatch(point, setup, exports=True):
            return mismatch
        release = matching.release_of(point["engine_version"])
        if release == matching.release_of(kept[0]["engine_version"]):
            return matching.other_format(point)
        return f"of {matching.say_release(release)}, as a chart has one release"

    return _counted((p for p in stored if p["model"] in related and p["run_id"] not in used), why)


def off_context_chart(points: list[TimedPoint]) -> list[Note]:
    def why(point: TimedPoint) -> str | None:
        if single_requests([point]):
            return None
        if point["concurrency"] == 1 and not decode_ms(point):
            return _unusable(point) or "with no record of the gap between tokens"
        return _unusable(point) or "not of one request at a time. See Concurrency"

    return _counted(points, why)


def off_load_chart(points: list[TimedPoint], load: Load) -> list[Note]:
    def why(point: TimedPoint) -> str | None:
        if unusable := _unusable(point):
            return unusable
        if not same_lengths(point, matching.columns_of(load)):
            given, written = point["input_tokens"], point["output_tokens"]
            lengths = f"{given:,.0f} tokens in and {written:,.0f} out"
            return f"with {lengths}. Choose those lengths to see it"
        if not matching.in_flight(point):
            return "with no record of how many requests ran at once"
        return None

    return _counted(points, why)


def unpredicted(points: list[TimedPoint], comparison: SpeedComparison) -> list[Note]:
    """Achieved bandwidth needs the bytes of a step, which only a predicted variant has."""

    def why(point: TimedPoint) -> str | None:
        if comparison.label_of(point["variant"]) in comparison.rooflines:
            return None
        return f"of {point['variant']}, as the bytes of its steps are not computed here"

    return _counted(single_requests(points), why)


def _unusable(point: TimedPoint) -> str | None:
    if not point["completed_requests"]:
        return "in which every request failed"
    if not (point["input_tokens"] and point["output_tokens"]):
        return "with no record of prompt and output lengths"
    if point.get("traffic_json"):
        return "of conversations or other traffic, which Measurements shows beside a prediction"
    if point["sweep"].startswith("prefix"):
        return "of the prefix cache, which Measurements shows"
    return None


def _counted(points: Iterable[TimedPoint], why: Callable[[TimedPoint], str | None]) -> list[Note]:
    return [
        notes.info("left_out", "Not drawn: {count:count stored timing} {why}.", count=n, why=cause)
        for cause, n in Counter(filter(None, map(why, points))).items()
    ]
