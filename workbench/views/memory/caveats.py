"""Which of a plan's caveats could change the decision, and which are only background."""

from workbench.core.notes import Note
from workbench.memory.plan import Plan

# These move the cache a little, which matters only where one request barely fits or barely fails.
_SMALL_DOUBTS = ("extensible_cache", "estimated_memory", "cold_compile", "padding")
# These explain, or repeat what a headline says, and ask nothing more of the reader.
_EXPLANATIONS = ("token_line", "loading_peak.layerwise", "backend_changes", "fleet_unverified")
_CLOSE_SHARE = 0.2


def is_background(note: Note, close: bool = False) -> bool:
    return note.key in _EXPLANATIONS or (note.key in _SMALL_DOUBTS and not close)


def split_caveats(plan: Plan) -> tuple[list[Note], list[Note]]:
    """Those to show, and those to fold away. The first cause of a failure is the headline's."""
    low, high = plan.max_concurrency_range
    close = plan.verdict == "tight" or (low < 1 + _CLOSE_SHARE and high > 1 - _CLOSE_SHARE)
    found = plan.warnings[plan.verdict == "fails" :]
    folded = [note for note in found if is_background(note, close)]
    return [note for note in found if note not in folded], folded
