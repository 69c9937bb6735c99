"""What a command finds around it: variables, files and an image."""

import io
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dotenv.parser import parse_stream

from workbench.core.errors import InputError
from workbench.core.notes import Note
from workbench.memory.deployments.placed import UNKNOWN, Text, Word

MAX_WORK = 3_000_000
# What one statement or value counts for, beside the characters that it expands to.
STEP = 30

# The text of a file that the deployment names, or None if it is not at hand.
Beside = Callable[[str], str | None]
# A plain variable has one word, and an array any number.
Variables = dict[str, tuple[Word, ...]]


@dataclass
class File:
    """The file that is being read."""

    name: str
    text: Text
    beside: Beside
    work: int = 0

    def spend(self, work: int) -> None:
        """A few lines can expand without end, so all that expands is counted."""
        self.work += work
        if self.work > MAX_WORK:
            raise InputError(
                f"its variables, loops or names expand past the limit of {MAX_WORK:,} characters"
            )


@dataclass
class Scope:
    file: File
    # A file that the script writes is kept here too, under `file:PATH`, as it may be conditional.
    variables: Variables = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    # Files and secrets that were not at hand, and may set any variable.
    unread: tuple[str, ...] = ()
    missing_files: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    image: str | None = None
    release: str | None = None  # as a `pip install` pins it
    mounts: dict[str, str] | None = None  # the host's path for a container's. None outside one
    folder: str = "."
    scripts: tuple[str, ...] = ()  # those that are running, so that none is entered twice

    def child(self) -> "Scope":
        """As a program that is started here finds it."""
        self.file.spend(len(self.variables))
        kept = {
            name: words
            for name, words in self.variables.items()
            if name in self.exported or name.startswith("file:")
        }
        return replace(self, variables=kept, exported=set(self.exported))

    def container(self, image: Text) -> "Scope":
        named = None if image.cause else image.value or None
        return Scope(self.file, notes=self.notes, image=named, mounts={}, scripts=self.scripts)

    def text(self, name: str) -> Text | None:
        """A variable's value. None if nothing here sets it."""
        words = self.variables.get(name)
        return None if words is None else words[0].text if words else Text()

    def export(self, name: str, value: Text) -> None:
        self.variables[name] = (Word(value, value.span),)
        self.exported.add(name)

    def export_pair(self, pair: Text, outside: "Scope | None" = None) -> None:
        """`NAME=value`, or a bare name whose value is passed on from outside."""
        name, equals, _ = pair.value.partition("=")
        value = pair[len(name) + 1 :] if equals else outside.text(name) if outside else None
        if value is not None:
            self.export(name, value)

    def export_file(self, path: Text, outside: "Scope", optional: bool = False) -> None:
        """The variables of a dotenv file."""
        if (content := outside.read(path)) is None:
            if not optional:
                self.miss(path)
            return
        for entry in parse_stream(io.StringIO(content.value)):
            if entry.key and entry.value is not None:
                # Whether a reference is filled in depends on the program that reads the file.
                refers = UNKNOWN in entry.value or "${" in entry.value
                value = Text.unknown(entry.key) if refers else Text.of(entry.value, content.where)
                self.export(entry.key, value)
        if content.value == UNKNOWN:
            self.unread += (file_name(path),)

    def miss(self, path: Text) -> None:
        """A file of variables that is not at hand may have changed any of them."""
        name = file_name(path)
        self.unread += (name,)
        if "${" not in name:
            self.missing_files += (name,)

    def write(self, path: Text, content: Text) -> None:
        self.variables[f"file:{self._full(path)}"] = (Word(content),)

    def read(self, path: Text) -> Text | None:
        """A file that the deployment writes or carries, or else one that is beside it."""
        full = self._full(path)
        name = posixpath.basename(full)
        for key in (full, name):
            if (written := self.text(f"file:{key}")) is not None:
                return written
        places = [] if self.mounts is not None else [full]
        for inside, outside in (self.mounts or {}).items():
            if f"{full}/".startswith(f"{inside.rstrip('/')}/"):
                places.append(outside + full.removeprefix(inside.rstrip("/")))
        for place in [*places, name]:
            if "${" not in place and (content := self.file.beside(place)) is not None:
                self.file.spend(len(content) + STEP)
                return Text.of(content, posixpath.basename(place))
        return None

    def _full(self, path: Text) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path.spelled))


def file_name(path: Text) -> str:
    return posixpath.basename(path.spelled)[:200]
