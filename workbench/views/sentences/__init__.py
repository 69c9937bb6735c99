"""The words for every `Note`, by its key. Each module has the `SENTENCES` of one question.

A sentence is a format string over the note's values, or a function that takes them as keywords.
"""

import importlib
import pkgutil

from workbench.core.words import Sentence

SENTENCES: dict[str, Sentence] = {}
for _found in pkgutil.iter_modules(__path__):
    SENTENCES |= getattr(importlib.import_module(f"{__name__}.{_found.name}"), "SENTENCES", {})
