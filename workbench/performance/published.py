"""Speed comparisons that other people measured, each with its source."""

import functools
import json
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from workbench.core.flags import FlagOptions
from workbench.core.model_id import ModelId
from workbench.core.paths import DATA_DIR


class PublishedLine(TypedDict):
    """A fit of the gap between tokens against context."""

    variant: str
    intercept_ms: float
    slope_ms_per_token: float


class PublishedPoint(TypedDict):
    variant: str
    concurrency: int
    output_tokens_per_s: float
    ttft_ms: NotRequired[float]
    tpot_ms: NotRequired[float]


@dataclass(frozen=True)
class Published:
    title: str
    claim: str
    source: str
    url: str | None = None
    model: str | None = None
    gpu: str | None = None
    vllm_version: str | None = None
    flags: FlagOptions = field(default_factory=FlagOptions)
    # The load of `points`; `concurrency` is that of the first.
    input_len: int | None = None
    output_len: int | None = None
    concurrency: int | None = None
    break_even_tokens: dict[str, int] = field(default_factory=dict)
    lines: list[PublishedLine] = field(default_factory=list)
    points: list[PublishedPoint] = field(default_factory=list)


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
        if each.model
        and each.gpu == gpu
        and ModelId.parse(each.model).same_speed(ModelId.parse(model))
    ]
