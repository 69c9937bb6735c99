"""How much change is acceptable."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from workbench.core.checked import Checked
from workbench.quality.analysis.margin_choices import MARGINS


def _field(name: str) -> Any:
    choice = MARGINS[name]
    return Field(default=choice.default, ge=choice.least, le=choice.most)


class Margins(Checked):
    kl_nats: float = _field("kl_nats")
    flip_share: float = _field("flip_share")
    near_tie_nats: float = _field("near_tie_nats")
    task_drop: float = _field("task_drop")
    confidence: float = _field("confidence")
    min_prompts: int = _field("min_prompts")


def with_changes(margins: Margins | Mapping[str, float] | None, **changes: float | None) -> Margins:
    """These margins, or the default ones, with each change that is not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    return Margins.checked(**dict(margins or {}) | given)
