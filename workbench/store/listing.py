"""The list of experiments, with the names, tags and notes that people gave them."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

import pandas as pd

from workbench.core.errors import InputError
from workbench.core.rows import ListedExperiment, rows_of
from workbench.core.tags import checked_tags, tidy_tags
from workbench.store.reads import query
from workbench.store.writes import save

MAX_NAME_CHARACTERS = 200
MAX_NOTE_CHARACTERS = 10_000

# An experiment's verdict is that of its worst variant. A pass of the replay alone is none.
_LISTING = """
SELECT experiment_id, e.created_at, e.kind, coalesce(l.name, e.name) AS name, e.model, e.engine,
    e.origin, e.device, e.workload, e.variants, r.verdict, coalesce(r.runs, 0) AS finished_runs,
    coalesce(l.tags, e.tags, []) AS tags, l.note, experiment_id = 'demo' AS is_demo
FROM experiments e
LEFT JOIN (SELECT DISTINCT ON (experiment_id) * FROM labels ORDER BY edited_at DESC) l
    USING (experiment_id)
LEFT JOIN (
    SELECT experiment_id, count(*) AS runs,
        arg_min(verdict, list_position(['degraded', 'inconclusive', 'within_margin'], verdict))
            FILTER (position > 0) AS verdict
    FROM (
        SELECT experiment_id, position,
            if(replay_only AND verdict = 'within_margin', 'inconclusive', verdict) AS verdict
        FROM runs
    ) GROUP BY experiment_id
) r USING (experiment_id)
ORDER BY e.created_at DESC, experiment_id
"""


def listing(beside: str | None = None) -> pd.DataFrame:
    """Newest first, from wherever the experiment `beside` is kept."""
    return query(_LISTING, beside=beside)


def relabel(
    old: ListedExperiment, name: str | None, tags: Sequence[str] | None, note: str | None
) -> None:
    """What is None stays as it was."""
    name = (old["name"] if name is None else name.strip()) or None
    tags = checked_tags(old["tags"] if tags is None else tags)
    note = (old["note"] if note is None else note.strip()) or None
    if name != old["name"] and len(name or "") > MAX_NAME_CHARACTERS:
        raise InputError(f"A name can have at most {MAX_NAME_CHARACTERS} characters.")
    if len(note or "") > MAX_NOTE_CHARACTERS:
        raise InputError(f"A note can have at most {MAX_NOTE_CHARACTERS:,} characters.")
    row = {"experiment_id": old["experiment_id"], "name": name, "tags": tags, "note": note}
    save(f"labels-{uuid.uuid4()}", {"labels": [row | {"edited_at": datetime.now(UTC)}]})


def matching(
    listed: pd.DataFrame, search: str = "", tags: Sequence[str] = (), **equals: object
) -> pd.DataFrame:
    for column, value in equals.items():
        if column not in listed:
            raise InputError(f"No column {column!r}. There are {', '.join(listed.columns)}.")
        listed = listed[listed[column].isin(value if isinstance(value, list | tuple) else [value])]
    if wanted := set(tidy_tags(tags)):
        listed = listed.loc[[wanted <= set(each) for each in listed["tags"]]]
    if words := search.casefold().split():
        listed = listed.loc[
            [all(w in _searched(row) for w in words) for row in listed_rows(listed)]
        ]
    return listed.reset_index(drop=True)


def listed_rows(listed: pd.DataFrame) -> list[ListedExperiment]:
    return rows_of(ListedExperiment, listed)


def title(row: ListedExperiment) -> str:
    """What to call a row of the listing."""
    model = row["model"].rstrip("/").rpartition("/")[2]
    return str(row["name"] or f"{model} on {row['workload'] or 'an unknown workload'}")


def _searched(row: ListedExperiment) -> str:
    texts = [row["experiment_id"], row["name"], row["model"], row["device"], row["workload"]]
    return " ".join(
        filter(None, [*texts, row["note"], *(row["variants"] or ()), *row["tags"]])
    ).casefold()
