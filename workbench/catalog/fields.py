"""Checked access to the fields of a config.json."""

from collections.abc import Mapping
from typing import Any

from workbench.core.errors import InputError

MAX_LAYERS = 2048
_LARGEST = 2**31


class Fields:
    """Each getter takes a field's spellings in order of preference, and skips nulls."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def get(self, *names: str) -> Any:
        return next((self.values[n] for n in names if self.values.get(n) is not None), None)

    def size(self, *names: str, default: int | None = None) -> int:
        """A whole number. Without a default it must be there, and above zero."""
        value = self.get(*names)
        if value is None:
            if default is None:
                raise InputError(f"it has no {names[0]}")
            return default
        if isinstance(value, list) and value and all(each == value[0] for each in value):
            value = value[0]
        least = 1 if default is None else 0
        if type(value) not in (int, float) or not least <= value <= _LARGEST or value % 1:
            name = next(n for n in names if self.values.get(n) is not None)
            raise InputError(f"{name} must be a positive whole number, not {repr(value)[:40]}")
        return int(value)

    def items(self, *names: str) -> list[Any]:
        value = self.get(*names)
        if not isinstance(value, list | None):
            raise InputError(f"{names[0]} must be a list")
        return value or []

    def words(self, *names: str) -> tuple[str, ...]:
        return tuple(map(str, self.items(*names)))

    def section(self, *names: str) -> "Fields":
        value = self.get(*names)
        if not isinstance(value, dict | None):
            raise InputError(f"{names[0]} must be an object")
        return Fields(value or {})
