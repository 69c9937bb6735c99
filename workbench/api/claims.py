"""Published claims about memory, each beside what the planner computes."""

import functools
import tomllib
from typing import Any, NamedTuple

from workbench.api import memory
from workbench.core.paths import DATA_DIR
from workbench.memory.claims import MEASURES


class Claim(NamedTuple):
    title: str
    claim: str
    source: str
    gap: str
    view: str
    # As the TOML file has them: any keywords of `plan`.
    choices: dict[str, Any]
    figures: list[dict[str, Any]]


class CheckedFigure(NamedTuple):
    label: str
    published: str
    predicted: str | None  # None where a memory plan cannot give it


@functools.cache
def claims() -> dict[str, Claim]:
    entries = tomllib.loads((DATA_DIR / "memory_claims.toml").read_text(encoding="utf-8"))
    return {key: Claim(**entry) for key, entry in entries.items()}


@functools.cache
def check_claim(key: str) -> list[CheckedFigure]:
    claim, checked = claims()[key], []
    for figure in claim.figures:
        options = claim.choices | figure
        label, published, measure = (
            options.pop(k, None) for k in ("label", "published", "measure")
        )
        given = {name: value for name, value in options.items() if value != ""}
        predicted = MEASURES[measure](memory.plan(**given)) if measure else None
        checked.append(CheckedFigure(label, published, predicted))
    return checked
