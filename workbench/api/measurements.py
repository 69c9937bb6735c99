"""Measuring speed on vLLM, and reading measured and imported results back."""

import html
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench import catalog, store
from workbench.analysis import speed_findings
from workbench.analysis.latency import Point
from workbench.api.benchmarks import gpu_label
from workbench.api.published import same_shapes
from workbench.errors import InputError
from workbench.planning.setup import Setup
from workbench.planning.speed_advice import WIDE_HEAD_ADVICE, has_wide_heads
from workbench.planning.speed_comparison import SpeedComparison, Timed
from workbench.variants import parse_variant

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from workbench.experiments.speed_spec import SpeedSpec

_PARALLEL_SIZE = re.compile(r" (?:--(?:tensor|pipeline)[-_]parallel[-_]size|-[tp]p)[ =](\d+)")
_POINTS = """
SELECT e.model, e.device, e.name AS experiment_name, e.created_at, r.variant, r.position, r.origin,
    r.enforce_eager, r.speculation, r.kv_pool_tokens, r.command, r.warnings, p.*
FROM speed_points p
JOIN runs r USING (experiment_id, run_id)
JOIN experiments e USING (experiment_id)
"""


@dataclass(frozen=True, repr=False)
class SpeedResult:
    """The points of one experiment, or of several that are read together."""

    rows: list[Point]  # the baseline's come first

    @property
    def experiment_id(self) -> str:
        return str(self.rows[0]["experiment_id"])

    @property
    def origin(self) -> str:
        return " and ".join(dict.fromkeys(row["origin"] for row in self.rows))

    @property
    def points(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @cached_property
    def summary(self) -> list[Point]:
        """One row for each variant and load, with the range of its repeats."""
        return speed_findings.merge_repeats(self.rows)

    @property
    def table(self) -> pd.DataFrame:
        """The summary for reading: each figure with half the range of its repeats."""

        def shown(row: Point, name: str) -> str:
            spread = row[f"{name}_range"]
            text = "unknown" if row[name] is None else f"{row[name]:,.1f}"
            return f"{text} ± {(spread[1] - spread[0]) / 2:,.1f}" if spread else text

        load = ("variant", "sweep", "input_tokens", "output_tokens", "concurrency")
        return pd.DataFrame(
            {name: row[name] for name in load}
            | {name: shown(row, name) for name in speed_findings.FIGURES}
            for row in self.summary
        )

    @cached_property
    def findings(self) -> list[str]:
        return speed_findings.findings(self.rows)

    @cached_property
    def cautions(self) -> list[str]:
        cautions = speed_findings.cautions(self.rows)
        cautions += [text for row in self.rows for text in row["warnings"]]
        if any(_meets_wide_heads(*key) for key in self._distinct("model", "device", "variant")):
            cautions.append(WIDE_HEAD_ADVICE)
        first, sources = self.rows[0], self._distinct("model", "device")
        if any(
            not same_shapes(model, first["model"]) or device != first["device"]
            for model, device in sources
        ):
            cautions.append("These results are of different models or devices, so do not compare.")
        return list(dict.fromkeys(cautions))

    def figures(self) -> "list[go.Figure]":
        from workbench.views import speed as views

        return views.measured_figures(self.rows)

    def to_dict(self) -> dict[str, Any]:
        lines = speed_findings.fit_lines(self.rows)
        return {
            "experiment_id": self.experiment_id,
            "findings": self.findings,
            "cautions": self.cautions,
            "lines": {
                name: {
                    "intercept_ms": line.intercept_ms,
                    "slope_ms_per_token": line.slope_ms_per_token,
                }
                for name, line in lines.items()
            },
            "break_even": {k: vars(v) for k, v in speed_findings.break_evens(self.rows).items()},
            "summary": self.summary,
            "points": self.rows,
        }

    def _distinct(self, *columns: str) -> set[tuple[Any, ...]]:
        return {tuple(row[column] for column in columns) for row in self.rows}

    def __repr__(self) -> str:
        notes = (f"Note: {caution}" for caution in self.cautions)
        origin = f"Experiment {self.experiment_id}, {self.origin}. Medians of the repeats:"
        return "\n".join([*self.findings, *notes, "", origin, self.table.to_string(index=False)])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html.escape(text)}</li>" for text in self.findings + self.cautions)
        return f"<ul>{items}</ul>{self.table.to_html(index=False)}"


def measure_speed(
    model: str, progress_bar: bool = True, keep_warm: bool = False, **options: Any
) -> SpeedResult:
    """Time each variant on vLLM, launched or attached with `urls`, and wait for the result.

    The options are the sweeps of `SpeedSpec`, `variants`, `urls`, `extra_args` and vLLM's flags.
    """
    from workbench.api.launch import run_job

    return measurements(run_job(speed_spec(model=model, **options), progress_bar, keep_warm))


