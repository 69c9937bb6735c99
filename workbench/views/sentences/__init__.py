"""The words for every `Note`, by its key. Each module has the `SENTENCES` of one question.

A sentence is a format string over the note's values, or a function that takes them as keywords.
"""

from workbench.core.notes import Note
from workbench.views.sentences import decision, memory, performance, quality, results, timings
from workbench.views.sentences.words import Sentence, fill

SENTENCES: dict[str, Sentence] = {
    key: sentence
    for module in (memory, performance, timings, quality, decision, results)
    for key, sentence in module.SENTENCES.items()
}


def say(note: Note) -> str:
    sentence = SENTENCES[note.key]
    return fill(sentence, **note.values) if isinstance(sentence, str) else sentence(**note.values)
