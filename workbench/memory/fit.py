"""Fits the overhead's constants to published start-ups, and tests them on sources left out."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from workbench.catalog.evidence import PublishedStartup
from workbench.memory.constants import UNEXPLAINED_SHARE_BELOW, Constants
from workbench.memory.estimate import Estimate
from workbench.memory.setup import Setup
from workbench.memory.sizing import Sizing

# What is known without any log: the sampler's tensors, counted in vLLM's source, and nothing else.
# A constant stays here when no start-up bears on it.
_UNFITTED = Constants(*[0.0] * len(Constants._fields))._replace(
    sorting_sampler_bytes=34, lean_sampler_bytes=14
)
_FITTED = Constants._fields[:-1]
_PULL_TO_UNFITTED = 0.02
_LEAST_SPREAD_GIB = 0.05
# A miss beyond this share of its spread counts for less (Cauchy's loss), so no odd start steers.
_USUAL_MISS = 0.5
_STEP = 0.01


class Outcome(NamedTuple):
    """One start-up, as predicted. The range is the pool's."""

    name: str
    source: str
    logged_gib: float
    predicted_gib: float
    low_gib: float
    high_gib: float

    @property
    def error(self) -> float:
        return self.predicted_gib / self.logged_gib - 1

    @property
    def held(self) -> bool:
        return self.low_gib <= self.logged_gib <= self.high_gib

    @property
    def width(self) -> float:
        return (self.high_gib - self.low_gib) / self.logged_gib


class Fit(NamedTuple):
    constants: Constants  # from all sources
    left_out: list[Outcome]  # each start-up under the other sources' constants; these set the range
    strictly_left_out: list[Outcome]  # the same, with the range too set by the other sources


class Score(TypedDict):
    """Errors and widths are shares of the logged cache."""

    startups: int
    median_error: float
    worst_error: float
    held: int
    median_width: float


class _Equation(NamedTuple):
    """A logged figure, in units of its spread, as a linear function of the constants."""

    source: str
    slopes: NDArray[np.float64]
    miss: float  # before any fit


def score(outcomes: Sequence[Outcome]) -> Score:
    errors = [abs(each.error) for each in outcomes]
    return Score(
        startups=len(outcomes),
        median_error=statistics.median(errors),
        worst_error=max(errors),
        held=sum(each.held for each in outcomes),
        median_width=statistics.median(each.width for each in outcomes),
    )


def scores_by_source(outcomes: Sequence[Outcome]) -> dict[str, Score]:
    sources = dict.fromkeys(each.source for each in outcomes)
    return {name: score([each for each in outcomes if each.source == name]) for name in sources}


def refit(startups: Sequence[PublishedStartup]) -> Fit:
    own = [list(_equations(each)) for each in startups]
    equations = [equation for some in own for equation in some]
    others = {s.source: [each for each in equations if each.source != s.source] for s in startups}
    without = {source: _solve(rest) for source, rest in others.items()}

    def left_out(startup: PublishedStartup, widening_gib: float) -> Outcome:
        return predict(startup, without[startup.source]._replace(unexplained_gib=widening_gib))

    # Where a constant rests on one source, leaving it out shows that constant's size, not an error.
    bare = [
        left_out(each, 0)
        for each, some in zip(startups, own, strict=True)
        if _bears_on(some) <= _bears_on(others[each.source])
    ]
    widening_gib = _least_widening_gib(bare)
    by_others = {s: _least_widening_gib([b for b in bare if b.source != s]) for s in others}
    return Fit(
        _solve(equations)._replace(unexplained_gib=widening_gib),
        [left_out(each, widening_gib) for each in startups],
        [left_out(each, by_others[each.source]) for each in startups],
    )


def predict(startup: PublishedStartup, constants: Constants) -> Outcome:
    """From the model, GPU and flags. Weights are given only where the shape is a stand-in."""
    weights_gib = startup.weights_gib if startup.stand_in else None
    plan = Sizing(_setup(startup, weights_gib), constants)
    gib, below, above = plan.budget.pool
    logged = _logged_pool_gib(startup, plan)
    return Outcome(startup.name, startup.source, logged, gib, gib - below, gib + above)


def _least_widening_gib(outcomes: Sequence[Outcome]) -> float:
    """What must join each spread, in quadrature, for the ranges to hold them all.

    All, and not the 85% that a range should hold of new start-ups, since the terms were chosen with
    these in view.
    """
    needed = []
    for each in outcomes:
        miss = each.logged_gib - each.predicted_gib
        edge, share = (each.low_gib, 1) if miss < 0 else (each.high_gib, UNEXPLAINED_SHARE_BELOW)
        needed.append(math.sqrt(max(miss**2 - (edge - each.predicted_gib) ** 2, 0)) / share)
    return math.ceil(100 * max(needed)) / 100


def _setup(startup: PublishedStartup, weights_gib: float | None) -> Setup:
    return Setup(startup.model, startup.gpu, startup.flags, startup.version, weights_gib)


def _logged_pool_gib(startup: PublishedStartup, plan: Sizing) -> float:
    # Concurrency comes first, since a pipeline logs the pool of a stage that may not be the limit.
    return startup.max_concurrency * plan.request_gib or startup.kv_pool_gib


def _equations(startup: PublishedStartup) -> Iterator[_Equation]:
    # Logged weights keep an error in the weights out of the overhead.
    setup = _setup(startup, startup.weights_gib)
    plan = Sizing(setup, _UNFITTED)
    nudged = [
        Sizing(setup, _UNFITTED._replace(**{name: getattr(_UNFITTED, name) + _STEP}))
        for name in _FITTED
    ]

    def equation(logged_gib: float, figure: Callable[[Sizing], Estimate]) -> _Equation:
        gib, below, above = figure(plan)
        spread = _LEAST_SPREAD_GIB + (below + above) / 2
        slopes = np.array([figure(each).gib - gib for each in nudged]) / _STEP
        return _Equation(startup.source, slopes / spread, (logged_gib - gib) / spread)

    yield equation(_logged_pool_gib(startup, plan), lambda each: each.budget.pool)
    if startup.activation_gib:
        yield equation(startup.activation_gib, lambda each: each.budgets[0].overhead.activations)
    if startup.non_torch_gib:
        yield equation(startup.non_torch_gib, lambda each: each.budgets[0].overhead.non_torch)


def _solve(equations: Sequence[_Equation]) -> Constants:
    sources, slopes, misses = zip(*equations, strict=True)
    # A source's figures are not independent: a hundred count as ten.
    counts = Counter(sources)
    start, weights = np.array(_UNFITTED[:-1]), np.array([counts[s] ** -0.5 for s in sources])

    def residuals(values: NDArray[np.float64]) -> NDArray[np.float64]:
        off = np.dot(slopes, values - start) - misses
        softened = _USUAL_MISS * np.sign(off) * np.sqrt(np.log1p((off / _USUAL_MISS) ** 2))
        return np.concatenate([np.sqrt(weights) * softened, _PULL_TO_UNFITTED * (values - start)])

    best = least_squares(residuals, start + _STEP, bounds=(0, np.inf), gtol=1e-12).x
    return Constants._make(round(float(value), 2) for value in (*best, 0))


def _bears_on(equations: Sequence[_Equation]) -> set[int]:
    """The constants in these equations that only logs can give."""
    used = {int(index) for each in equations for index in np.flatnonzero(each.slopes.round(6))}
    return {index for index in used if not _UNFITTED[index]}
