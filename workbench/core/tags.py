"""The tags of an experiment, whether given at launch or later."""

from collections.abc import Sequence

from workbench.core.errors import InputError

MAX_TAGS = 50
MAX_TAG_CHARACTERS = 200


def tidy_tags(tags: Sequence[str]) -> list[str]:
    """Each once, in order, without blanks. One text is one tag."""
    given = [tags] if isinstance(tags, str) else tags
    return list(dict.fromkeys(filter(None, map(str.strip, given))))


def checked_tags(tags: Sequence[str]) -> list[str]:
    tidy = tidy_tags(tags)
    if any(len(tag) > MAX_TAG_CHARACTERS for tag in tidy):
        raise InputError(f"A tag can have at most {MAX_TAG_CHARACTERS} characters.")
    if len(tidy) > MAX_TAGS:
        raise InputError(f"An experiment can have at most {MAX_TAGS} tags.")
    return tidy
