"""From requests that name each piece of their prompt, to the runs of text that they share."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.core.errors import InputError
from workbench.core.scores import common_prefix_length
from workbench.core.trace import MAX_TRACE_REQUESTS, Call, Text, Trace


class Row(NamedTuple):
    """One request of a file. Pieces with the same keys, after the same pieces, are the same."""

    at_s: float | None
    prompt: int
    output: int
    keys: Sequence[Hashable] | None = None  # None where the file does not say what is shared
    ends: Sequence[int] = ()  # the token at which each piece ends
    conversation: Hashable = None  # None where the file does not say
    scope: Hashable = None  # keys mean nothing across scopes
    pause_s: float = 0
    partial: bool = False  # its last piece is a part of a block, which no later turn repeats


@dataclass(eq=False)
class _Strand:
    number: int
    start: int
    keys: list[Hashable] = field(default_factory=list)
    branches: dict[tuple[int, Hashable], "_Strand"] = field(default_factory=dict)
    conversation: int = 0  # of the request that wrote its end


def trace_of(name: str, rows: Iterable[Row], remarks: Sequence[str] = ()) -> Trace:
    """`remarks` is read once the rows have been."""
    found = list(itertools.islice(rows, MAX_TRACE_REQUESTS + 1))
    if len(found) > MAX_TRACE_REQUESTS:
        raise InputError(
            f"{name} has more than the limit of {MAX_TRACE_REQUESTS:,} requests. "
            "Cut it to a busy stretch."
        )
    if not found:
        raise InputError(f"{name} has no requests.")
    found.sort(key=lambda row: row.at_s or 0)
    first_s = found[0].at_s or 0
    roots: dict[Hashable, _Strand] = {}
    numbers, named, calls = itertools.count(1), dict[Hashable, int](), []
    for index, row in enumerate(found):
        root = roots.setdefault(row.scope, _Strand(0, 0))
        text, conversation = _follow(root, row, numbers, index)
        if row.conversation is not None:
            conversation = named.setdefault(row.conversation, index)
        at_s = (row.at_s or 0) - first_s
        calls.append(Call(at_s, row.prompt, row.output, text, conversation, row.pause_s))
    rate = (len(calls) - 1) / calls[-1].at_s if calls[-1].at_s else None
    has_prefixes = any(row.keys is not None for row in found)
    return Trace(name, tuple(calls), rate, has_prefixes, tuple(remarks))


def _follow(root: _Strand, row: Row, numbers: "itertools.count[int]", new: int) -> tuple[Text, int]:
    """Its text, and its conversation: that of a prompt which it continues, or a `new` one."""
    keys, strand, conversation = row.keys or (), root, new
    text: dict[int, int] = {}
    whole, written = len(keys) - row.partial, False
    while True:
        same = common_prefix_length(strand.keys, keys[strand.start :])
        at, at_its_end = strand.start + same, 0 < same == len(strand.keys)
        if same:
            text[strand.number] = min(row.ends[at - 1], row.prompt + row.output)
        if same and not written and strand.start < whole:
            conversation = strand.conversation if at_its_end else new
        if at == len(keys):
            return tuple(text.items()), conversation
        if branch := strand.branches.get((at, keys[at])):
            strand = branch
            continue
        if not (at_its_end and at < whole):
            strand = strand.branches.setdefault((at, keys[at]), _Strand(next(numbers), at))
        strand.keys += keys[at : max(whole, at + 1)]
        strand.conversation, written = conversation, True
