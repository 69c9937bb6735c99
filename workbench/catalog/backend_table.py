"""What each vLLM release's own code accepts, as scripts/backend_table.py wrote it down.

data/backends has a file for each release. Its first line describes the release. Each other line is
a row, which lists for every key the values that share its answer.

A release without a file takes the last one before it, and one before 0.16 takes 0.16's. The answers
are those of a machine that can build FlashInfer's kernels and reach NVIDIA's kernel server. A named
backend that the selector never considers by itself is taken to start.
"""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from workbench.core.paths import DATA_DIR
from workbench.core.releases import Version, parse_version

TABLE_DIR = DATA_DIR / "backends"


class Need(NamedTuple):
    """What a layer asks of an attention backend: the table's keys, after the capability."""

    # `mixed` is standard attention in a model whose layers differ in head size, as Gemma 4's do.
    attention: Literal["standard", "mixed", "latent", "sparse"]
    head_size: int
    nope_dim: int  # the part of a latent query that has no positions
    kv_dtype: str
    sinks: bool = False
    window: bool = False
    images: bool = False  # image tokens attend in both directions
    non_causal: bool = False  # as in a DFlash draft
    few_heads: bool = False  # sparse attention with at most 16 query heads on a GPU


class Row(NamedTuple):
    backends: list[str]  # that the selector passes, best first
    by_name: list[str]  # that it passes only when `--attention-backend` names them
    stopped: dict[str, str]  # those of either list whose constructor refuses, and its words
    stored_as: dict[str, str]  # those that keep the cache in another dtype, and which


class Limits(NamedTuple):
    dtypes: list[str]  # that the model may compute in
    block_steps: list[int]  # one of them must divide `--block-size`


KEYS = ("capability", *Need._fields)


@dataclass(frozen=True, eq=False)
class Table:
    release: Version
    kv_dtypes: list[str]
    limits: dict[str, Limits]  # of every backend that the selector considers
    not_asked: list[str]  # the release's other backends
    lines: list[list[Any]]

    @functools.cached_property
    def capabilities(self) -> list[float]:
        return sorted({capability for line in self.lines for capability in line[0]})

    def rows(self) -> Iterator[tuple[list[list[Any]], Row]]:
        """Each row, after the values of each of `KEYS` that it holds for."""
        return ((line[: len(KEYS)], Row(*line[len(KEYS) :])) for line in self.lines)


@functools.cache
def checked_releases() -> list[Version]:
    return sorted(parse_version(path.stem) for path in TABLE_DIR.glob("*.jsonl"))


def nearest_checked(version: Version) -> Version:
    """The release itself, else the last one before it that has a table, else the first."""
    checked = checked_releases()
    return max((release for release in checked if release <= version), default=checked[0])


@functools.cache
def table_for(version: Version) -> Table:
    """The table of the nearest release that was checked."""
    text = (TABLE_DIR / f"{nearest_checked(version)}.jsonl").read_text(encoding="utf-8")
    return read_table(text)


def read_table(text: str) -> Table:
    head, *lines = json.loads(f"[{','.join(text.splitlines())}]")
    limits = {name: Limits(**each) for name, each in head["asked"].items()}
    release = parse_version(head["release"])
    return Table(release, head["kv_dtypes"], limits, head["not_asked"], lines)


@functools.lru_cache(maxsize=4096)
def find_row(table: Table, capability: float, need: Need) -> Row:
    """For a capability between two of the table's, the lower one's row."""
    listed = max((c for c in table.capabilities if c <= capability), default=table.capabilities[0])
    key = (listed, *need)
    for line in table.lines:
        if listed in line[0] and all(value in line[at] for at, value in enumerate(key)):
            return Row(*line[len(KEYS) :])
    # The release has no such dtype.
    return Row([], [], {}, {})
