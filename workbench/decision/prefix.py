"""How much of a list of prompts a prefix cache would serve, and which text stops it."""

import json
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from workbench.core.prompt import Prompt
from workbench.core.scores import common_prefix_length

_WORD = re.compile(r"\S{1,40}\s*|\s+")
# Matching is quadratic at worst, so it looks at a sample of the prompts and a stretch of each.
_PROMPTS_COMPARED = 20
_WORDS_COMPARED = 1000
_SHORTEST_STRANDED_CHARS = 80
_QUOTED_CHARS = 120


@dataclass(frozen=True)
class PrefixBreak:
    """Text that differs between two prompts, ahead of text that they share."""

    prompt_index: int
    other_index: int
    before: str
    text: str
    other_text: str
    stranded_chars: int  # at least this much shared text comes after it, and cannot hit

    @property
    def lines(self) -> str:
        """The two prompts, a line for each, with the text that differs in brackets."""
        both = (f"{self.before}⟦{text}⟧" for text in (self.text, self.other_text))
        return "\n".join(line.replace("\n", "↵") for line in both)


@dataclass(frozen=True, repr=False)
class PrefixCheck:
    """Each prompt's tokens, how many of them would hit, and the text that stops the rest."""

    prompt_tokens: list[int]
    hit_tokens: list[int]
    breaks: list[PrefixBreak]  # the costliest first
    block_size: int
    tokenizer_of: str | None  # a model; None where the tokens are estimated

    @property
    def hit_share(self) -> float:
        return sum(self.hit_tokens) / max(sum(self.prompt_tokens), 1)

    @property
    def sentence(self) -> str:
        stranded = " Text that changes stands ahead of text that does not: move it to the end."
        return (
            f"{self.hit_share:.0%} of the tokens in these {len(self.prompt_tokens):,} prompts "
            f"would hit the prefix cache, in blocks of {self.block_size}."
        ) + stranded * bool(self.breaks)

    @property
    def counted_by(self) -> str:
        if self.tokenizer_of:
            return f"the tokenizer of {self.tokenizer_of}"
        return "an estimate of four bytes a token"

    def __repr__(self) -> str:
        return self.sentence


def prompt_text(prompt: Prompt) -> str:
    """A prompt in the order that most chat templates write it: tools, then each turn."""
    parts = [json.dumps(prompt.tools, ensure_ascii=False)] if prompt.tools else []
    for message in prompt.messages:
        values = [value for key, value in message.items() if key != "role" and value]
        texts = [v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
        parts.append(f"{message.get('role')}: {' '.join(texts)}")
    return "\n".join(parts)


def estimated_tokens(text: str) -> list[bytes]:
    """Stands in for a tokenizer: one token for every four bytes."""
    data = text.encode(errors="replace")
    return [data[start : start + 4] for start in range(0, len(data), 4)]


def check_prefixes(
    texts: list[str],
    tokens: Sequence[Sequence[Hashable]],
    block_size: int,
    tokenizer_of: str | None = None,
) -> PrefixCheck:
    """The prompts arrive in order, one at a time, and nothing is evicted."""
    blocks: dict[tuple[int, tuple[Hashable, ...]], int] = {}
    hits = []
    for sequence in tokens:
        parent, hit, known = -1, 0, len(blocks)
        for end in range(block_size, len(sequence) + 1, block_size):
            block = (parent, tuple(sequence[end - block_size : end]))
            parent = blocks.setdefault(block, len(blocks))
            # vLLM computes the last token in any case, since it needs that token's logits.
            if parent < known and end < len(sequence):
                hit = end
        hits.append(hit)
    return PrefixCheck(list(map(len, tokens)), hits, _breaks(texts), block_size, tokenizer_of)


def _breaks(texts: list[str]) -> list[PrefixBreak]:
    found = []
    step = max(1, len(texts) // _PROMPTS_COMPARED)
    for index in range(1, len(texts), step):
        earlier = range(index - 1, max(index - 1 - _PROMPTS_COMPARED, -1), -1)
        other = max(earlier, key=lambda each: common_prefix_length(texts[each], texts[index]))
        found.append(_break_between(texts, index, other))
    return sorted(filter(None, found), key=lambda each: -each.stranded_chars)


def _break_between(texts: list[str], index: int, other_index: int) -> PrefixBreak | None:
    words, others = _WORD.findall(texts[index]), _WORD.findall(texts[other_index])
    shared = common_prefix_length(words, others)
    rest, other_rest = (each[shared : shared + _WORDS_COMPARED] for each in (words, others))
    match = SequenceMatcher(None, rest, other_rest, autojunk=False).find_longest_match()
    stranded_chars = sum(map(len, rest[match.a : match.a + match.size]))
    if stranded_chars < _SHORTEST_STRANDED_CHARS:
        return None
    return PrefixBreak(
        index,
        other_index,
        before="".join(words[:shared])[-_QUOTED_CHARS:],
        text="".join(rest[: match.a]).rstrip()[:_QUOTED_CHARS],
        other_text="".join(other_rest[: match.b]).rstrip()[:_QUOTED_CHARS],
        stranded_chars=stranded_chars,
    )
