"""The sentences about recommendations, costs and pairs of runs."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {}
