"""The predictions' constants and errors, worked out again from the shipped evidence."""

from dataclasses import asdict, dataclass

from workbench.catalog.evidence import published_startups
from workbench.memory.constants import SHIPPED
from workbench.memory.fit import Fit, refit, score, scores_by_source
from workbench.performance import refit as speed
from workbench.views import refit as views
from workbench.views.document.blocks import Document
from workbench.views.document.shown import Shown


@dataclass(frozen=True, repr=False)
class MemoryRefit(Shown):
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

    def document(self) -> Document:
        return views.memory_document(self.fit)


@dataclass(frozen=True, repr=False)
class SpeedRefit(Shown):
    """The speed model's refitted constants, and its errors on each source left out."""

    fit: speed.SpeedFit

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench refit speed --json` prints."""
        held, figures = self.fit.held
        return {
            "constants": asdict(self.fit.constants),
            "range_widths": self.fit.widths,
            "left_out": {
                source: {
                    kind: {"median_error": error, "figures": count}
                    for kind, (error, count) in row.items()
                }
                for source, row in self.fit.errors.items()
            },
            "ranges_hold": held,
            "figures": figures,
        }

    def document(self) -> Document:
        return views.speed_document(self.fit)


def refit_memory() -> MemoryRefit:
    """Fit the overhead to the published start-ups, and test it with each source left out in turn.

    It changes nothing: plans keep using the shipped constants, which are shown beside the fit.
    """
    return MemoryRefit(refit(published_startups()))


def refit_speed() -> SpeedRefit:
    """Fit the speed model's constants to the published runs that ship with the package.

    It takes about half a minute, and changes nothing.

    Returns:
        The constants, and the errors on each source when it is left out of the fit.
    """
    return SpeedRefit(speed.refit())
