"""How much change is acceptable."""

from collections.abc import Mapping
from typing import Any

from workbench.core.checked import Checked, declared
from workbench.core.fields import given_among
from workbench.core.run_options import (
    ForMargins,
)


class Margins(Checked):
    kl_nats: float = declared(ForMargins, "margin_kl_nats")
    flip_share: float = declared(ForMargins, "margin_flip_share")
    near_tie_nats: float = declared(ForMargins, "margin_near_tie_nats")
    task_drop: float = declared(ForMargins, "margin_task_drop")
    confidence: float = declared(ForMargins, "margin_confidence")
    min_prompts: int = declared(ForMargins, "margin_min_prompts")


def with_changes(margins: Margins | Mapping[str, float] | None, **changes: float | None) -> Margins:
    """These margins, or the default ones, with each change that is not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    return Margins.checked(**dict(margins or {}) | given)


def margins_among(options: Mapping[str, Any]) -> dict[str, float]:
    """The `margin_*` options that are given, under their names in `Margins`."""
    given = given_among(options, ForMargins)
    return {name.removeprefix("margin_"): value for name, value in given.items()}
