"""Text from a server or a child process, made fit to store and to print."""

import os
import re

from workbench.core.allow_list import HIDDEN, without_credentials

SECRET_VARIABLES = ("VLLM_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
# A shorter value would also match ordinary words. In a header it is still found by its place.
_SHORTEST_SECRET = 4
_BEARER = re.compile(r"""(?i)(?<=bearer )[^\s"'\\]+""")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def without_secrets(text: str) -> str:
    """Servers and gateways often echo a request's headers in their errors."""
    for variable in SECRET_VARIABLES:
        if len(secret := os.environ.get(variable, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return _BEARER.sub(HIDDEN, without_credentials(text))


def printable(text: str) -> str:
    """The text on one line, with control characters, which a terminal would obey, as escapes."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def quoted(text: str, most_characters: int = 300) -> str:
    """For a message. Secrets go first, since a cut could leave half of one."""
    return printable(without_secrets(text)[:most_characters])
