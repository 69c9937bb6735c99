"""Fit the speed model's constants to published runs, and test it on sources left out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.load import Load
from workbench.memory.plan import Plan
from workbench.performance.predict.constants import FITTED, Constants
from workbench.performance.predict.ranges import kind_of, widening
from workbench.performance.predict.roofline import build_roofline
from workbench.performance.predict.speed import predict_speed

Vector = NDArray[np.float64]

# The logarithmic error that counts as ordinary, for each kind of figure.
_ORDINARY = {"decode": 0.04, "ratio": 0.03, "throughput": 0.07, "ttft": 0.15}
_ORDINARY_TAIL = 0.4
# How far from its starting value a constant is expected to lie, as a logarithm.
_BANDWIDTH_DOUBT, _OTHER_DOUBT = 0.03, 0.25
_OF_BANDWIDTH = ("weights_share", "cache_share", "ada_fp8_share", "ampere_share")
# Ranges are set a little wide, since the model's form was chosen with every source in view.
HELD_SHARE = 0.85


@dataclass(frozen=True, eq=False)
class Run:
    source: str
    plan: Plan
    load: Load
    seen: dict[str, float]
    against: "Run | None" = None  # differs in one dtype alone
    ratio_only: bool = False

    def judges(self, figure: str) -> bool:
        if figure == "tpot_ms" and "itl_ms" in self.seen:
            return False  # decoding is judged once
        if kind_of(figure) == "tail_ttft" and not (self.load.num_prompts or self.load.request_rate):
            return False  # the opening burst sets it, and that burst's share of the run is unknown
        return not self.ratio_only


class Miss(NamedTuple):
    source: str
    figure: str  # a field of `Speed`, or "ratio"
    log_error: float  # of predicted over seen
    widening: float

    @property
    def kind(self) -> str:
        return "ratio" if self.figure == "ratio" else kind_of(self.figure)


def misses(runs: Sequence[Run], constants: Constants) -> list[Miss]:
    found, errors, widenings = [], {}, {}
    for run in runs:
        roofline = build_roofline(run.plan, constants)
        speed = predict_speed(roofline, run.load)
        errors[run] = {k: math.log(getattr(speed, k) / seen) for k, seen in run.seen.items()}
        widenings[run] = widening(roofline, 0, "ratio")
        busy_share = (run.load.request_rate or 0) / speed.max_request_rate
        found += [
            Miss(run.source, name, error, widening(roofline, busy_share, kind_of(name)))
            for name, error in errors[run].items()
            if run.judges(name)
        ]
    for run in runs:
        if run.against:
            names = ("itl_ms", "tpot_ms", "mean_tpot_ms", "output_tokens_per_s")
            name = next(name for name in names if name in run.seen)
            error = errors[run][name] - errors[run.against][name]
            found.append(Miss(run.source, "ratio", error, widenings[run]))
    return found


class Fit:
    """Least squares that discounts outliers, on the model made linear about `around`."""

    def __init__(self, runs: Sequence[Run], around: Constants = FITTED) -> None:
        self._around = np.log(astuple(around))
        self._misses = misses(runs, around)
        self._errors = _errors(self._misses)
        slopes = []
        for field in fields(Constants):
            # A wide step, since a small one may only move a request from one batch to the next.
            step = 0.03 if field.name in (*_OF_BANDWIDTH, "routing_power") else 0.1
            moved = replace(around, **{field.name: getattr(around, field.name) * math.exp(step)})
            slopes.append((_errors(misses(runs, moved)) - self._errors) / step)
        self._slopes = np.transpose(slopes)

    def constants(self, without: str | None = None) -> Constants:
        counts = Counter((miss.source, miss.kind) for miss in self._misses)
        # A source's runs share its machine and its habits, so each counts for less.
        weights = np.array(
            [(m.source != without) / math.sqrt(counts[m.source, m.kind]) for m in self._misses]
        )
        ordinary = np.array(
            [
                _ORDINARY.get(m.kind, _ORDINARY_TAIL) * (1 if m.kind == "ratio" else m.widening)
                for m in self._misses
            ]
        )
        doubts = np.array(
            [
                _BANDWIDTH_DOUBT if f.name in _OF_BANDWIDTH else _OTHER_DOUBT
                for f in fields(Constants)
            ]
        )
        start = np.log(astuple(Constants())) - self._around
        change = start
        for _ in range(50):
            left = (self._errors + self._slopes @ change) / ordinary
            weighted = self._slopes.T * (weights / ordinary**2 / np.sqrt(1 + left**2))
            change = np.linalg.solve(
                weighted @ self._slopes + np.diag(doubts**-2),
                start / doubts**2 - weighted @ self._errors,
            )
        return Constants(*(float(f"{each:.3g}") for each in np.exp(self._around + change)))


def widths(left_out: Sequence[Miss]) -> dict[str, float]:
    """For each kind of figure, the half-range that holds `HELD_SHARE` of these misses."""
    kinds = dict.fromkeys(miss.kind for miss in left_out)
    sizes = {
        kind: [abs(miss.log_error) / miss.widening for miss in left_out if miss.kind == kind]
        for kind in kinds
    }
    found = {kind: round(float(np.quantile(each, HELD_SHARE)), 3) for kind, each in sizes.items()}
    # Few sources publish tails, and a tail is known no better than its median.
    for tail, median in {"tail_ttft": "ttft", "tail_tpot": "decode"}.items():
        found[tail] = max(found.get(tail, 0), found[median])
    return found


def _errors(found: Sequence[Miss]) -> Vector:
    return np.array([miss.log_error for miss in found])
