"""One vLLM server as a file describes it, before its arguments are understood."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.core import releases


@dataclass(frozen=True)
class Change:
    """A flag's new value. None removes it."""

    name: str
    value: object
    words: Sequence[str]  # as the release spells it on a command line


@dataclass(frozen=True)
class Edit:
    """Text to put in place of a span of the file."""

    start: int
    end: int
    text: str


Editor = Callable[[Sequence[Change]], list[Edit]]


@dataclass(frozen=True)
class Server:
    name: str
    line: str  # a shell's command that starts it
    editor: Editor
    image: str | None = None
    replicas: int | None = None
    gpu: str | None = None  # as a node selector names it
    gpu_count: int | None = None  # reserved for each replica
    unread: tuple[str, ...] = ()  # settings whose effect on the command is not known


def release_of(image: str) -> str | None:
    """None where the tag counts something else, as those of NVIDIA and LMCache do."""
    *_, owner, last = ["", "", *image.partition("@")[0].split("/")]
    name, _, tag = last.partition(":")
    if named := re.search(r"vllm[_-]?v?(0\.\d+\.\d+)", tag):
        return named[1]
    if not name.startswith("vllm") or owner == "lmcache":
        return None
    if re.match(r"(cu\d+-)?(latest|nightly)", tag) or not (tag or "@" in image):
        return str(releases.NEWEST)
    numbered = re.match(r"v?(0\.\d+\.\d+)", tag)
    return numbered[1] if numbered else None


def count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 7 else None
