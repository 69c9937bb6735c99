"""Correct a prediction by the timings that the user has stored for the same card."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.catalog.models import catalogue_name, load_model
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.memory.pairs import setup_for
from workbench.memory.setup import Setup
from workbench.performance.analysis.matching import points_for
from workbench.performance.points import TimedPoint, timed_variant
from workbench.performance.predict.comparison import SpeedComparison, plan_for
from workbench.performance.predict.correction import Timing, correction_from
from workbench.performance.predict.roofline import Correction, build_roofline

# Each is simulated a few times. The lightest loads tell most about the card itself.
_MOST_LOADS = 8


def corrected(comparison: SpeedComparison, points: Sequence[TimedPoint]) -> SpeedComparison:
    """The same comparison where no timing applies."""
    correction = correction_for(comparison.setup, points)
    rooflines = {k: replace(v, correction=correction) for k, v in comparison.rooflines.items()}
    return replace(comparison, rooflines=rooflines) if correction else comparison


def correction_for(setup: Setup, points: Sequence[TimedPoint]) -> Correction | None:
    """From this model's timings in the same mode or, with none, from other catalogue models'."""
    if not points:
        return None
    if own := correction_from(_lightest(list(_timings(setup, points)))):
        return own
    flags = setup.flags
    mode = VllmFlags(
        tensor_parallel_size=flags.tensor_parallel_size,
        pipeline_parallel_size=flags.pipeline_parallel_size,
        enforce_eager=flags.enforce_eager,
    )
    names = {catalogue_name(name) for name in {point["model"] for point in points}}
    others = (
        Setup(load_model(name, local_files=False), setup.gpu, mode, setup.version)
        for name in sorted(filter(None, names))
    )
    return correction_from(
        _lightest([each for other in others for each in _timings(other, points)])
    )


def _timings(setup: Setup, points: Sequence[TimedPoint]) -> Iterator[Timing]:
    """The newest point of each variant and load."""
    seen = set()
    for point in points_for(list(points), setup):
        if point["failed_requests"] or point["sweep"] == "prefix_hit" or point.get("traffic_json"):
            continue
        with contextlib.suppress(InputError):
            variant, load = timed_variant(point), _load_of(point)
            if (variant, load) not in seen:
                seen.add((variant, load))
                roofline = build_roofline(plan_for(setup_for(setup, variant), load))
                medians = point["itl_p50_ms"], point["tpot_p50_ms"], point["ttft_p50_ms"]
                yield Timing(roofline, load, *medians)


def _load_of(point: TimedPoint) -> Load:
    rate, count = point["request_rate_per_s"], point["completed_requests"]
    load = Load(
        round(point["input_tokens"] or 0),
        round(point["output_tokens"] or 0),
        num_prompts=count,
        request_rate=rate,
        prefix_share=point["prefix_hit_share"] or 0,
    )
    # With neither a rate nor a cap, a benchmark sends everything at once.
    clients = point["concurrency"] or (load.concurrency if load.request_rate else count)
    return replace(load, concurrency=clients)


def _lightest(timings: list[Timing]) -> list[Timing]:
    ranked = sorted(timings, key=lambda each: (each.load.concurrency, -each.load.input_len))
    return ranked[:_MOST_LOADS]
