"""A change to a deployment file: a diff to read, and the whole file to use."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass, field

from workbench.core import notes
from workbench.core.allow_list import HIDDEN
from workbench.core.notes import Note
from workbench.memory.deployments.shown_text import shown_lines
from workbench.memory.deployments.source import Source


@dataclass(frozen=True)
class FileChange:
    file_name: str
    hunks: str  # of a unified diff, with placeholders. Empty where nothing changes
    notes: tuple[Note, ...]
    content: bytes = field(repr=False)  # the edited file, with every value of the user's

    @property
    def diff(self) -> str:
        # `patch` and `git apply` skip what comes before the diff.
        heading = [f"# {note.text}" for note in self.notes]
        names = [f"--- {self.file_name}", f"+++ {self.file_name}"]
        return "\n".join([*heading, *names, self.hunks]) if self.hunks else ""


def between(
    before: Source, after: Source, known: Collection[str | None], gpus: tuple[int, int]
) -> FileChange:
    """`gpus` are those that the server takes before and after."""
    hunks, said = _hunks(before.text, after.text, known), []
    if gpus[0] != gpus[1]:
        said.append(
            notes.warning(
                "deployment_gpus_change",
                "This takes {after:count GPU} in place of {before}. Change the GPUs that are "
                "reserved for the server too, which this diff leaves as they are.",
                before=gpus[0],
                after=gpus[1],
            )
        )
    if HIDDEN in hunks:
        said.append(
            notes.info(
                "deployment_hidden",
                "{hidden} stands for text that may be secret, so do not copy these lines. The "
                "edited file has your own values: get it with --write OUT, or download it.",
                hidden=HIDDEN,
            )
        )
    return FileChange(before.name, hunks, tuple(said), after.content)


def _hunks(before: str, after: str, known: Collection[str | None]) -> str:
    """The real lines are compared, and those with placeholders are printed."""
    before, after = before.removesuffix("\n"), after.removesuffix("\n")
    old, new = shown_lines(before, known), shown_lines(after, known)
    matcher = difflib.SequenceMatcher(None, before.split("\n"), after.split("\n"))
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
