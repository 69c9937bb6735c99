"""The sentences about predicted and measured speed."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {}
