"""Cases that one replay can score together: the turns of a transcript that extend each other.

A template that rewrites earlier turns, such as one that drops old reasoning, needs a replay for
each such turn.
"""

import itertools
from collections.abc import Sequence

from workbench.quality.prompts.cases import Case

# Indices of cases, shortest first. The last one's tokens hold those of all the others.
Chain = list[int]


def chains_of(cases: Sequence[Case]) -> list[Chain]:
    """A template that rewrites earlier turns, as one that drops old reasoning does, ends one."""
    chains: list[Chain] = []
    for index, case in enumerate(cases):
        if index and _extends(case, cases[index - 1]):
            chains[-1].append(index)
        else:
            chains.append([index])
    return chains


def later_turns(cases: Sequence[Case]) -> list[tuple[Case, Case]]:
    """Each turn of a transcript but the first, after the turn before it."""
    pairs = itertools.pairwise(cases)
    turns = ((a, b) for a, b in pairs if a.recorded_ids and a.cluster == b.cluster)
    return [(a, b) for a, b in turns if len(a.token_ids) < len(b.token_ids)]


def rewritten_turns(cases: Sequence[Case]) -> int:
    """How many turns need a pass of their own, although they follow another."""
    return sum(not _extends(case, before) for before, case in later_turns(cases))


def _extends(case: Case, before: Case) -> bool:
    if not (case.recorded_ids and before.recorded_ids) or case.cluster != before.cluster:
        return False
    earlier = before.token_ids + before.recorded_ids
    starts_alike = (case.token_ids + case.recorded_ids)[: len(earlier)] == earlier
    return starts_alike and len(case.token_ids) >= len(before.token_ids)
