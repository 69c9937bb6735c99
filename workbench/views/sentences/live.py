"""What differed in one turn of a conversation."""

from workbench.core.variants import Variant
from workbench.core.words import Sentence, in_words, wrote


def _split(
    variant: Variant, baseline: Variant, number: int, ours: str | None, theirs: str | None
) -> str:
    return (
        f"At token {number:,}, {in_words(variant)} {wrote(ours)} where {in_words(baseline)} "
        f"{wrote(theirs, ours)}."
    )


SENTENCES: dict[str, Sentence] = {
    "live.split": _split,
}
