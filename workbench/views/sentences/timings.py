"""The sentences about measured and imported speed."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {}
