"""Settings objects that report bad input in words."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workbench.core.errors import InputError
from workbench.core.fields import options_of


class Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, /, **fields: Any) -> Self:
        """Build from users' input. Raises InputError, naming the field."""
        try:
            return cls(**fields)
        except ValidationError as problem:
            first = problem.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            names = [part for part in first["loc"] if isinstance(part, str) and "[" not in part]
            raise InputError(f"{'.'.join(names)}: {cause}" if names else cause) from None


def declared(options: type, name: str, **changes: Any) -> Any:
    """A field with the default and the limits of that option."""
    option = options_of(options)[name]
    least, most = option.span or (None, None)
    return Field(**{"default": option.default, "ge": least, "le": most} | changes)
