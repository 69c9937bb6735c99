"""The sentences about what a report could not weigh."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {
    "report.not_sized": "The saving on the {gpu} could not be worked out. {problem}",
    "report.arm_not_sized": lambda problem: f"it could not be sized. {problem.removesuffix('.')}",
    "report.unweighed": "Passed to vLLM, but left out of the saving: {arguments:commas}.",
}
