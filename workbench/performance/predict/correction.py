"""How the user's own timings on a card differ from what is predicted for them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from workbench.core.load import Load
from workbench.performance.predict.roofline import Correction, Roofline
from workbench.performance.predict.speed import predict_speed

# A timing further than this from its prediction is taken to be of some other set-up.
_MOST_FACTOR = 4
# The first token of a shorter prompt times the front end more than the prefill.
_PREFILL_FROM_TOKENS = 512
_ROUNDS = 3


class Timing(NamedTuple):
    """The medians of one load."""

    roofline: Roofline
    load: Load
    itl_ms: float | None
    tpot_ms: float | None
    ttft_ms: float | None


def correction_from(timings: Sequence[Timing]) -> Correction | None:
    """One pair of factors for every variant, so that a timed one gains nothing on the others."""
    correction = Correction(1, 1, 0)
    timings = [
        each for each in timings if 1 / _MOST_FACTOR < _ratios(each, correction)[0] < _MOST_FACTOR
    ]
    if not timings:
        return None
    # Under load, each factor moves the other's figure too, so they are found in rounds.
    for _ in range(_ROUNDS):
        decode, prefill = zip(*(_ratios(each, correction) for each in timings), strict=True)
        correction = Correction(
            _bounded(correction.decode * median(decode)),
            _bounded(correction.prefill * median([each for each in prefill if each] or [1])),
            len(timings),
        )
    return correction


def _ratios(timing: Timing, correction: Correction) -> tuple[float, float]:
    """Seen over predicted, for decoding and for prefill. Zero where the timing does not tell."""
    load = timing.load
    speed = predict_speed(replace(timing.roofline, correction=correction), load)
    decode = (
        timing.itl_ms / speed.itl_ms if timing.itl_ms else (timing.tpot_ms or 0) / speed.tpot_ms
    )
    queued = speed.saturated or speed.limited_by_cache
    tells = load.input_len >= _PREFILL_FROM_TOKENS and not queued
    return decode, tells * (timing.ttft_ms or 0) / speed.ttft_ms


def _bounded(factor: float) -> float:
    return min(max(factor, 1 / _MOST_FACTOR), _MOST_FACTOR)
