"""Whether a script's test holds, and what is known after a branch that may or may not run."""

import fnmatch
import operator
import re
from typing import NamedTuple

from tree_sitter import Node

from workbench.memory.deployments.placed import HOLDS_OPTION, Text, Word, doubted
from workbench.memory.deployments.scope import Variables
from workbench.memory.deployments.shell_words import Expander

_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


class Doubt(NamedTuple):
    """An outcome that the file does not settle."""

    cause: str
    usually_holds: bool = False  # as for `cd` or `pip install`, which ask nothing


Outcome = bool | Doubt


def negated(outcome: Outcome) -> Outcome:
    return Doubt(outcome.cause) if isinstance(outcome, Doubt) else not outcome


def tested(shell: Expander, node: Node, guarded: str) -> Outcome:
    """An expression between `[` and `]`. `guarded` is the text that it decides on."""
    unknown = Doubt(f"the condition on {shell.source(node).where}")
    sign = node.child_by_field_name("operator")
    parts = [each for each in node.named_children if each != sign]
    said = shell.source(sign).value if sign else ""
    if node.has_error:
        return unknown
    if not node.type.endswith("_expression"):
        said, parts = "-n", [node]
    if said in ("&&", "||") and len(parts) == 2:
        left, right = (tested(shell, part, guarded) for part in parts)
        decisive = said == "||"
        if left is decisive or right is decisive:
            return decisive
        return left if isinstance(left, Doubt) else right
    if said == "!" and len(parts) == 1 and parts[0].type != "binary_expression":
        return negated(tested(shell, parts[0], guarded))
    if any(part.type.endswith("_expression") for part in parts):
        return unknown
    texts = [shell.text(part) for part in parts]
    if cause := next((text.cause for text in texts if text.cause), None):
        # `[ -z "$A" ] && A=1` is a default, as `${A:-1}` is.
        is_open = cause not in shell.scope.variables and not shell.scope.unread
        sets_it = re.search(rf"(?<![\w$]){re.escape(cause)}=", guarded)
        return said == "-z" if said in ("-z", "-n") and is_open and sets_it else Doubt(cause)
    match said, [text.value for text in texts]:
        case "-z" | "-n", [value]:
            return bool(value) == (said == "-n")
        case "=" | "==" | "!=", [value, pattern]:
            return matches(value, pattern) == (said != "!=")
        case _, [one, other] if said in _COMPARISONS:
            if re.fullmatch(r"-?\d{1,18} -?\d{1,18}", f"{one} {other}"):
                return bool(_COMPARISONS[said](int(one), int(other)))
    return unknown


def matches(value: str, pattern: str) -> bool:
    return value == pattern or (len(pattern) < 500 and fnmatch.fnmatchcase(value, pattern))


def merged(one: Variables, other: Variables, cause: str) -> Variables:
    """What two branches agree on stays known."""
    return {name: _either(one.get(name), other.get(name), cause) for name in one | other}


def _either(
    one: tuple[Word, ...] | None, other: tuple[Word, ...] | None, cause: str
) -> tuple[Word, ...]:
    if one == other:
        return one or ()
    one, other = one or (), other or ()
    if len(one) > 1 or len(other) > 1:
        return _shared(one, other, cause)
    if not any(HOLDS_OPTION.search(word.value) for word in (*one, *other)):
        return (Word(Text.unknown(cause)),)
    one, other = (tuple(Word(t) for w in words for t in w.text.tokens()) for words in (one, other))
    return (Word(Text.joined((word.text for word in _shared(one, other, cause)), " ")),)


def _shared(one: tuple[Word, ...], other: tuple[Word, ...], cause: str) -> tuple[Word, ...]:
    """The flags that both begin with, and then the rest of each as doubtful."""
    pairs = enumerate(zip(one, other, strict=False))
    same = next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))
    rest = (*one[same:], *other[same:])
    return (*one[:same], *(Word(doubted(word.text, cause)) for word in rest))
