"""One vLLM server as a file describes it, before its arguments are understood."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from workbench.core import releases
from workbench.memory.deployments.placed import Text, Word
from workbench.memory.deployments.scope import Scope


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


# Ways to make the changes, the best first. The first that reads back rightly is taken.
Editor = Callable[[Sequence[Change]], Iterable[list[Edit]]]


@dataclass(frozen=True)
class Server:
    name: str
    where: str  # the line that starts it, or the other file that does
    words: Sequence[Word]  # what follows `vllm serve`
    scope: Scope
    editor: Editor
    replicas: int | None = None
    gpu: str | None = None  # as a node selector names it
    gpu_count: int | None = None  # reserved for each replica
    gpu_texts: Sequence[Text] = ()  # where that count is written, if an edit may change it
    unread: tuple[str, ...] = ()  # settings whose effect on the command is not known
    missing_config: str | None = None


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
