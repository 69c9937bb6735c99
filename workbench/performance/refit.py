"""Refit the speed model to the published runs, and test it on each source left out in turn."""

import math
from dataclasses import dataclass
from statistics import median

from workbench.performance.evidence import speed_sources
from workbench.performance.predict.constants import Constants
from workbench.performance.predict.fit import Fit, Miss, misses, widths

# For each kind of figure: the median error, and the number of figures.
Errors = dict[str, tuple[float, int]]


@dataclass(frozen=True)
class SpeedFit:
    constants: Constants  # fitted to every source that is not in doubt
    widths: dict[str, float]  # of the ranges, from `left_out`
    left_out: list[Miss]  # each from a fit without its own source
    doubted: list[Miss]  # of sources that are in no fit

    @property
    def errors(self) -> dict[str, Errors]:
        """Median errors: a row for each source, then for all, then for those in doubt."""
        rows = _by_source(self.left_out)
        rows["all"] = _medians(self.left_out)
        for name, each in _by_source(self.doubted).items():
            rows[f"{name} (in doubt)"] = each
        return rows

    @property
    def held(self) -> tuple[int, int]:
        """How many left-out figures lie in ranges that were set without their source, of all."""
        ranged = [miss for miss in self.left_out if miss.kind != "ratio"]
        without = {
            source: widths([miss for miss in ranged if miss.source != source])
            for source in {miss.source for miss in ranged}
        }
        inside = (abs(m.log_error) <= without[m.source][m.kind] * m.widening for m in ranged)
        return sum(inside), len(ranged)


def refit() -> SpeedFit:
    sources = speed_sources()
    trusted = [source for source in sources if not source.doubt]
    fit = Fit([run for source in trusted for run in source.runs])
    left_out = [miss for each in trusted for miss in misses(each.runs, fit.constants(each.name))]
    constants = fit.constants()
    doubted = [miss for each in sources if each.doubt for miss in misses(each.runs, constants)]
    return SpeedFit(constants, widths(left_out), left_out, doubted)


def _by_source(found: list[Miss]) -> dict[str, Errors]:
    sources = dict.fromkeys(miss.source for miss in found)
    return {name: _medians([miss for miss in found if miss.source == name]) for name in sources}


def _medians(found: list[Miss]) -> Errors:
    sizes: dict[str, list[float]] = {}
    for miss in found:
        sizes.setdefault(miss.kind, []).append(abs(math.expm1(miss.log_error)))
    return {kind: (median(each), len(each)) for kind, each in sizes.items()}
