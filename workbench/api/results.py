"""Listing, labelling, running again and deleting experiments."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import pandas as pd

from workbench import store
from workbench.core.errors import InputError
from workbench.core.rows import ListedExperiment, RunRow, rows_of
from workbench.store.demo import DEMO_ID

MAX_NAME_CHARACTERS = 200
MAX_NOTE_CHARACTERS = 10_000
MAX_TAGS = 50

# An experiment's verdict is that of its worst variant. A pass of the replay alone is none.
_LISTING = """
SELECT experiment_id, e.created_at, e.kind, coalesce(l.name, e.name) AS name, e.model, e.engine,
    e.origin, e.device, e.workload, e.variants, r.verdict, coalesce(r.runs, 0) AS finished_runs,
    coalesce(l.tags, []) AS tags, l.note, experiment_id = 'demo' AS is_demo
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


def list_experiments(
    include_demo: bool = False, *, search: str = "", tags: Sequence[str] = (), **equals: object
) -> pd.DataFrame:
    """The experiments, newest first, and then the shipped demo if asked for.

    `search` keeps those with every word in their id, name, model, device, workload, variants, tags
    or note. Other keywords match a column, as in `verdict="degraded"`; a list means any of.
    """
    listed = store.query(_LISTING)
    if include_demo:
        demo = _listing_beside(DEMO_ID)
        listed = pd.concat([listed, demo], ignore_index=True) if len(listed) else demo
    return matching(listed, search, tags, **equals)


def matching(
    listed: pd.DataFrame, search: str = "", tags: Sequence[str] = (), **equals: object
) -> pd.DataFrame:
    for column, value in equals.items():
        if column not in listed:
            raise InputError(f"No column {column!r}. There are {', '.join(listed.columns)}.")
        listed = listed[listed[column].isin(value if isinstance(value, list | tuple) else [value])]
    if wanted := set(_tags(tags)):
        listed = listed.loc[[wanted <= set(each) for each in listed["tags"]]]
    if words := search.casefold().split():
        listed = listed.loc[
            [all(w in _searched(row) for w in words) for row in listed_rows(listed)]
        ]
    return listed.reset_index(drop=True)


def listed_rows(listed: pd.DataFrame) -> list[ListedExperiment]:
    return rows_of(ListedExperiment, listed)


def listed_runs(listed: pd.DataFrame) -> list[tuple[ListedExperiment, RunRow]]:
    """Every run of these experiments in order, with its id, variant and release."""
    columns = ["experiment_id", "run_id", "position", "variant", "engine_version"]
    both = [store.read("runs", columns), store.read("runs", columns, experiment_id=DEMO_ID)]
    runs = defaultdict(list)
    for run in rows_of(RunRow, pd.concat(both).sort_values("position")):
        runs[run["experiment_id"]].append(run)
    return [(row, run) for row in listed_rows(listed) for run in runs[row["experiment_id"]]]


def find_experiment(reference: str) -> ListedExperiment:
    """An experiment's row of the listing, by its id or as `latest`."""
    listed = _listing_beside(reference)
    found = listed if reference == "latest" else listed[listed["experiment_id"] == reference]
    if found.empty:
        raise InputError(
            f"There is no experiment {reference!r}. `kv-workbench results` lists those there are."
        )
    return listed_rows(found.head(1))[0]


def label_experiment(
    experiment_id: str,
    name: str | None = None,
    tags: Sequence[str] | None = None,
    note: str | None = None,
) -> None:
    """Change an experiment's name, tags or note. What is left out stays; empty text clears."""
    old = _own(experiment_id)
    name = (old["name"] if name is None else name.strip()) or None
    tags = _tags(old["tags"] if tags is None else tags)
    note = (old["note"] if note is None else note.strip()) or None
    if any(len(text or "") > MAX_NAME_CHARACTERS for text in (name, *tags) if text != old["name"]):
        raise InputError(f"A name or a tag can have at most {MAX_NAME_CHARACTERS} characters.")
    if len(tags) > MAX_TAGS:
        raise InputError(f"An experiment can have at most {MAX_TAGS} tags.")
    if len(note or "") > MAX_NOTE_CHARACTERS:
        raise InputError(f"A note can have at most {MAX_NOTE_CHARACTERS:,} characters.")
    row = {"experiment_id": old["experiment_id"], "name": name, "tags": tags, "note": note}
    store.save(f"labels-{uuid.uuid4()}", {"labels": [row | {"edited_at": datetime.now(UTC)}]})


def delete_experiment(experiment_id: str) -> None:
    """Remove an experiment for good, with its job's request and log."""
    from workbench import jobs

    experiment_id = _own(experiment_id)["experiment_id"]
    if any(job.job_id == experiment_id and job.active for job in jobs.list_jobs()):
        raise InputError(f"Experiment {experiment_id} is still running. Cancel it first.")
    store.delete(experiment_id)
    jobs.forget(experiment_id)


def title(row: ListedExperiment) -> str:
    """What to call a row of the listing."""
    model = row["model"].rstrip("/").rpartition("/")[2]
    return str(row["name"] or f"{model} on {row['workload'] or 'an unknown workload'}")


def _listing_beside(experiment_id: str) -> pd.DataFrame:
    return store.query(_LISTING, beside=experiment_id)


def _own(experiment_id: str) -> ListedExperiment:
    if experiment_id == DEMO_ID:
        raise InputError("The demo ships with the workbench, and cannot be changed or deleted.")
    return find_experiment(experiment_id)


def _tags(tags: Sequence[str]) -> list[str]:
    given = [tags] if isinstance(tags, str) else tags
    return list(dict.fromkeys(filter(None, map(str.strip, given))))


def _searched(row: ListedExperiment) -> str:
    texts = [row["experiment_id"], row["name"], row["model"], row["device"], row["workload"]]
    return " ".join(
        filter(None, [*texts, row["note"], *(row["variants"] or ()), *row["tags"]])
    ).casefold()
