"""vLLM's pool of cache blocks, with its prefix cache. Source: its v1/core/block_pool.py.

Whole blocks are shared by the requests whose text is the same up to their end. A request frees its
last block first, and free blocks are taken in order: those that cache nothing, then the least
recently used. So a strand is always cached from its start up to some block, and its blocks can be
counted together: a request costs the same whatever its length.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field

from workbench.core.trace import Text


@dataclass(slots=True, eq=False)
class _Run:
    """Blocks of one strand that were freed together."""

    strand: "_Strand"
    low: int
    high: int


@dataclass(slots=True, eq=False)
class _Strand:
    """Its blocks are numbered from the start of the prompt."""

    cached: int = 0
    held: int = 0
    holders: dict[int, int] = field(default_factory=dict)  # how many hold it up to each block
    runs: list[_Run] = field(default_factory=list)  # from `cached` down to `held`


# Each strand with its first block and the one after its last.
Path = list[tuple[_Strand, int, int]]
_NO_END = 2**62


class BlockPool:
    """`groups` is the number of the pool's blocks that each block of text takes."""

    def __init__(self, blocks: float, block_size: int, groups: float) -> None:
        self.free = self._blank = blocks
        self._block_size, self._groups = block_size, groups
        self._strands: defaultdict[int, _Strand] = defaultdict(_Strand)
        self._oldest_first: deque[_Run] = deque()

    def path_of(self, text: Text) -> Path:
        path, start = [], 0
        for strand, end_token in text:
            if (end := end_token // self._block_size) > start:
                path.append((self._strands[strand], start, end))
                start = end
        path.append((_Strand(), start, _NO_END))
        return path

    def look_up(self, path: Path, most: int) -> tuple[int, int]:
        """How many of its first blocks are cached, and how many of those nobody holds."""
        hit = idle = 0
        for strand, start, end in path:
            if (reach := min(end, most, strand.cached)) > start:
                hit = reach
                idle += max(reach - max(strand.held, start), 0)
            if reach < end:
                break
        return hit, idle

    def hold(self, path: Path, before: int, after: int) -> int:
        """Hold more of a path. Returns how many of these blocks were cached already."""
        found = 0
        for strand, start, end in path:
            if start >= after:
                break
            if end <= before:
                continue
            reach, holders = end if end < after else after, strand.holders
            if before > start:
                _let_go(holders, before)
            holders[reach] = holders.get(reach, 0) + 1
            if strand.cached > before and strand.cached > start:
                found += min(reach, strand.cached) - max(before, start)
            if reach <= strand.held:
                continue
            runs = strand.runs
            while runs and runs[-1].low < reach:
                run = runs[-1]
                taken = min(reach, run.high) - run.low
                self.free -= self._groups * taken
                run.low += taken
                if run.low == run.high:
                    runs.pop()
            strand.held, strand.cached = reach, max(strand.cached, reach)
        return found

    def drop(self, path: Path, blocks: int) -> None:
        """Stop holding a path's first blocks. They stay cached until they are taken."""
        for strand, start, end in reversed(path):
            if start < blocks:
                _let_go(strand.holders, min(end, blocks))
                if strand.held not in strand.holders:
                    held = max(strand.holders, default=start)
                    run = _Run(strand, held, strand.held)
                    strand.runs.append(run)
                    self._oldest_first.append(run)
                    self.free += self._groups * (strand.held - held)
                    strand.held = held

    def take(self, blocks: float) -> None:
        self.free -= blocks
        self._blank -= blocks
        while self._blank < 0 and self._groups and self._oldest_first:
            run = self._oldest_first[0]
            if evicted := min(math.ceil(-self._blank / self._groups), run.high - run.low):
                run.high = run.strand.cached = run.high - evicted
                self._blank += self._groups * evicted
            if run.low == run.high:
                self._oldest_first.popleft()

    def give_back(self, blocks: float) -> None:
        """Blocks that cache nothing."""
        self.free += blocks
        self._blank += blocks

    def pass_through(self, text: Text, prompt: int, output: int = 0) -> int:
        """Serve one request at once. Returns the tokens of its prompt that were cached."""
        path, size = self.path_of(text), self._block_size
        hit, _ = self.look_up(path, (prompt - 1) // size)
        self.hold(path, 0, hit)
        blocks = (prompt + output) // size
        if self._groups:
            blocks = min(blocks, hit + int(min(self.free / self._groups, _NO_END)))
        self.take(self._groups * (blocks - hit))
        self.give_back(self._groups * self.hold(path, hit, blocks))
        self.drop(path, blocks)
        return hit * size


def _let_go(holders: dict[int, int], block: int) -> None:
    if holders[block] == 1:
        del holders[block]
    else:
        holders[block] -= 1
