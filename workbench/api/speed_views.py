"""What the Speed page says of a prediction, with stored and published timings beside it."""

from dataclasses import dataclass, replace

from workbench.api import measurements
from workbench.api.speed import published_beside
from workbench.core import notes
from workbench.core.notes import Note
from workbench.memory.setup import Setup
from workbench.performance.analysis import speed_findings
from workbench.performance.points import TimedPoint
from workbench.performance.predict.comparison import SpeedComparison
from workbench.performance.published import Published, PublishedLine, PublishedPoint


@dataclass(frozen=True)
class Evidence:
    """What this user and others have timed for the same model, card and execution mode."""

    points: list[TimedPoint]
    published: list[Published]
    setup: Setup | None = None

    @property
    def lines(self) -> list[PublishedLine]:
        return [line for each in self.published for line in each.lines]

    @property
    def assumptions(self) -> list[str]:
        return measurements.assumptions(self.points, self.setup)


def evidence_for(setup: Setup, stored: list[TimedPoint]) -> Evidence:
    points = measurements.points_for(stored, setup, exports=True)
    return Evidence(points, published_beside(setup), setup)


def context_answers(comparison: SpeedComparison, evidence: Evidence) -> list[str]:
    """Where an FP8 cache starts to pay, by each origin. The first is the headline."""
    baseline, (variant, *other_caches) = comparison.baseline, comparison.cache_only
    concurrency = comparison.requests_at_once

    def predicted(name: str, requests: int = 1) -> Note:
        return comparison.break_even(name, requests).note(name, baseline)

    found = [
        notes.info(
            "speed_view.one_request",
            "Predicted: for one request, {answer:continued}",
            answer=predicted(variant),
        )
    ]
    found += [_from("predicted", predicted(name)) for name in other_caches]
    if concurrency > 1:
        loaded = predicted(variant, concurrency)
        found.append(
            notes.info(
                "speed_view.loaded",
                "Predicted: with {concurrency:,} requests at once, {answer:continued}",
                concurrency=concurrency,
                answer=loaded,
            )
        )
    out = _refused(comparison)
    if variant in out:
        # A break-even would promote a cache that cannot be had.
        found = [
            out.pop(variant),
            notes.info("speed_what_if", "The figures for a pair that is out are only a what-if."),
        ]
    found += out.values()
    if evidence.points:
        stored = measurements.pooled(evidence.points)
        found += [
            _from(stored.origin, each.note(name, stored.rows[0]["variant"]))
            for name, each in speed_findings.break_evens(stored.rows).items()
        ]
    found += map(_claim, evidence.published)
    return [note.text for note in found] + evidence.assumptions


def by_concurrency(comparison: SpeedComparison) -> SpeedComparison:
    """On a chart against concurrency, a rate stands as the requests that it keeps running."""
    if comparison.load.request_rate is None:
        return comparison
    return replace(comparison, load=comparison.load.with_clients(comparison.requests_at_once))


def published_points(comparison: SpeedComparison, evidence: Evidence) -> list[PublishedPoint]:
    """Those with this load's prompt and output lengths."""
    return [point for each in _same_lengths(comparison, evidence) for point in each.points]


def concurrency_answers(comparison: SpeedComparison, evidence: Evidence) -> list[str]:
    """Which variant gives the most throughput, then what is known of the same load."""
    same = _same_lengths(comparison, evidence)
    found = [comparison.most_throughput(), *_refused(comparison).values(), *map(_claim, same)]
    answers = [note.text for note in found] + evidence.assumptions
    if any(each.points for each in evidence.published if each not in same):
        answers.append(
            notes.info(
                "speed_view.other_lengths",
                "Measured and published points are drawn when their prompt and output lengths "
                "match the sidebar's. The Measurements and Published views have the others.",
            ).text
        )
    return answers


def bandwidth_answer(comparison: SpeedComparison) -> str:
    achieved = comparison.at(1)[comparison.baseline].achieved_bandwidth_gb_s
    share = achieved / (comparison.setup.gpu.bandwidth_gb_s or achieved)
    return notes.info(
        "speed_view.bandwidth",
        "Predicted: decoding one request with {variant:words} reads {achieved_gb_s:,.0f} GB/s, "
        "{share:.0%} of the card's peak.",
        variant=comparison.baseline,
        achieved_gb_s=achieved,
        share=share,
    ).text


def _same_lengths(comparison: SpeedComparison, evidence: Evidence) -> list[Published]:
    lengths = (comparison.load.input_len, comparison.load.output_len)
    return [each for each in evidence.published if (each.input_len, each.output_len) == lengths]


def _refused(comparison: SpeedComparison) -> dict[str, Note]:
    return {
        name: notes.warning("pair_is_out", variant=name, baseline=comparison.baseline, why=why)
        for name, why in comparison.refusals.items()
    }


def _from(origin: str, answer: Note) -> Note:
    return notes.info("speed_view.from", origin=origin, answer=answer)


def _claim(published: Published) -> Note:
    return notes.info(
        "speed_view.claim",
        "Published ({source}): {claim}",
        source=published.source,
        claim=published.claim,
    )
