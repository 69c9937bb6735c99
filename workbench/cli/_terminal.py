"""Users' text in a terminal, which would obey the control characters in it."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text on one line, with control characters written as escapes."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
