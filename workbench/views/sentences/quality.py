"""The sentences about verdicts and diagnoses."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {}
