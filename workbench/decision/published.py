"""The published task scores that speak to a variant. They are a hint, and never a pass."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypedDict

from workbench.catalog import Model
from workbench.catalog.evidence_faults import KnownFault
from workbench.catalog.evidence_scores import PublishedScore
from workbench.core.dtypes import find_dtype
from workbench.core.model_id import ModelId
from workbench.core.variants import Variant
from workbench.core.words import counted, listed

# A load of this many tokens is told of long contexts first.
LONG_TOKENS = 8192
_WEIGHTS = {
    "fp8_online": "online FP8 weights",
    "fp8_unstated": "FP8 weights",
    "fp8_checkpoint": "a prequantized checkpoint",
}


class ScoreRow(TypedDict):
    model: str
    task: str
    baseline_score: float
    score: float
    same_model: bool
    weights: str
    cache: str
    checkpoint: str | None
    context_tokens: int | None
    long_context: bool
    source: str


@dataclass(frozen=True)
class ScoreGroup:
    """Scores of one kind of change, on short tasks or on long contexts. Groups are never pooled."""

    rows: tuple[PublishedScore, ...]

    @property
    def long_context(self) -> bool:
        return self.rows[0].long_context

    @property
    def tested(self) -> str:
        """The change that was scored."""
        row = self.rows[0]
        cache = "an FP8 cache" if row.cache == "fp8" else f"a {row.cache} cache"
        return listed(filter(None, [_WEIGHTS.get(row.weights), cache * (row.cache != "unchanged")]))

    @property
    def studies(self) -> list[str]:
        return list(dict.fromkeys(row.study for row in self.rows))

    @property
    def median_change(self) -> float:
        """Each source has one vote, however many rows it has."""
        return median(median(r.change for r in self.rows if r.study == s) for s in self.studies)

    @property
    def worst_change(self) -> float:
        return min(row.change for row in self.rows)

    @property
    def figures(self) -> str:
        noun = "long-context task" if self.long_context else "task"
        tasks = counted(len({row.task for row in self.rows}), noun)
        change = f"change {points(self.median_change)} points"
        if len(self.rows) > 1:
            change = f"median {change}, worst {points(self.worst_change)}"
        return f"{tasks} from {counted(len(self.studies), 'source')}, {change}"


@dataclass(frozen=True)
class Published:
    groups: tuple[ScoreGroup, ...] = ()  # the one that is nearest to the question first
    same_model: bool = False
    in_halves: bool = False  # weights and cache were scored apart, and never together

    def __bool__(self) -> bool:
        return bool(self.groups)

    @property
    def scores(self) -> list[PublishedScore]:
        return [row for group in self.groups for row in group.rows]

    def models(self, group: ScoreGroup, most: int = 5) -> str:
        """Whose scores they are."""
        stems = (row.model.rpartition("/")[2].removeprefix("Meta-") for row in group.rows)
        names = list(dict.fromkeys(stems))
        return listed([*names[:most], *[counted(len(names) - most, "other")] * (len(names) > most)])

    def sentence(self, group: ScoreGroup) -> str:
        whose = "this model" if self.same_model else f"its family ({self.models(group)})"
        alone = " alone" * self.in_halves
        return f"Published for {whose}, with {group.tested}{alone}: {group.figures}."

    @property
    def sentences(self) -> list[str]:
        return [self.sentence(group) for group in self.groups]

    @property
    def rows(self) -> list[ScoreRow]:
        return [
            {
                "model": row.model,
                "task": row.task,
                "baseline_score": row.baseline_score,
                "score": row.score,
                "same_model": self.same_model,
                "weights": row.weights,
                "cache": row.cache,
                "checkpoint": row.checkpoint,
                "context_tokens": row.context_tokens,
                "long_context": row.long_context,
                "source": row.source,
            }
            for row in self.scores
        ]


def points(change: float) -> str:
    return f"{change:+.1f}".replace("-", "−") if abs(change) >= 0.05 else "0.0"


def published_for(
    model: Model,
    variant: Variant,
    baseline: Variant,
    tokens: int | None,
    scores: Sequence[PublishedScore],
    faults: Sequence[KnownFault],
) -> Published:
    """This model's scores for the change from `baseline`, or else those of its family."""
    new_weights, new_cache = variant.weights != baseline.weights, variant.kv != baseline.kv
    if (new_weights and variant.weights != "fp8") or not (new_weights or new_cache):
        return Published()
    dtype = find_dtype(variant.kv)
    cache = (dtype.name if dtype else variant.kv) if new_cache else "unchanged"
    shared = {fault.fault_id for fault in faults if fault.covers_model(model)}
    family, name = model.architecture.family, _plain_name(model.hf_id or model.name)
    # A relative's collapse says nothing of a model that lacks its fault.
    kin = [r for r in scores if r.family in (family, None) and (not r.fault or r.fault in shared)]
    own = [row for row in kin if name.same_source(_plain_name(row.model))]
    whole, halves = {(new_weights, cache)}, {(True, "unchanged"), (False, cache)}
    partial = Published()
    for same_model, rows in ((True, own), (False, [row for row in kin if row.family])):
        for changes in [whole, *[halves] * (new_weights and new_cache)]:
            found = [row for row in rows if _change(row) in changes]
            published = Published(_grouped(found, tokens), same_model, changes is halves)
            if set(map(_change, found)) == changes:
                return published
            # One half alone would hide what the family lost to the other.
            partial = partial or published
    return partial or Published()


def _change(row: PublishedScore) -> tuple[bool, str]:
    return row.weights != "unchanged", row.cache


@functools.lru_cache(maxsize=256)
def _plain_name(name: str) -> ModelId:
    return ModelId.parse(name.removesuffix("-BF16").removesuffix("-bf16"))


def _grouped(rows: list[PublishedScore], tokens: int | None) -> tuple[ScoreGroup, ...]:
    alike: dict[object, list[PublishedScore]] = {}
    for row in rows:
        alike.setdefault((row.weights, row.cache, row.long_context), []).append(row)
    long_load = (tokens or 0) >= LONG_TOKENS

    def distance(group: ScoreGroup) -> tuple[bool, bool, float]:
        prequantized = group.rows[0].weights == "fp8_checkpoint"
        return group.long_context != long_load, prequantized, group.worst_change

    return tuple(sorted((ScoreGroup(tuple(each)) for each in alike.values()), key=distance))
