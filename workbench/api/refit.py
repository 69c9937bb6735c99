"""The memory model's constants and errors, worked out again from the shipped evidence."""

from dataclasses import dataclass

from workbench.catalog.evidence import published_startups
from workbench.memory.constants import SHIPPED
from workbench.memory.fit import Fit, refit
from workbench.views.memory.refit import refit_html, refit_text, score, scores_by_source


@dataclass(frozen=True, repr=False)
class MemoryRefit:
    """The refitted constants, and how well each source is predicted from the others."""

    fit: Fit

    def to_dict(self) -> dict[str, object]:
        outcomes = self.fit.left_out
        return {
            "constants": self.fit.constants._asdict(),
            "shipped_constants": SHIPPED._asdict(),
            "left_out": score(outcomes),
            "strictly_left_out": score(self.fit.strictly_left_out),
            "sources": scores_by_source(outcomes),
            "startups": [
                {**each._asdict(), "error": each.error, "held": each.held} for each in outcomes
            ],
        }

    def __repr__(self) -> str:
        return refit_text(self.fit)

    def _repr_html_(self) -> str:
        return refit_html(self.fit)


def refit_memory() -> MemoryRefit:
    """Fit the overhead to the published start-ups, and test it with each source left out in turn.

    It changes nothing: plans keep using the shipped constants, which are shown beside the fit.
    """
    return MemoryRefit(refit(published_startups()))
