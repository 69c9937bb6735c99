"""The start-ups in the store: list, correct and delete them."""

from dataclasses import replace

import pandas as pd

from workbench import catalog, store
from workbench.api.startups import logged_card, reviewed
from workbench.api.stored_startups import stored_rows
from workbench.core import releases
from workbench.core.errors import InputError
from workbench.memory.logs import stored
from workbench.memory.logs.stored import StartupRow
from workbench.views.memory.startup import ListedStartup, listed_startup

__all__ = ["correct_startup", "delete_startup", "list_startups", "listed_startups"]


def list_startups() -> pd.DataFrame:
    """The start-up logs that were imported, newest first.

    Its columns are those of the `startups` table, and `doubt`, which says why an overhead is
    implausible and so moves no plan.
    """
    return pd.DataFrame(listed_startups(), columns=list(ListedStartup.__annotations__))


def listed_startups() -> list[ListedStartup]:
    return [listed_startup(row) for row in reversed(stored_rows())]


def correct_startup(
    startup_id: str,
    *,
    gpu: str | None = None,
    gpu_memory_gib: float | None = None,
    model: str | None = None,
    vllm_version: str | None = None,
) -> ListedStartup:
    """Change what a stored start-up is taken to have run on, and work out its overhead again.

    The logged figures stay. The id follows from the contents, so the result has a new one.
    """
    row = _find(startup_id)
    if not (gpu or model or vllm_version) and gpu_memory_gib is None:
        raise InputError("Nothing to correct. Give a GPU, its memory, a model or a release.")
    if not gpu and gpu_memory_gib is None:
        gpu_memory_gib = row["gpu_memory_gib"]
    startup, loaded = stored.startup_of(row), catalog.load_model(model) if model else None
    if loaded:
        startup = replace(startup, model=loaded.name)
    if vllm_version:
        startup = replace(startup, vllm_version=str(releases.parse_version(vllm_version)))
    review = reviewed(startup, logged_card(startup, gpu or row["gpu"], gpu_memory_gib), loaded)
    corrected = stored.corrected_row(row, review)
    store.replace_startup(row["startup_id"], corrected["startup_id"], [corrected])
    return listed_startup(corrected)


def delete_startup(startup_id: str) -> None:
    """Remove a stored start-up, so that it bears on no later plan."""
    store.delete_startup(_find(startup_id)["startup_id"])


def _find(startup_id: str) -> StartupRow:
    for row in stored_rows():
        if row["startup_id"] in (startup_id, f"startup-{startup_id}"):
            return row
    raise InputError(f"No stored start-up has the id {startup_id[:80]!r}.")