def speed_spec(**options: Any) -> "SpeedSpec":
    from workbench.api.launch import engine_fields
    from workbench.engines.spec import EngineSpec
    from workbench.experiments.speed_spec import SpeedSpec

    names = SpeedSpec.model_fields.keys() - EngineSpec.model_fields.keys()
    sweeps = {name: options.pop(name) for name in names if name in options}
    options.setdefault("engine", "vllm")
    return SpeedSpec.checked(**engine_fields(**options), **sweeps)


def measurements(experiment_id: str | Sequence[str]) -> SpeedResult:
    """A stored speed experiment. Several, such as an imported file for each variant, are pooled."""
    ids = [experiment_id] if isinstance(experiment_id, str) else list(experiment_id)
    rows = _read(f"{_POINTS} WHERE list_contains(?, experiment_id)", [ids])
    if missing := [each for each in ids if all(row["experiment_id"] != each for row in rows)]:
        raise InputError(f"There are no speed results for experiment {missing[0]!r}.")
    return pooled(rows)


def stored_points() -> list[Point]:
    """Every measured and imported point, the newest experiment first."""
    return _read(_POINTS, [])


def points_for(points: list[Point], setup: Setup, same_mode: bool = False) -> list[Point]:
    """The points of one model on one kind of card.

    `same_mode` also drops those known to differ in eager mode, speculation or the number of GPUs.
    """
    keys = {(point["model"], point["device"]) for point in points if point["device"]}
    model, gpu = setup.model.name, setup.gpu.name
    same = {key for key in keys if same_shapes(key[0], model) and gpu_label(key[1]) == gpu}
    return [
        point
        for point in points
        if (point["model"], point["device"]) in same and (not same_mode or _same_mode(point, setup))
    ]


def timed_at(comparison: SpeedComparison, points: list[Point]) -> dict[str, Timed]:
    """Results under this load, on this card, in this execution mode."""
    setup, load = comparison.setup, comparison.load
    wanted = {
        "input_tokens": load.input_len,
        "output_tokens": load.output_len,
        "concurrency": load.concurrency,
    }
    usable = [
        point
        for point in points_for(points, setup, same_mode=True)
        if not point["failed_requests"] and point["sweep"] != "prefix_hit"
    ]
    found: dict[str, Timed] = {}
    for row in speed_findings.merge_repeats(usable):
        figures = [row["ttft_p50_ms"], row["tpot_p50_ms"], row["output_tokens_per_s"]]
        if all(figures) and speed_findings.same_load(row, wanted, tolerance=0.1):
            found.setdefault(row["variant"], Timed(row["origin"], *figures))
    return found


def _same_mode(point: Point, setup: Setup) -> bool:
    flags = setup.flags
    gpus = (flags.tensor_parallel_size or 1) * (flags.pipeline_parallel_size or 1)
    # Where it is not recorded, a server is taken to have had vLLM's defaults.
    return (
        bool(point["enforce_eager"]) == bool(flags.enforce_eager)
        and (point["speculation"] not in (None, "off")) == bool(flags.speculation)
        and math.prod(map(int, _PARALLEL_SIZE.findall(point["command"] or ""))) == gpus
    )


def pooled(points: list[Point]) -> SpeedResult:
    """Across experiments no run is the baseline, so the least quantized variant serves as one."""
    if len({point["experiment_id"] for point in points}) > 1 or points[0]["origin"] == "imported":
        points = sorted(points, key=lambda point: (point["variant"].count("8"), point["variant"]))
    return SpeedResult(points)


def _read(statement: str, parameters: list[Any]) -> list[Point]:
    order = "e.created_at DESC, experiment_id, position, start_index, repeat_index, concurrency"
    frame = store.query(f"{statement} ORDER BY {order}, input_tokens", parameters)
    rows: list[Any] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    first_runs: dict[tuple[str, str], str] = {}
    for row in rows:
        row["warnings"] = [] if row["warnings"] is None else list(row["warnings"])
        first = first_runs.setdefault((row["experiment_id"], row["variant"]), row["run_id"])
        # A repeated variant is a control, or has other settings. Either way it is not a repeat.
        if row["run_id"] != first:
            row["variant"] += f" (run {row['position'] + 1})"
    return rows


def _meets_wide_heads(model: str, device: str | None, variant: str) -> bool:
    name = catalog.catalogue_name(model.removesuffix("-FP8")) or catalog.catalogue_name(model)
    if not (name and device and parse_variant(variant.split()[0]).kv_quantized):
        return False
    gpu = gpu_label(device)
    hopper = gpu in catalog.gpu_names() and catalog.find_gpu(gpu).compute_capability == 9.0
    return hopper and has_wide_heads(catalog.load_model(name))
