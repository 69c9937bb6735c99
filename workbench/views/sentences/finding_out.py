"""Why this machine cannot run an experiment."""

from workbench.views.sentences.choices import cards
from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {
    "not_here.too_large": "{model} is too large to run on this machine.",
    "not_here.no_weights": "{model} is only a config, so this machine has no weights to run.",
    "not_here.speed": lambda gpu, gpus: (
        f"This machine cannot time it: that takes vLLM and {cards(gpus, gpu)}."
    ),
}
