"""What differed in one turn of a conversation."""

from workbench.core.variants import Variant
from workbench.views.sentences.words import Sentence, in_words, wrote


def _split(
    variant: Variant, baseline: Variant, number: int, ours: str | None, theirs: str | None
) -> str:
    return (
        f"At token {number:,}, {in_words(variant)} {wrote(ours)} where {in_words(baseline)} "
        f"{wrote(theirs, ours)}."
    )


SENTENCES: dict[str, Sentence] = {
    "live.split": _split,
    "live.same": "{variant:words} wrote the same {count:count token} as {baseline:words}.",
    "live.agreement": "Given {baseline:words}'s text, it favours the same next token at {same:,} "
    "of {total:count position}.",
    "live.broken": "For {count:count token}, {variant:words} or the baseline gave probabilities "
    "that are not numbers.",
    "live.no_replay": "The text is not shaded: with latent attention or this kind of cache, vLLM's "
    "replay does not read the cache, and would hide its error.",
}
