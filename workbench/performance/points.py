"""The timings of one load, from the figures that a client takes to the summary of repeats.

A figure that is unknown is None or left out. A row that was read from the store has every column.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypedDict, cast

from workbench.core.origin import Origin
from workbench.core.variants import Variant, parse_variant

Sweep = Literal["concurrency", "context", "prefix_miss", "prefix_hit", "traffic", "imported"]
# The lowest and the highest repeat. None with fewer than two.
Range = tuple[float, float] | None


class LoadColumns(TypedDict, total=False):
    """A load as it arrived. The lengths are means, as the server counted them."""

    input_tokens: float | None
    output_tokens: float | None
    concurrency: int | None
    request_rate_per_s: float | None
    # See `traffic_shape`. None where the mean lengths say it all.
    traffic_json: str | None


class Predicted(TypedDict, total=False):
    """For the very requests of a traffic sweep, and not corrected by any timing."""

    predicted_hit_share: float | None
    predicted_output_tokens_per_s: float | None
    predicted_ttft_p50_ms: float | None
    predicted_tpot_p50_ms: float | None


class MainFigures(LoadColumns, total=False):
    """What a single point and a summary of repeats both have."""

    output_tokens_per_s: float | None
    ttft_p50_ms: float | None
    tpot_p50_ms: float | None
    itl_p50_ms: float | None
    prefix_hit_share: float | None


class LoadFigures(MainFigures, total=False):
    """What a load generator, a benchmark file or the server's metrics say about one load."""

    load_generator: str
    completed_requests: int
    failed_requests: int | None
    first_error: str | None
    duration_s: float | None
    ttft_mean_ms: float | None
    ttft_p95_ms: float | None
    ttft_p99_ms: float | None
    tpot_mean_ms: float | None
    tpot_p95_ms: float | None
    tpot_p99_ms: float | None
    itl_mean_ms: float | None
    itl_p95_ms: float | None
    itl_p99_ms: float | None
    peak_gpu_memory_gib: float | None
    peak_cache_use: float | None
    peak_waiting_requests: int | None
    preemptions: int | None
    client_cpu_share: float | None


class SpeedPointRow(LoadFigures, Predicted, total=False):
    """A row of `speed_points`."""

    experiment_id: str
    run_id: str
    sweep: Sweep
    start_index: int
    repeat_index: int
    result_sha256: str | None
    gpu_count: int | None


class TimedPoint(SpeedPointRow):
    """A stored point, with its run's and its experiment's columns."""

    model: str
    device: str | None
    experiment_name: str | None
    created_at: datetime
    # The label that is shown and grouped by, such as `bf16/fp8 (run 3)`. It is never parsed.
    variant: str
    # The variant alone, which `timed_variant` reads.
    variant_name: str
    # An earlier run of the experiment has the same variant, so this is a control or differs.
    is_rerun: bool
    position: int
    origin: Origin
    enforce_eager: bool | None
    speculation: str | None
    kv_pool_tokens: int | None
    engine_version: str | None
    command: str | None
    warnings: list[str]
    served_model: str | None


class LoadSummary(MainFigures, Predicted):
    """The medians of one variant's repeats of one load."""

    variant: str  # the label of its points
    origin: Origin
    sweep: Sweep
    repeats: int
    output_tokens_per_s_range: Range
    ttft_p50_ms_range: Range
    tpot_p50_ms_range: Range
    itl_p50_ms_range: Range


def row_of(figures: LoadFigures, place: SpeedPointRow) -> SpeedPointRow:
    return cast(SpeedPointRow, figures) | place


def timed_variant(point: TimedPoint) -> Variant:
    return parse_variant(point["variant_name"])


def figure_of(point: Mapping[str, object], name: str) -> float | None:
    """A figure whose name is chosen at run time."""
    return cast(float | None, point.get(name))


def range_of(row: LoadSummary, name: str) -> Range:
    return cast(Range, row.get(f"{name}_range"))
