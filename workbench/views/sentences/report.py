"""The sentences about what a report could not weigh."""

from workbench.core.words import Sentence

SENTENCES: dict[str, Sentence] = {
    "report.arm_not_sized": lambda problem: f"it could not be sized. {problem.removesuffix('.')}",
}
