"""Why a predicted speed could never be had. No advice may promote such a variant."""

from workbench.core import notes
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.memory.plan import Plan


def refusal(plan: Plan, load: Load) -> Note | None:
    if load.total_len > plan.settings.max_model_len:
        return notes.warning("ruled_out.too_long", limit_tokens=plan.settings.max_model_len)
    if plan.verdict == "fails":
        return notes.stop("ruled_out.would_not_start", problem=plan.problems[0])
    return None
