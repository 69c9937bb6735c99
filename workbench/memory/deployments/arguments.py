"""Editing vLLM's arguments where they stand: in a shell's line, or in a YAML list."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from yaml import Node, ScalarNode

from workbench.core.errors import InputError
from workbench.memory.deployments import nodes
from workbench.memory.deployments.server import Change, Edit, Editor
from workbench.memory.deployments.variables import expand
from workbench.memory.logs.serve_command import read_command

STARTS_VLLM = re.compile(r"""(?:vllm(?:\.entrypoints\.cli\.main)?['"]?\s+serve|api_server)\b""")
IS_OPTION = re.compile(r"--?[A-Za-z]")
_SHELL_WORD = re.compile(r"""#[^\n]*|[\\^`][ \t]*\n|((?:'[^']*'|"(?:\\.|[^"\\])*"|[^\s'";])+|;)""")
_ENDS_COMMAND = re.compile(r"[|&;]|\d?>")


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int


def in_list(text: str, sequence: Node) -> Editor:
    items = nodes.items(sequence)
    words = [Word(str(item.value), item.start_mark.index, item.end_mark.index) for item in items]
    flow = getattr(sequence, "flow_style", False)
    before = text[text.rfind("\n", 0, words[-1].start) + 1 : words[-1].start] if words else ""
    between = ", " if flow else f"\n{before}"
    quotes = flow or all(getattr(item, "style", None) for item in items)

    def quote(word: str) -> str:
        bare = not quotes and re.fullmatch(r"--[\w=.-]+", word)
        return word if bare else json.dumps(word) if quotes else nodes.written(word)

    end = words[-1].end if words else sequence.start_mark.index + 1
    end = end if flow else nodes.line_end(text, end)
    return lambda changes: _edits(words, changes, quote, between, between, end)


def in_scalar(text: str, scalar: Node) -> Editor:
    start, end = scalar.start_mark.index, scalar.end_mark.index
    if isinstance(scalar, ScalarNode) and scalar.style in ("'", '"'):
        return in_shell(text, start + 1, end - 1)
    if isinstance(scalar, ScalarNode) and scalar.style:
        start = text.index("\n", start)
    return in_shell(text, start, end)


def first_command(script: str, image_at: int = 0) -> str:
    """The script up to the end of the command that starts vLLM, or that runs its image."""
    words = _shell_words(script, image_at, len(script))
    found = words and (image_at or STARTS_VLLM.search(script))
    later = script.find("\n", words[-1].end) if found else -1
    ends_there = later >= 0 and not script[words[-1].end : later].strip()
    return script[:later] if ends_there else script


def _shell_words(text: str, start: int, end: int) -> list[Word]:
    """From where vLLM is named to the end of its command."""
    uncommented = re.sub(r"(?<!\S)#.*", lambda comment: " " * len(comment[0]), text)
    if marker := STARTS_VLLM.search(uncommented, start, end):
        # As in: bash -c "vllm serve ..."
        for word in _SHELL_WORD.finditer(text, start, end):
            if word.start() < marker.start() < word.end() and word[0][0] in "'\"":
                end = word.end() - 1
        start = marker.start()
    words: list[Word] = []
    for found in _SHELL_WORD.finditer(text, start, end):
        if not found[1]:
            continue
        # People drop the backslashes, so a new line goes on if it holds an option or its value.
        new_line = len(words) > 2 and re.fullmatch(
            r"[^\\^`]*\n\s*", text[words[-1].end : found.start()]
        )
        goes_on = found[1][0] in "-–—" or (words and re.fullmatch(r"--?[\w-]+", words[-1].text))
        if _ENDS_COMMAND.match(found[1]) or (new_line and not goes_on):
            break
        words.append(Word(re.sub(r"""^(['"])(.*)\1$""", r"\2", found[1]), *found.span()))
    return words


def in_shell(text: str, start: int, end: int) -> Editor:
    words = _shell_words(text, start, end)
    last = max((n for n, word in enumerate(words) if n and IS_OPTION.match(word.text)), default=0)
    gap = text[words[last - 1].end : words[last].start] if last else " "
    broken = re.search(r"( ?[\\^`])?[ \t]*\n([ \t]*)$", gap)
    between = f"{broken[1] or ''}\n{broken[2]}" if broken else " "
    end = words[-1].end if words else end
    return lambda changes: _edits(words, changes, shlex.quote, between, " ", end)


def _edits(
    words: list[Word],
    changes: Sequence[Change],
    quote: Callable[[str], str],
    between_options: str,
    within_option: str,
    end: int,
) -> list[Edit]:
    starts = [n for n, word in enumerate(words) if IS_OPTION.match(word.text)]
    spans = zip(starts, [*starts[1:], len(words)], strict=False)
    placed = {name: (first, stop) for first, stop in spans for name in _sets(words[first:stop])}
    joined = 2 * sum("=" in words[n].text for n in starts) > len(starts)
    edits = []
    for change in changes:
        new = list(change.words)
        first, stop = placed.get(change.name, (0, 0))
        old = words[first:stop]
        if len(new) == 2 and ("=" in old[0].text if old else joined):
            new = ["=".join(new)]
        spelled = within_option.join(map(quote, new))
        if not old:
            edits += [Edit(end, end, between_options * bool(words) + spelled)] * bool(new)
            words = words or [Word("", end, end)]
        elif not new:
            edits.append(_removal(words, first, stop))
        elif len(old) == len(new) == 2:
            edits.append(Edit(old[1].start, old[1].end, quote(new[1])))
        else:
            edits.append(Edit(old[0].start, old[-1].end, spelled))
    return edits


def _removal(words: list[Word], first: int, stop: int) -> Edit:
    if first:
        return Edit(words[first - 1].end, words[stop - 1].end, "")
    return Edit(words[0].start, words[stop].start if stop < len(words) else words[-1].end, "")


def _sets(option: list[Word]) -> list[str]:
    """The flags that these words set, however they are shortened."""
    # A variable stands for some value that the flag takes.
    given = [re.sub(r"\$\S+", "1", expand(word.text, {})) for word in option]
    with suppress(InputError):
        return list(read_command(shlex.join(["vllm", "serve", "model", *given])).flags.given())
    return []
