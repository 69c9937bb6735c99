"""Speed comparisons that other people measured, each with its source."""

import functools
import json
import re
from dataclasses import dataclass, field
from typing import Any

from workbench.paths import DATA_DIR

_SAME_SHAPES = re.compile(r"^meta-|-(instruct|it|chat|hf|fp8(-dynamic|-block)?)(?=-|$)")


@dataclass(frozen=True)
class Published:
    title: str
    claim: str
    source: str
    url: str | None = None
    model: str | None = None
    gpu: str | None = None
    vllm_version: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    # The load of `points`; `concurrency` is that of the first.
    input_len: int | None = None
    output_len: int | None = None
    concurrency: int | None = None
    break_even_tokens: dict[str, int] = field(default_factory=dict)
    lines: list[dict[str, Any]] = field(default_factory=list)
    points: list[dict[str, Any]] = field(default_factory=list)


@functools.cache
def published_comparisons() -> list[Published]:
    data = json.loads((DATA_DIR / "published_speed.json").read_text(encoding="utf-8"))
    sources = data["sources"]
    return [
        Published(**each | {"source": source["name"], "url": source.get("url")})
        for each in data["comparisons"]
        for source in [sources[each["source"]]]
    ]


def published_for(model: str, gpu: str) -> list[Published]:
    return [
        each
        for each in published_comparisons()
        if each.model and each.gpu == gpu and same_shapes(each.model, model)
    ]


def same_shapes(first: str, second: str) -> bool:
    """Whether two names are tunings or FP8 exports of one model. Enough for speed, not quality."""
    one, other = (
        _SAME_SHAPES.sub("", name.rstrip("/").rpartition("/")[2].lower())
        for name in (first, second)
    )
    return one == other and (one != "config.json" or first == second)
