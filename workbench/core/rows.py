"""Rows of the store's tables as types, and a frame as plain rows.

A test holds each type to its table. They are dictionaries, which is what the API returns.
"""

from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, TypeVar, cast

from workbench.core.origin import Origin

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    import pyarrow as pa

Row = TypeVar("Row")
VerdictName = Literal["within_margin", "degraded", "inconclusive"]


class ExperimentRow(TypedDict):
    experiment_id: str
    created_at: datetime
    kind: str
    name: str | None
    model: str
    engine: str | None
    origin: Origin
    device: str | None
    workload: str | None
    variants: list[str]
    tags: list[str] | None
    spec_json: str | None
    workbench_version: str | None


class ListedExperiment(TypedDict):
    """A row of `list_experiments`."""

    experiment_id: str
    created_at: datetime
    kind: str
    name: str | None
    model: str
    engine: str | None
    origin: Origin
    device: str | None
    workload: str | None
    variants: list[str]
    # That of its worst variant.
    verdict: VerdictName | None
    finished_runs: int
    tags: list[str]
    note: str | None
    is_demo: bool


class RunRow(TypedDict, total=False):
    """One that was read has every column. One that is saved may leave out the unknown ones."""

    run_id: str
    experiment_id: str
    position: int
    created_at: datetime
    variant: str
    origin: Origin
    weights_dtype: str | None
    kv_dtype: str | None
    resolved_kv_dtype: str | None
    settings_verified: bool | None
    scale_source: str | None
    backend: str | None
    engine_version: str | None
    served_model: str | None
    max_model_len_tokens: int | None
    kv_pool_tokens: int | None
    cache_bytes_per_token: int | None
    prefix_caching: bool | None
    speculation: str | None
    enforce_eager: bool | None
    kl_method: str | None
    scored_by: str | None
    mean_kl_nats: float | None
    top1_agreement: float | None
    verdict: VerdictName | None
    verdict_reason: str | None
    replay_only: bool | None
    warnings: list[str]
    command: str | None
    log: str | None


class VerdictRow(TypedDict):
    """A run's verdict against the baseline of its experiment."""

    experiment_id: str
    model: str
    served_model: str | None
    baseline: str
    variant: str
    verdict: VerdictName
    origin: Origin
    engine_version: str | None
    backend: str | None
    device: str | None
    replay_only: bool | None
    context_tokens: int | None  # the longest that was tested
    reply_tokens: NotRequired[int | None]  # likewise
    enforce_eager: NotRequired[bool | None]


def records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """Rows of plain values, with None for what is unknown."""
    names = [str(name) for name in frame.columns]
    rows = frame.to_numpy(object, na_value=None)  # type: ignore[arg-type]
    return [
        {
            name: value.tolist() if hasattr(value, "tolist") else value
            for name, value in zip(names, row, strict=True)
        }
        for row in rows
    ]


def rows_of(kind: type[Row], frame: "pd.DataFrame") -> list[Row]:
    """`records` of a frame that has the columns of `kind`."""
    return cast(list[Row], records(frame))


def as_frame(rows: "pa.Table") -> "pd.DataFrame":
    """With the column types that reading the same rows from the store gives."""
    import duckdb

    with duckdb.connect() as connection:
        hide_progress_bar(connection)
        return cast("pd.DataFrame", connection.from_arrow(rows).df())


def hide_progress_bar(connection: "duckdb.DuckDBPyConnection") -> None:
    """It would be drawn among the caller's own output."""
    import duckdb

    # In Jupyter without ipywidgets it has none, and refuses the setting.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
