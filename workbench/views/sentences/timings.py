"""The sentence for a timing run whose contexts were cut."""

from workbench.core.words import Sentence

SENTENCES: dict[str, Sentence] = {
    "timed_short_sweep": (
        "The context sweep was shortened: the planner trusts this GPU to hold {tokens:,} tokens "
        "under every variant."
    ),
}
