"""What differed in one turn of a conversation."""

from workbench.core.variants import Variant
from workbench.views.sentences.words import Sentence, in_words


def _split(
    variant: Variant, baseline: Variant, number: int, ours: str | None, theirs: str | None
) -> str:
    return (
        f"At token {number:,}, {in_words(variant)} {_wrote(ours)} where {in_words(baseline)} "
        f"{_wrote(theirs)}."
    )


def _wrote(piece: str | None) -> str:
    if piece is None:
        return "ended its reply"
    if piece.strip():
        return f"wrote “{piece.strip()}”"
    return (
        "began a new line" if "\n" in piece else "wrote a space" if piece else "began a character"
    )


SENTENCES: dict[str, Sentence] = {
    "live.split": _split,
    "live.same": "{variant:words} wrote the same {count:count token} as {baseline:words}.",
    "live.agreement": "Given {baseline:words}'s text, it favours the same next token at {same:,} "
    "of {total:count position}.",
    "live.broken": "For {count:count token}, {variant:words} or the baseline gave probabilities "
    "that are not numbers.",
    "live.no_replay": "The text is not shaded: with latent attention, vLLM's replay does not read "
    "the cache, and would hide its error.",
}
