"""The words for every `Note`, by its key. Each module has the `SENTENCES` of one question.

A sentence is a format string over the note's values, or a function that takes them as keywords.
"""

import importlib
import pkgutil

from workbench.core.notes import Note
from workbench.views.sentences.words import Sentence, fill

SENTENCES: dict[str, Sentence] = {}
for _found in pkgutil.iter_modules(__path__):
    SENTENCES |= getattr(importlib.import_module(f"{__name__}.{_found.name}"), "SENTENCES", {})


def say(note: Note) -> str:
    sentence = SENTENCES[note.key]
    return fill(sentence, **note.values) if isinstance(sentence, str) else sentence(**note.values)
