"""The options that say where a variant runs and what it is called. They keep their letter case."""

import re
import shlex
from collections.abc import Callable
from urllib.parse import urlsplit

from workbench.core import allow_list
from workbench.core.errors import InputError

API_KEY_VARIABLE = "VLLM_API_KEY"
MAX_LABEL_CHARACTERS = 60
# Whatever follows an address in a variant may be part of a key that has commas in it.
# Arguments may hold one too.
_FROM_A_URL = re.compile(r"((?:url|args)\s*=|\w+://).*", re.IGNORECASE | re.DOTALL)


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


def _args(text: str) -> str:
    """They are part of the variant's name, which is stored and shown as it is."""
    try:
        words = shlex.split(text)
        # Quoted as a whole, as --vllm-args takes them.
        words = (
            shlex.split(words[0])
            if len(words) == 1 and words[0].startswith("-") and " " in words[0].partition("=")[0]
            else words
        )
    except ValueError as problem:
        raise InputError(f"args has a fault in its quotes ({problem})") from None
    if not (words and words[0].startswith("-") and all(map(str.isprintable, words))):
        raise InputError("args takes flags of vllm serve, such as args=--max-num-seqs 64")
    if (shown := allow_list.shown_arguments(words)) != words:
        raise InputError(
            f"a variant's name is stored and shown, and `{' '.join(shown)}` has a value that may "
            "be secret. Give it to every variant with --vllm-args, or attach a running server"
        )
    return shlex.join(words)


ARM_OPTIONS: dict[str, Callable[[str], str]] = {
    "model": model_name,
    "backend": _backend,
    "args": _args,
    "url": server_url,
    "label": _label,
}
