"""What the Speed page says of a prediction, with stored and published timings beside it."""

from dataclasses import dataclass, replace

from workbench.core.load import Load
from workbench.core.words import called, continued, counted, in_words, roughly
from workbench.memory.setup import Setup
from workbench.performance.analysis import beside, matching, pooling, speed_findings
from workbench.performance.points import TimedPoint
from workbench.performance.predict.comparison import SpeedComparison as SpeedComparison
from workbench.performance.published import Published, PublishedLine, PublishedPoint, published_for
from workbench.views.performance.timings import beside_rows


@dataclass(frozen=True)
class Timings:
    """What this user and others have timed for the same model, card and execution mode."""

    points: list[TimedPoint]
    published: list[Published]
    setup: Setup | None = None

    @property
    def lines(self) -> list[PublishedLine]:
        return [line for each in self.published for line in each.lines]

    @property
    def assumptions(self) -> list[str]:
        return [note.text for note in matching.assumed(self.points, self.setup)]


def timings_for(setup: Setup, stored: list[TimedPoint]) -> Timings:
    points = matching.points_for(stored, setup, exports=True)
    flags = setup.flags
    published = [
        each
        for each in published_for(setup.model.name, setup.gpu.name)
        if flags.gpu_count == 1
        and bool(each.flags.get("enforce_eager")) == bool(flags.enforce_eager)
    ]
    return Timings(points, published, setup)


def context_answers(comparison: SpeedComparison, timings: Timings) -> list[str]:
    """Where an FP8 cache starts to pay, by each origin. The first is the headline."""
    baseline, (variant, *other_caches) = comparison.baseline, comparison.cache_only
    concurrency = comparison.requests_at_once

    def predicted(name: str, requests: int = 1) -> str:
        return continued(comparison.break_even(name, requests).note(name, baseline))

    found = [f"Predicted: for one request, {predicted(variant)}"]
    found += [f"Predicted: {predicted(name)}" for name in other_caches]
    if concurrency > 1:
        found.append(
            f"Predicted: with {concurrency:,} requests at once, {predicted(variant, concurrency)}"
        )
    out = _refused(comparison)
    if variant in out:
        # A break-even would promote a cache that cannot be had.
        found = [out.pop(variant), "The figures for a pair that is out are only a what-if."]
    found += out.values()
    if timings.points:
        rows = pooling.told_apart(pooling.baseline_first(timings.points))
        origin = " and ".join(dict.fromkeys(row["origin"] for row in rows))
        found += [
            f"{origin.capitalize()}: {continued(each.note(name, rows[0]['variant']))}"
            for name, each in speed_findings.break_evens(rows).items()
        ]
    return [*found, *map(_claim, timings.published), *timings.assumptions]


def by_concurrency(comparison: SpeedComparison) -> SpeedComparison:
    """On a chart against concurrency, a rate stands as the requests that it keeps running."""
    if comparison.load.request_rate is None:
        return comparison
    return replace(comparison, load=comparison.load.with_clients(comparison.requests_at_once))


def published_points(comparison: SpeedComparison, timings: Timings) -> list[PublishedPoint]:
    """Those with this load's prompt and output lengths."""
    return [point for each in _same_lengths(comparison, timings) for point in each.points]


def concurrency_answers(comparison: SpeedComparison, timings: Timings) -> list[str]:
    """Which variant gives the most throughput, then what is known of the same load."""
    same = _same_lengths(comparison, timings)
    answers = [_most_throughput(comparison), *_refused(comparison).values(), *map(_claim, same)]
    answers += timings.assumptions
    if any(each.points for each in timings.published if each not in same):
        answers.append(
            "Measured and published points are drawn when their prompt and output lengths "
            "match the sidebar's. The Measurements and Published views have the others."
        )
    return answers


def _most_throughput(comparison: SpeedComparison) -> str:
    load, baseline = comparison.load, comparison.baseline
    speeds = {k: v for k, v in comparison.speeds.items() if k not in comparison.refusals and v.fits}
    if not speeds:
        return "No pair can serve one such request on this server."
    if load.request_rate:
        # Below saturation, the rate sets every variant's throughput.
        best = max(speeds, key=lambda name: speeds[name].max_request_rate)
        return (
            f"Predicted: the server carries the most with {in_words(best)}, about "
            f"{roughly(speeds[best].max_request_rate)} such requests a second. This load sends "
            f"{load.request_rate:,.3g}."
        )
    best = max(speeds, key=lambda name: speeds[name].output_tokens_per_s)
    against = ""
    if best != baseline and baseline in speeds:
        against = f", against {speeds[baseline].output_tokens_per_s:,.0f} for {in_words(baseline)}"
    return (
        f"Predicted: with {counted(load.concurrency, load.unit)} at once, throughput is highest "
        f"with {in_words(best)}, at {speeds[best].output_tokens_per_s:,.0f} output tokens a "
        f"second{against}."
    )


def bandwidth_answer(comparison: SpeedComparison) -> str:
    achieved = comparison.at(1)[comparison.baseline].achieved_bandwidth_gb_s
    share = achieved / (comparison.setup.gpu.bandwidth_gb_s or achieved)
    return (
        f"Predicted: decoding one request with {in_words(comparison.baseline)} reads "
        f"{achieved:,.0f} GB/s, {share:.0%} of the card's peak."
    )


def _same_lengths(comparison: SpeedComparison, timings: Timings) -> list[Published]:
    lengths = (comparison.load.input_len, comparison.load.output_len)
    return [each for each in timings.published if (each.input_len, each.output_len) == lengths]


def _refused(comparison: SpeedComparison) -> dict[str, str]:
    return {
        name: f"The pair with {called(name, comparison.baseline)} ({name}) is out: {why}."
        for name, why in comparison.refusals.items()
    }


def _claim(published: Published) -> str:
    return f"Published ({published.source}): {published.claim}"


def paced_rows(stored: list[TimedPoint], setup: Setup) -> list[dict[str, str]]:
    """Stored loads at a rate, each beside a prediction of that very load."""
    return beside_rows(beside.paced_beside(matching.points_for(stored, setup, exports=True), setup))


def left_out(stored: list[TimedPoint], setup: Setup, load: Load | None = None) -> list[str]:
    """Why results of this model are not on the chart of `load` or, without one, of context."""
    points = matching.points_for(stored, setup, exports=True)
    off = beside.off_load_chart(points, load) if load else beside.off_context_chart(points)
    return [note.text for note in (*off, *beside.not_of_setup(stored, setup))]


def without_bandwidth(points: list[TimedPoint], comparison: SpeedComparison) -> list[str]:
    return [note.text for note in beside.unpredicted(points, comparison)]
