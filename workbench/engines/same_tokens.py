"""Whether two checkpoints read token ids alike, without which no replay means anything."""

from workbench.core.errors import InputError
from workbench.engines.tokenizer import Tokenizer

_PROBE_TEXT = (
    "Tokenizers must agree: 12,345.678 토큰, naïve(), 分词, токен 🙂\n\n"
    'def add(a, b):\n\treturn {"sum": a + b}  # It\'s   spaced'
)


def check_same_tokens(baseline: Tokenizer, other: Tokenizer, first: str, second: str) -> None:
    """`first` and `second` name their variants. The second may have tokens added at the end."""
    if cause := _difference(baseline, other):
        raise InputError(
            f"The tokenizers of {first} and {second} differ: {cause}. Variants are compared token "
            "by token, so they must be checkpoints of one model."
        )


def _difference(baseline: Tokenizer, other: Tokenizer) -> str | None:
    ours, theirs = _vocabulary(baseline), _vocabulary(other)
    if ours and theirs:
        changed = [(at, token) for token, at in ours.items() if theirs.get(token) != at]
        if changed:
            at, token = min(changed)
            return f"token {at} is {token!r} only in the first"
    one, two = (each.encode(_PROBE_TEXT, special_tokens=False) for each in (baseline, other))
    return None if one == two else "they turn the same text into different tokens"


def _vocabulary(tokenizer: Tokenizer) -> dict[str, int]:
    """Empty for a server, which does not list its own."""
    inner = getattr(tokenizer, "inner", None)
    return dict(inner.get_vocab()) if inner is not None else {}
