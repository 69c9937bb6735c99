"""The sentences about pairs of runs, and reports."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {}
