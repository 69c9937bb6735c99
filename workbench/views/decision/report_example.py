"""One real output that a variant changed, for a report's first screen."""

from dataclasses import dataclass

import pandas as pd

from workbench.core.rows import RunRow, records
from workbench.core.scores import common_prefix_length
from workbench.quality.analysis.results import Results

_PROMPT_CHARACTERS = 200
_SHARED_CHARACTERS = 70
_OWN_CHARACTERS = 170
_LONGEST_WORD = 20


@dataclass(frozen=True)
class Example:
    caption: str
    prompt: str
    shared: str  # how both outputs begin
    # Each variant's name, and how its output goes on. The baseline's is first.
    endings: tuple[tuple[str, str], ...]


def changed_output(results: Results, run: RunRow, names: tuple[str, str]) -> Example | None:
    """A lost answer or a collapse if there is one, else the most divergent prompt that changed."""
    columns = ["prompt_index", "text", "correct", "collapse"]
    before = results.outputs_of(results.run_rows[0])[columns]
    after = results.outputs_of(run)[[*columns, "first_divergence"]]
    prompts = results.prompts_by_divergence(run)[["prompt_index", "text"]]
    both = prompts.rename(columns={"text": "prompt"}).merge(
        after.merge(before, on="prompt_index", suffixes=("", "_before")), on="prompt_index"
    )
    changed = both[both["first_divergence"].notna() & (both["text"] != both["text_before"])]
    was, now = (changed[name].astype("boolean") for name in ("correct_before", "correct"))
    kinds: dict[str, pd.DataFrame] = {
        "This one went from right to wrong.": changed[(was & ~now).fillna(False)],
        "This one broke down.": changed[
            changed["collapse"].notna() & changed["collapse_before"].isna()
        ],
        "Of those, this one's probabilities moved most.": changed,
    }
    for why, rows in kinds.items():
        for row in records(rows.head(1)):
            shared, endings = _split(row["text_before"], row["text"])
            prompt = row["prompt"]
            return Example(
                f"The wording changed in {len(changed):,} of {len(both):,} outputs. {why}",
                prompt if len(prompt) <= _PROMPT_CHARACTERS else f"…{prompt[-_PROMPT_CHARACTERS:]}",
                shared,
                tuple(zip(names, endings, strict=True)),
            )
    return None


def _split(before: str, after: str) -> tuple[str, list[str]]:
    """At the start of the first word that differs."""
    split = common_prefix_length(before, after)
    word = max(before.rfind(space, 0, split) for space in " \n") + 1
    split = word if split - word <= _LONGEST_WORD else split
    start = max(split - _SHARED_CHARACTERS, 0)
    stop = split + _OWN_CHARACTERS
    endings = [text[split:stop] + "…" * (len(text) > stop) for text in (before, after)]
    return "…" * (start > 0) + before[start:split], endings
