"""The sentences about plans, logs and launches."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {}
