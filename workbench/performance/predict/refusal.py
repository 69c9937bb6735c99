"""Why a predicted speed could never be had. No advice may promote such a variant."""

from workbench.core import notes
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.memory.plan import Plan

FORCED_FP8 = "the checkpoint forces an FP8 cache"


def refusal(plan: Plan, load: Load) -> Note | None:
    """Why vLLM would not start, or would reject these requests."""
    if load.total_len > plan.settings.max_model_len:
        return notes.warning(
            "ruled_out.too_long",
            "the requests are longer than its limit of {limit_tokens:,} tokens",
            limit_tokens=plan.settings.max_model_len,
        )
    if plan.verdict == "fails":
        return notes.stop(
            "ruled_out.would_not_start",
            "it is predicted not to start. {problem}",
            problem=plan.problems[0].text.removesuffix("."),
        )
    return None


def obstacle(plan: Plan, load: Load) -> Note | None:
    """A refusal, or else a doubt that it starts, which is enough to rule out advising it."""
    if plan.surely_fits or plan.verdict == "fails" or load.total_len > plan.settings.max_model_len:
        return refusal(plan, load)
    return notes.warning(
        "ruled_out.tight", "memory is so tight that vLLM may not start, or hold one request"
    )
