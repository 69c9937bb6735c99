"""A change to a deployment file: a diff to read, and the whole file to use."""

import difflib
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from workbench.core import notes
from workbench.core.allow_list import HIDDEN
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.memory.deployments.server import Change
from workbench.memory.deployments.shown_text import shown_lines
from workbench.memory.deployments.source import LINE_END, Source


@dataclass(frozen=True)
class FileChange:
    file_name: str
    hunks: str  # of a unified diff, with placeholders. Empty where nothing changes
    notes: tuple[Note, ...]
    # The edited file, with every value of the user's. None where it has to be edited by hand.
    content: bytes | None = field(repr=False)
    flags: VllmFlags | None = None  # as they read back from it

    @property
    def patch(self) -> str:
        """As `git apply` and `patch` take it."""
        # A tab ends a name that holds spaces.
        name = self.file_name + "\t" * (" " in self.file_name)
        return f"--- a/{name}\n+++ b/{name}\n{self.hunks}\n" if self.hunks else ""

    @property
    def diff(self) -> str:
        """The patch under its notes, which those programs skip."""
        return "".join(f"# {note.text}\n" for note in self.notes if self.hunks) + self.patch


def between(
    before: Source,
    after: Source,
    known: Collection[str | None],
    said: Sequence[Note],
    flags: VllmFlags,
) -> FileChange:
    """`known` are values that may be shown wherever they stand."""
    if HIDDEN in (hunks := _hunks(before, after, known)):
        hidden = notes.info(
            "deployment_hidden",
            "{hidden} stands for text that may be secret, so do not copy these lines. The "
            "edited file has your own values: get it with --write OUT, or download it.",
            hidden=HIDDEN,
        )
        said = [*said, hidden]
    return FileChange(before.saved_name, hunks, tuple(said), after.content, flags)


def by_hand(
    source: Source, where: str, changes: Sequence[Change], said: Sequence[Note]
) -> FileChange:
    given = shlex.join(word for change in changes for word in change.words)
    dropped = ", ".join(option(change.name) for change in changes if not change.words)
    note = notes.warning(
        "deployment_by_hand",
        "No edit of {name} was found that surely does this and nothing else. For the server of "
        "{where}, {steps:and}.",
        name=source.name,
        where=where,
        steps=(*[f"set {given}"] * bool(given), *[f"remove {dropped}"] * bool(dropped)),
    )
    return FileChange(source.saved_name, "", (note, *said), None)


def _lines(source: Source, known: Collection[str | None]) -> tuple[list[str], list[str]]:
    """The real lines, and those to print. A patch must keep their line ends."""
    ends = [*(end.removesuffix("\n") for end in re.findall(LINE_END, source.saved))]
    # A paste drops the last line's end, which the file most likely has.
    ends.append("" if source.is_pasted else "\n\\ No newline at end of file")
    text = source.text.removesuffix("\n")
    real, shown = (
        [line + end for line, end in zip(lines, ends, strict=False)]
        for lines in (text.split("\n"), shown_lines(text, known))
    )
    return real, shown


def _hunks(before: Source, after: Source, known: Collection[str | None]) -> str:
    """The real lines are compared, and those with placeholders are printed."""
    (real_old, old), (real_new, new) = _lines(before, known), _lines(after, known)
    matcher = difflib.SequenceMatcher(None, real_old, real_new)
    lines = []
    for group in matcher.get_grouped_opcodes(1):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(
            f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@"
        )
        for kind, old_from, old_to, new_from, new_to in group:
            if kind == "equal":
                lines += [f" {line}" for line in old[old_from:old_to]]
            else:
                lines += [f"-{line}" for line in old[old_from:old_to]]
                lines += [f"+{line}" for line in new[new_from:new_to]]
    return "\n".join(lines)
