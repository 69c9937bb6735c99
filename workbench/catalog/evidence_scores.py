"""Other people's task scores and KL figures for quantized models, each with its source."""

import csv
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar, get_args, get_type_hints

from workbench.catalog.families import FAMILIES
from workbench.core.paths import DATA_DIR

_WEIGHTS = ("unchanged", "fp8_checkpoint", "fp8_online", "fp8_unstated")
FP8_CHECKPOINTS, FP8_CACHES = "FP8 checkpoints", "FP8 caches"


class PublishedScore(NamedTuple):
    """A task's score, in points of 100, beside that of the same model without the change."""

    model: str
    family: str | None
    weights: str
    cache: str
    checkpoint: str | None
    task: str
    context_tokens: int | None
    long_context: bool
    baseline_score: float
    score: float
    engine: str | None
    gpu: str | None
    backend: str | None
    fault: str | None  # the known fault that it shows, so it speaks only within that scope
    note: str | None
    transcribed: bool
    study: str  # rows of one study are not independent, and count as one source
    source: str

    @property
    def change(self) -> float:
        return self.score - self.baseline_score


class PublishedKl(NamedTuple):
    """How far a format moved a model's predictions."""

    model: str | None
    format: str | None  # its line on the scale
    weights: str
    cache: str
    baseline: str
    mean_kl_nats: float
    text: str | None
    engine: str | None
    second_hand: bool
    doubt: str | None  # why it is left off the scale
    source: str


@functools.cache
def published_scores() -> tuple[PublishedScore, ...]:
    return read_scores(_lines("published_scores.csv"))


@functools.cache
def published_kl() -> tuple[PublishedKl, ...]:
    return read_kl(_lines("published_kl.csv"))


def kl_by_format() -> dict[str, list[PublishedKl]]:
    """The figures that a run's drift is set beside."""
    found: dict[str, list[PublishedKl]] = {}
    for row in published_kl():
        if row.format and not row.doubt:
            found.setdefault(row.format, []).append(row)
    return found


def read_scores(lines: Iterable[str]) -> tuple[PublishedScore, ...]:
    def check(row: PublishedScore) -> object:
        if not (0 <= row.baseline_score <= 100 and 0 <= row.score <= 100):
            raise ValueError("a score is not between 0 and 100")
        if row.weights not in _WEIGHTS or row.weights == row.cache:
            raise ValueError(f"it must change the cache, or have weights among {_WEIGHTS[1:]}")
        if row.family and row.family not in FAMILIES:
            raise ValueError(f"the family {row.family} is unknown")
        return row._replace(baseline_score=0, score=0, note=None)

    return _read(PublishedScore, lines, check)


def read_kl(lines: Iterable[str]) -> tuple[PublishedKl, ...]:
    def check(row: PublishedKl) -> object:
        if not 0 < row.mean_kl_nats < 100:
            raise ValueError("its KL is not between 0 and 100")
        return row._replace(mean_kl_nats=0)

    return _read(PublishedKl, lines, check)


_Row = TypeVar("_Row", PublishedScore, PublishedKl)


def _read(
    kind: type[_Row], lines: Iterable[str], check: Callable[[_Row], object]
) -> tuple[_Row, ...]:
    """`check` raises for a bad row, and returns what no other row may share with it."""
    readers = [_reader(name, hint) for name, hint in get_type_hints(kind).items()]
    header, *records = csv.reader(lines)
    if tuple(header) != kind._fields:
        raise ValueError(f"The columns of {kind.__name__} must be {', '.join(kind._fields)}.")
    rows, seen = [], dict[object, int]()
    for line, cells in enumerate(records, 2):
        try:
            row = kind._make([read(cell) for read, cell in zip(readers, cells, strict=True)])
            if not row.source.startswith("https://"):
                raise ValueError("its source is not an address")
            if (first := seen.setdefault(check(row), line)) != line:
                raise ValueError(f"it repeats line {first}")
        except ValueError as problem:
            raise ValueError(f"{kind.__name__}, line {line} {cells[:1]}: {problem}.") from None
        rows.append(row)
    return tuple(rows)


def _reader(name: str, hint: object) -> Callable[[str], object]:
    kind, *optional = get_args(hint) or (hint,)

    def read(cell: str) -> object:
        if not cell and optional:
            return None
        if not cell or (kind is bool and cell not in ("true", "false")):
            raise ValueError(f"{name} cannot be {cell!r}")
        return cell == "true" if kind is bool else kind(cell)

    return read


def _lines(name: str) -> list[str]:
    return (DATA_DIR / "evidence" / name).read_text(encoding="utf-8").splitlines()
