"""The options that say where a variant runs and what it is called. They keep their letter case."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from workbench.core.errors import InputError

API_KEY_VARIABLE = "VLLM_API_KEY"
MAX_LABEL_CHARACTERS = 60
# Whatever follows an address in a variant may be part of a key that has commas in it.
_FROM_A_URL = re.compile(r"(url\s*=|\w+://).*", re.IGNORECASE | re.DOTALL)


def model_name(name: str) -> str:
    name = name.strip()
    if not name or name.startswith("-") or not name.isprintable():
        raise InputError(f"{name!r} is not a model's name or folder")
    return name


def server_url(url: str) -> str:
    if "@" in url.partition("//")[2].partition("/")[0] or "?" in url:
        raise InputError(f"a URL is stored, so put the key in {API_KEY_VARIABLE} instead")
    try:
        parts = urlsplit(url.strip())
        # Reading the port also checks it.
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"
    except ValueError:
        pass
    shown = "that" if "@" in url else repr(url)
    raise InputError(f"{shown} is not a URL such as http://127.0.0.1:8000")


def without_url(text: str) -> str:
    """A variant as typed, cut where a key could start, to be quoted in a message."""
    return _FROM_A_URL.sub(r"\1…", text)


def _label(text: str) -> str:
    label = " ".join(text.split())
    if not label or len(label) > MAX_LABEL_CHARACTERS or not label.isprintable():
        raise InputError(f"a label must have 1 to {MAX_LABEL_CHARACTERS} printable characters")
    return label


def _backend(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,40}", text.strip(), re.ASCII):
        raise InputError(f"backend takes one of vLLM's names, such as FLASHINFER, not {text!r}")
    return text.strip().upper()


ARM_OPTIONS: dict[str, Callable[[str], str]] = {
    "model": model_name,
    "backend": _backend,
    "url": server_url,
    "label": _label,
}
