"""Speed comparisons that other people measured, each with its source."""

import functools
import json
import re
from dataclasses import dataclass, field
from typing import Any

from workbench.core.paths import DATA_DIR

_EXPORT = re.compile(r"-fp8(?:-dynamic|-block)?(?=-|$)")
_SAME_SHAPES = re.compile(rf"^meta-|-(instruct|it|chat|hf)(?=-|$)|{_EXPORT.pattern}")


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
        if each.model and each.gpu == gpu and same_speed(each.model, model)
    ]


def same_shapes(first: str, second: str) -> bool:
    """Whether two names are tunings or FP8 exports of one model."""
    one, other = (_SAME_SHAPES.sub("", _stem(name)) for name in (first, second))
    return one == other and (one != "config.json" or first == second)


def same_speed(first: str, second: str) -> bool:
    """The same shapes in the same format: an FP8 export runs other kernels than online FP8."""
    return same_shapes(first, second) and export_format(first) == export_format(second)


def export_format(name: str) -> str:
    """The ending that marks an FP8 checkpoint, such as `fp8-dynamic`. Empty without one."""
    return "".join(_EXPORT.findall(_stem(name))).removeprefix("-")


def _stem(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()
