"""How far a real run may be from a prediction."""

from workbench.core.load import Load
from workbench.performance.predict.roofline import Roofline

Range = tuple[float, float]


def ranges(roofline: Roofline, load: Load, figures: dict[str, float]) -> dict[str, Range]:
    return {
        key: (value / (f := 1.5 if "ttft" in key else 1.18), value * f)
        for key, value in figures.items()
    }
