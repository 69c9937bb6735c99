"""What the Speed page says of stored timings that its charts draw differently, or not at all."""

from workbench.core.load import Load
from workbench.memory.setup import Setup
from workbench.performance.analysis import beside, matching
from workbench.performance.points import TimedPoint
from workbench.performance.predict.comparison import SpeedComparison
from workbench.views.performance.timings import beside_rows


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
