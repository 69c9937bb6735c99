"""Listing, labelling, running again and deleting experiments."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from workbench import store
from workbench.core.errors import InputError
from workbench.core.rows import ListedExperiment, RunRow, rows_of
from workbench.store.demo import DEMO_ID
from workbench.store.listing import MAX_NAME_CHARACTERS as MAX_NAME_CHARACTERS
from workbench.store.listing import MAX_NOTE_CHARACTERS as MAX_NOTE_CHARACTERS
from workbench.store.listing import listed_rows as listed_rows
from workbench.store.listing import listing, relabel
from workbench.store.listing import matching as matching
from workbench.store.listing import title as title


def list_experiments(
    include_demo: bool = False, *, search: str = "", tags: Sequence[str] = (), **equals: object
) -> pd.DataFrame:
    """The experiments, newest first, and then the shipped demo if asked for.

    `search` keeps those with every word in their id, name, model, device, workload, variants, tags
    or note. Other keywords match a column, as in `verdict="degraded"`; a list means any of.
    """
    listed = listing()
    if include_demo:
        demo = listing(DEMO_ID)
        listed = pd.concat([listed, demo], ignore_index=True) if len(listed) else demo
    return matching(listed, search, tags, **equals)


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
    listed = listing(reference)
    found = listed if reference == "latest" else listed[listed["experiment_id"] == reference]
    if found.empty:
        raise InputError(
            f"There is no experiment {reference!r}. `kv-workbench results` lists those there are."
        )
    return listed_rows(found.head(1))[0]


def latest_comparison() -> str:
    """The id of the newest experiment that has outputs."""
    compared = list_experiments(kind=["quality", "diagnosis"])
    if compared.empty:
        raise InputError("There is no comparison yet. `run` makes one, and `demo` is shipped.")
    return str(compared["experiment_id"].iloc[0])


def label_experiment(
    experiment_id: str,
    name: str | None = None,
    tags: Sequence[str] | None = None,
    note: str | None = None,
) -> None:
    """Change an experiment's name, tags or note. What is left out stays; empty text clears."""
    relabel(_own(experiment_id), name, tags, note)


def delete_experiment(experiment_id: str) -> None:
    """Remove an experiment for good, with its job's request and log."""
    from workbench import jobs

    experiment_id = _own(experiment_id)["experiment_id"]
    if any(job.job_id == experiment_id and job.active for job in jobs.list_jobs()):
        raise InputError(f"Experiment {experiment_id} is still running. Cancel it first.")
    store.delete(experiment_id)
    jobs.forget(experiment_id)


def _own(experiment_id: str) -> ListedExperiment:
    if experiment_id == DEMO_ID:
        raise InputError("The demo ships with the workbench, and cannot be changed or deleted.")
    return find_experiment(experiment_id)
