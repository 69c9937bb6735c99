"""Retrieval prompts: codes hidden in filler text of a chosen length."""

import json
import random
from collections.abc import Callable
from functools import cache
from typing import Any

from workbench.core.errors import InputError
from workbench.core.paths import DATA_DIR
from workbench.core.prompt import Prompt


def needle_prompt(
    budget_tokens: int, depth: float, count: int, language: str, measure: Callable[[Prompt], int]
) -> Prompt:
    """The longest prompt within the budget. The first needle is at `depth`; others follow it."""

    def write(sentences: int) -> Prompt:
        return _write(sentences, budget_tokens, depth, count, language)

    return write(most_that_fit("A needle prompt", budget_tokens, write, measure))


def most_that_fit(
    what: str, budget_tokens: int, write: Callable[[int], Prompt], measure: Callable[[Prompt], int]
) -> int:
    """The most pieces of filler that `write` can be given within the budget."""
    fits, too_many = 0, None
    bare_tokens = measure(write(0))
    if bare_tokens > budget_tokens:
        raise InputError(
            f"{what} needs {bare_tokens} tokens, and its length leaves {budget_tokens} "
            "after the output. Choose a greater length, or fewer output tokens."
        )
    while too_many is None or too_many - fits > 1:
        pieces = 2 * fits + 16 if too_many is None else (fits + too_many) // 2
        if measure(write(pieces)) <= budget_tokens:
            fits = pieces
        else:
            too_many = pieces
    return fits


def _write(sentences: int, budget_tokens: int, depth: float, count: int, language: str) -> Prompt:
    words = _words()[language]
    # Each cell of the grid has its own text and codes, and the same ones every time.
    chance = random.Random(f"{budget_tokens} {depth} {count}")
    names = chance.sample(words["vaults"], count)
    codes = [str(code) for code in chance.sample(range(100_000, 1_000_000), count)]
    lines = [
        " ".join(chance.choice(words[part]) for part in words["order"]) for _ in range(sentences)
    ]
    for index in reversed(range(count)):
        place = depth + (1 - depth) * index / count
        needle = words["needle"].format(name=names[index], code=codes[index])
        lines.insert(round(place * sentences), needle)
    question = words["question" if count == 1 else "questions"].format(names=", ".join(names))
    return Prompt.from_text(
        f"{words['opening']}\n\n{' '.join(lines)}\n\n{question}",
        task="needle",
        expected=codes,
        language=language,
    )


@cache
def _words() -> Any:
    return json.loads((DATA_DIR / "prompts" / "needles.json").read_text(encoding="utf-8"))
