"""Each margin's default and limits. The reasons for the defaults are in docs/quality.md.

These stand apart from `Margins` so that a command can list them without loading pydantic.
"""

from typing import NamedTuple


class Choice(NamedTuple):
    label: str
    meaning: str
    default: float
    least: float
    most: float
    step: float


MARGINS = {
    "kl_nats": Choice("Mean KL (nats)", "most mean KL, in nats a token", 0.01, 1e-12, 100.0, 0.001),
    "flip_share": Choice(
        "Clear flips (share)",
        "largest share of top tokens flipped, near ties apart",
        0.02,
        1e-12,
        1.0,
        0.005,
    ),
    "near_tie_nats": Choice(
        "Near tie (nats)",
        "the baseline's top two this close are a near tie",
        0.25,
        0.0,
        100.0,
        0.05,
    ),
    "task_drop": Choice(
        "Task drop (share)", "largest drop in a task's score, as a share", 0.05, 0.0, 1.0, 0.01
    ),
    "confidence": Choice("Level of intervals", "level of the intervals", 0.95, 0.5, 0.999, 0.01),
    "min_prompts": Choice(
        "Fewest prompts to approve", "fewest prompts that can approve", 12, 3, 10**6, 1
    ),
}
