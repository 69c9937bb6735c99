"""One engine made of several, for variants that name their own checkpoint or server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from workbench.core.origin import Origin
from workbench.core.progress import Progress
from workbench.core.variants import Variant
from workbench.engines.base import Needs, Session
from workbench.engines.same_tokens import check_same_tokens
from workbench.engines.tokenizer import Tokenizer

Opened = TypeVar("Opened", bound=Session, covariant=True)


class OneCheckpoint(Protocol[Opened]):
    name: str
    origin: Origin
    device: str | None

    def prepare(
        self, variants: list[Variant], progress: Progress
    ) -> tuple[Tokenizer, int | None]: ...

    def open(
        self, variant: Variant, needs: Needs, progress: Progress, position: int = 0
    ) -> Opened: ...


@dataclass(frozen=True)
class Part(Generic[Opened]):
    model: str
    # Its variants' places in the experiment.
    positions: list[int]
    engine: OneCheckpoint[Opened]
    # Refuses a workload that it could not run. All are asked before any begins.
    check: Callable[[Needs], None] = lambda needs: None
    # Frees the device for another part.
    step_aside: Callable[[], None] = lambda: None


class ArmsEngine(Generic[Opened]):
    """The baseline's tokenizer and chat template make the token ids that every part is sent."""

    def __init__(self, parts: Sequence[Part[Opened]]) -> None:
        self.parts = parts
        self.name, self.origin = parts[0].engine.name, parts[0].engine.origin
        devices = {part.engine.device for part in parts}
        self.device = devices.pop() if len(devices) == 1 else None
        self._checked: Needs | None = None

    def part_at(self, position: int) -> Part[Opened]:
        return next(part for part in self.parts if position in part.positions)

    def prepare(self, variants: list[Variant], progress: Progress) -> tuple[Tokenizer, int | None]:
        prepared = [
            part.engine.prepare([_within(variants[at]) for at in part.positions], progress)
            for part in self.parts
        ]
        first = prepared[0][0]
        for part, (tokenizer, _) in zip(self.parts[1:], prepared[1:], strict=True):
            check_same_tokens(first, tokenizer, variants[0].name, variants[part.positions[0]].name)
        return first, min((limit for _, limit in prepared if limit), default=None)

    def open(self, variant: Variant, needs: Needs, progress: Progress, position: int = 0) -> Opened:
        own = self.part_at(position)
        for part in self.parts:
            if needs is not self._checked:
                part.check(needs)
            if part is not own:
                part.step_aside()
        self._checked = needs
        return own.engine.open(_within(variant), needs, progress, own.positions.index(position))


def _within(variant: Variant) -> Variant:
    """To its part, a variant's checkpoint is simply the model."""
    return replace(variant, model=None)
