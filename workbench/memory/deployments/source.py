"""A deployment file as it was saved, and the plainer text that its readers get."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.core.errors import InputError
from workbench.core.text import decoded
from workbench.memory.deployments.scope import Beside
from workbench.memory.deployments.server import Edit

MAX_CHARACTERS = 500_000
PASTED = "pasted text"
LINE_END = r"\r{0,2}\n|\r"


@dataclass(frozen=True)
class Source:
    name: str
    saved: str = field(repr=False)  # with its own line ends, and any bytes that were damaged
    beside: Beside = field(repr=False, compare=False)
    encoding: str = "utf-8"
    usual_name: str = ""  # for a file of its kind

    @classmethod
    def read(
        cls, content: str | bytes, name: str, beside: Beside, encoding: str | None
    ) -> "Source":
        if isinstance(content, bytes):
            encoding = decoded(content, name, lossy=True, encoding=encoding).encoding
            try:
                content = content.decode(encoding, "surrogateescape")
            except UnicodeError:
                raise InputError(f"{name} is damaged, or is not {encoding}.") from None
        if len(content) > MAX_CHARACTERS:
            raise InputError(f"{name} is too long: the limit is {MAX_CHARACTERS:,} characters.")
        return cls(name, content, beside, encoding or "utf-8")

    @property
    def is_pasted(self) -> bool:
        return self.name == PASTED

    @property
    def saved_name(self) -> str:
        return self.usual_name if self.is_pasted else self.name

    @cached_property
    def text(self) -> str:
        """Without what editors and chats add. Only line ends and byte-order marks lose length."""
        text = re.sub(LINE_END, "\n", self.saved).replace("\ufeff", "")
        text = re.sub("[\ud800-\ue000]", "\ufffd", re.sub("[\xa0\x1a]", " ", text))
        return re.sub(r"(?m)^```[\w-]*[ \t]*$", lambda fence: " " * len(fence[0]), text)

    @property
    def content(self) -> bytes:
        return self.saved.encode(self.encoding, "surrogateescape")

    def edited(self, edits: Sequence[Edit]) -> "Source":
        """The file with these edits to its `text`, and with all else as it was saved."""
        saved = self.saved
        places = [*(m.start() for m in re.finditer(f"{LINE_END}|[^\ufeff]", saved)), len(saved)]
        line_end = next(iter(re.findall(LINE_END, saved)), "\n")
        for edit in sorted(edits, key=lambda each: each.start)[::-1]:
            new = edit.text.replace("\n", line_end)
            saved = saved[: places[edit.start]] + new + saved[places[edit.end] :]
        return replace(self, saved=saved)
