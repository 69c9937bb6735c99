"""Editing vLLM's arguments where they stand: in a shell's line, or in a YAML list.

A flag that stands in another file, or that another server shares, is given again at the end of the
command, since vLLM takes the last.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from workbench.memory.deployments import nodes
from workbench.memory.deployments.options import Option, options_in
from workbench.memory.deployments.placed import Span, Text, Word
from workbench.memory.deployments.server import Change, Edit, Editor

_PLAIN = re.compile(r"[\w=.-]+")
_MOST_ENDS = 3
_LONGEST_GAP = 2000
Quote = Callable[[str], str]


def _in_double_quotes(word: str) -> str:
    return json.dumps(word)[1:-1]


# A shell's line may itself stand between the quotes of YAML, or of `bash -c`.
_QUOTES: tuple[Quote, ...] = (
    shlex.quote,
    lambda word: _in_double_quotes(shlex.quote(word)),
    lambda word: word if _PLAIN.fullmatch(word) else json.dumps(word),
    lambda word: _in_double_quotes(_in_double_quotes(shlex.quote(word))),
)


def in_words(text: str, words: Sequence[Word], start: Word | None = None) -> Editor:
    """`start` is the word before them, after which a flag can go when none of them is in reach."""

    def attempts(changes: Sequence[Change]) -> Iterator[list[Edit]]:
        options = options_in(words)
        last = [option.words[-1] for option in options if option.words[-1].span][::-1]
        after = [Word(Text(), word.reference) for word in words[-1:] if word.reference]
        ends = [*words[-1:], *after, *last[:_MOST_ENDS], *words[:1], *filter(None, [start])]
        # A flag that cannot be changed where it stands is given again, since the last one counts.
        for in_place, end, quote in product((True, False), ends, _QUOTES):
            edits = [_edits(text, words, options, each, in_place, quote) for each in changes]
            added = [each.words for each, own in zip(changes, edits, strict=True) if own is None]
            if all(added) and (end.span or not added):
                new = [_added(text, options, end, each, quote) for each in added]
                yield [edit for own in edits for edit in own or []] + new

    return attempts


def _edits(
    text: str,
    words: Sequence[Word],
    options: Sequence[Option],
    change: Change,
    in_place: bool,
    quote: Quote,
) -> list[Edit] | None:
    """None where the flag has to be added."""
    old = [option for option in options if option.setting == change.name]
    if not change.words:
        in_reach = all(word.span for option in old for word in option.own)
        return [_removal(text, words, option.own) for option in old] if in_reach else None
    if not (old and in_place and old[-1].own[-1].span):
        return None
    own, new = old[-1].own, list(change.words)
    last, (start, end) = own[-1], own[-1].span or (0, 0)
    name, equals, _ = own[0].value.partition("=")
    if len(new) == 2 and "." not in name:
        value = last.text[len(name) + 1 :] if equals else last.text
        if last.form == "setting":
            return [Edit(start, end, nodes.written(change.value))]
        # A bare number in a YAML list would be no string.
        stays_text = equals or last.form == "shell" or text[start] in "'\""
        if (equals or len(own) == 2) and stays_text and _PLAIN.fullmatch(new[1]) and value.span:
            return [Edit(*value.span, new[1])]
        if len(own) == 2:
            return [Edit(start, end, _spelled(text, last, new[1:], quote))]
    if not own[0].span:
        return None
    new = ["=".join(new)] if equals and len(new) == 2 else new
    return [Edit(own[0].span[0], end, _spelled(text, own[0], new, quote))]


def _spelled(text: str, like: Word, new: Sequence[str], quote: Quote) -> str:
    """These words, written as the word `like` is."""
    start = like.span[0] if like.span else 0
    if like.form == "flow":
        return ", ".join(map(json.dumps, new))
    if like.form != "item":
        return " ".join(map(quote, new))

    def item(word: str) -> str:
        if text[start] in "'\"":
            return json.dumps(word)
        return word if word[:2] == "--" and _PLAIN.fullmatch(word) else nodes.written(word)

    return f"\n{_line_up_to(text, start)}".join(map(item, new))


def _added(
    text: str, options: Sequence[Option], end: Word, new: Sequence[str], quote: Quote
) -> Edit:
    joined = ["=" in option.words[0].value for option in options if option.words[0].span]
    if 2 * sum(joined) > len(joined) and len(new) == 2:
        new = ["=".join(new)]
    owners = (option.words[0] for option in options if any(end is each for each in option.words))
    first, end = next(owners, end), end.within or end
    first = first.within or first
    start, stop = end.span or (0, 0)
    if end.form == "flow":
        return Edit(stop, stop, ", " + _spelled(text, end, new, quote))
    if end.form == "item":
        stop, like = nodes.line_end(text, stop), first if first.form == "item" else end
        return Edit(stop, stop, f"\n{_line_up_to(text, start)}{_spelled(text, like, new, quote)}")
    start = first.span[0] if first.span and first.value.startswith("-") else 0
    indent, between = _line_up_to(text, start), " "
    if start and not indent.strip():
        above = text[: start - len(indent)].rstrip(" \t\n")
        goes_on = f" {above[-1]}" if above[-1:] in ("\\", "^", "`") else ""
        between = f"{goes_on}\n{indent}"
        if not goes_on and text[stop : nodes.line_end(text, stop)].lstrip().startswith("#"):
            stop = nodes.line_end(text, stop)
    return Edit(stop, stop, between + _spelled(text, end, new, quote))


def _line_up_to(text: str, index: int) -> str:
    return text[text.rfind("\n", 0, index) + 1 : index]


def _removal(text: str, words: Sequence[Word], own: Sequence[Word]) -> Edit:
    """The option's lines if it has them to itself, and else its words with one of their gaps."""
    start, end = _outer(own[0])[0], _outer(own[-1])[1]
    before, line_end = _line_up_to(text, start), nodes.line_end(text, end)
    after = re.fullmatch(r"[ \t]*(?:,|([\\^`]))?[ \t]*(?:#.*)?", text[end:line_end])
    if after and re.fullmatch(r"[ \t]*(- +)?", before) and start > len(before):
        above = text[: start - len(before) - 1]
        # The last line of a command takes the mark that led on to it.
        if not after[1] and above.rstrip()[-1:] in ("\\", "^", "`"):
            return Edit(len(above.rstrip()[:-1].rstrip()), line_end, "")
        return Edit(len(above), line_end, "")
    gap = r"(?:[\s,]|[\\^`]\n)+"
    earlier = re.search(rf"(?<![\s,]){gap}\Z", text[max(start - _LONGEST_GAP, 0) : start])
    is_first = own[0] is words[0] and (own[0].form != "shell" or before.rstrip().endswith(":"))
    if earlier and not is_first:
        return Edit(start - len(earlier[0]), end, "")
    later = re.compile(gap).match(text, end)
    return Edit(start, later.end() if later else end, "")


def _outer(word: Word) -> Span:
    return (word.within or word).span or (0, 0)
