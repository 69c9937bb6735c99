"""The `non-default args` line of a log. It is a Python repr, with objects among its values."""

import ast
import contextlib
import re
import shlex
from collections.abc import Iterator

from workbench.core import unplanned
from workbench.core.flags import FLAGS, option
from workbench.memory.logs.serve_command import as_words

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[(\[{}\]),]""")
_PAIR = re.compile(r"\s*'(\w+)': ?(.*)", re.DOTALL)
_MOST_CHARACTERS = 40_000
_MOST_CARRIED_CHARACTERS = 500
_NOT_FLAGS = ("model", "model_tag")


def read_arguments(line: str) -> dict[str, object]:
    """By name. A value that is an object, which no flag can spell, is None."""
    arguments: dict[str, object] = {}
    for part in _parts(line[:_MOST_CHARACTERS]):
        if pair := _PAIR.match(part):
            arguments[pair[1]] = None
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                arguments[pair[1]] = ast.literal_eval(pair[2].strip())
    if backend := re.search(r"'attention_backend': <\w+\.(\w+)", line):
        arguments["attention_backend"] = backend[1]
    return arguments


def other_arguments(arguments: dict[str, object]) -> tuple[list[str], tuple[str, ...]]:
    """The words of those that change memory but are not planned, and the names of the rest.

    The rest are names only, since their values may be secrets.
    """
    carried, names = [], []
    for name, value in arguments.items():
        if name in _NOT_FLAGS or (name in FLAGS and value is not None):
            continue
        words = as_words({name: value})
        short = len(shlex.join(words)) <= _MOST_CARRIED_CHARACTERS
        if words and short and words[0] in unplanned.UNPLANNED:
            carried += words
        else:
            names.append(option(name))
    return carried, tuple(names)


def _parts(line: str) -> Iterator[str]:
    """The outer dictionary's items, as far as the line goes."""
    depth, start = 0, 1
    for token in _TOKEN.finditer(line):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 or (depth == 1 and token[0] == ","):
            yield line[start : token.start()]
            start = token.end()
        if depth == 0:
            return
