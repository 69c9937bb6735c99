"""Whether a number format explains a measured error, and if not, which kernel behaviour does.

It needs only the logprob of each replayed token, so it does not matter how many top tokens a
server returned. The thresholds are judgements, not fitted values.

Truncation is tested on logprobs from vLLM 0.32's CPU build. An FP8 query is tested only on an
emulated kernel, where the format still explains 65% to 80% of the error.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from workbench.core.variants import Variant
from workbench.quality.analysis.intervals import Floats, mean_interval

Outcome = Literal["agrees", "kernel", "smaller", "unsure", "other_model", "not_emulated"]

# "Much less": format and noise together come to under this share of what was measured.
_MUCH_LESS = 0.75
# And the other way: the measurement is under this share of the format's error.
_FAR_SMALLER = 0.25
# Both measured runs carry arithmetic noise, where the two baselines' gap may hold only one's.
_NOISY_RUNS = 2
# Far above any arithmetic noise: the torch engine did not load what the server ran.
_OTHER_MODEL_NATS = 0.05
_NEGLIGIBLE_NATS = 1e-6
_LEAST_CORRELATION = 0.5
# Over the correlation of the format alone, or of a simpler behaviour.
_LEAST_LEAD = 0.05
_CONFIDENCE = 0.95


class Finding(TypedDict, total=False):
    """A row of `cross_checks`. One that was read has every column."""

    experiment_id: str
    run_id: str
    checked_at: datetime
    outcome: Outcome
    prompts: int
    tokens: int
    measured_nats: float | None
    format_nats: float | None
    noise_nats: float | None
    format_correlation: float | None
    behaviour: str | None
    behaviour_nats: float | None
    behaviour_correlation: float | None
    obstacle: str | None


def behaviours(variant: Variant) -> dict[str, Variant]:
    """The variant as each known kind of kernel would run it."""
    found = {}
    if variant.kv in ("fp8", "fp8_e5m2"):
        found["truncation"] = variant.changed(rounding="truncate")
    if variant.kv == "fp8":
        found["fp8_query"] = variant.changed(query="fp8")
        found["both"] = variant.changed(rounding="truncate", query="fp8")
    return found


def shift(before: ArrayLike, after: ArrayLike) -> Floats:
    """Each token's change in probability, scaled so that its square is about its KL in nats.

    It is bounded, so that one unlikely token cannot decide a mean or a correlation.
    """
    roots = (np.exp(np.minimum(np.asarray(each, np.float64), 0) / 2) for each in (before, after))
    start, end = map(np.arcsin, roots)
    return np.asarray(math.sqrt(2) * (end - start))


@dataclass(frozen=True)
class Shifts:
    """One value for each token."""

    clusters: ArrayLike
    # From the baseline to the variant: on the server, and with the declared format emulated.
    measured: Floats
    emulated: Floats
    # From the measured baseline to the emulated one.
    noise: Floats

    @property
    def falls_short(self) -> bool:
        """Only then are the behaviours worth replaying."""
        expected = _nats(self.emulated) + _NOISY_RUNS * _nats(self.noise) + _NEGLIGIBLE_NATS
        return expected < _MUCH_LESS * _nats(self.measured)

    def exceeds(self, larger: Floats, smaller: Floats) -> bool:
        """Beyond what the choice of prompts could explain."""
        _, index = np.unique(self.clusters, return_inverse=True)
        totals = np.bincount(index, larger - smaller)
        return mean_interval(totals, np.bincount(index), _CONFIDENCE).low > 0


def explain(shifts: Shifts, by_behaviour: Mapping[str, Floats]) -> Finding:
    measured, emulated = shifts.measured, shifts.emulated
    found: Finding = {
        "outcome": "agrees",
        "prompts": len(np.unique(shifts.clusters)),
        "tokens": len(measured),
        "measured_nats": _nats(measured),
        "format_nats": _nats(emulated),
        "noise_nats": _nats(shifts.noise),
        "format_correlation": _correlation(measured, emulated),
    }
    if _nats(shifts.noise) > _OTHER_MODEL_NATS:
        found["outcome"] = "other_model"
    elif not shifts.falls_short:
        if shifts.exceeds(_FAR_SMALLER * emulated**2, measured**2 + shifts.noise**2):
            found["outcome"] = "smaller"
    elif name := _matching(shifts, by_behaviour):
        found["outcome"], found["behaviour"] = "kernel", name
        found["behaviour_nats"] = _nats(by_behaviour[name])
        found["behaviour_correlation"] = _correlation(measured, by_behaviour[name])
    else:
        sure = shifts.exceeds(measured**2, emulated**2 + _NOISY_RUNS * shifts.noise**2)
        found["outcome"] = "kernel" if sure else "unsure"
    return found


def _matching(shifts: Shifts, by_behaviour: Mapping[str, Floats]) -> str | None:
    """Each must clearly beat the best so far, so that two are named only if one will not do."""
    measured = _standardized(shifts.measured)
    # The mean of these products is the correlation.
    best, best_products = None, measured * _standardized(shifts.emulated)
    for name, emulated in by_behaviour.items():
        products = measured * _standardized(emulated)
        strong = products.mean() >= max(_LEAST_CORRELATION, best_products.mean() + _LEAST_LEAD)
        adds_error = _nats(emulated) > _nats(shifts.emulated)
        if strong and adds_error and shifts.exceeds(products, best_products):
            best, best_products = name, products
    return best


def _nats(values: Floats) -> float:
    return float(np.mean(values**2))


def _correlation(one: Floats, other: Floats) -> float:
    return float(np.mean(_standardized(one) * _standardized(other)))


def _standardized(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1))
