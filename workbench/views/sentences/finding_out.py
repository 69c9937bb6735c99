"""Why this machine cannot run an experiment."""

from workbench.core.words import Sentence
from workbench.views.sentences.choices import cards

SENTENCES: dict[str, Sentence] = {
    "not_here.too_large": "{model} is too large to run on this machine.",
    "not_here.speed": lambda gpu, gpus: (
        f"This machine cannot time it: that takes vLLM and {cards(gpus, gpu)}."
    ),
}
