"""Measuring speed on vLLM, and reading measured and imported results back."""

import html
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench import catalog, store
from workbench.api.benchmarks import gpu_label
from workbench.core.errors import InputError
from workbench.core.model_id import model_that_ran
from workbench.core.releases import Version, parse_version
from workbench.core.rows import records
from workbench.core.variants import parse_variant
from workbench.memory.setup import Setup
from workbench.performance.analysis import speed_findings
from workbench.performance.analysis.latency import Point
from workbench.performance.predict.comparison import SpeedComparison, Timed
from workbench.performance.predict.speed_advice import WIDE_HEAD_ADVICE, has_wide_heads
from workbench.performance.published import export_format, same_shapes, same_speed

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from workbench.performance.measure.spec import SpeedSpec

ONE_GPU_ASSUMED = (
    "The number of GPUs behind the timed server was not declared, so one is assumed. Declare it "
    "with --tensor-parallel-size when attaching, or --gpu-count when importing."
)
_POINTS = """
SELECT e.model, e.device, e.name AS experiment_name, e.created_at, r.variant, r.position, r.origin,
    r.enforce_eager, r.speculation, r.kv_pool_tokens, r.engine_version, r.command, r.warnings,
    r.served_model, p.*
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
        cautions += assumptions(self.rows)
        if len(set(map(_conditions, self.rows))) > 1:
            cautions.append(
                "These results differ in vLLM release, checkpoint format or number of GPUs, so a "
                "difference between them need not come from the dtypes."
            )
        first, sources = self.rows[0], self._distinct("model", "device")
        if any(
            not same_shapes(model, first["model"]) or device != first["device"]
            for model, device in sources
        ):
            cautions.append("These results are of different models or devices, so do not compare.")
        return list(dict.fromkeys(cautions))

    def figures(self) -> "list[go.Figure]":
        from workbench.views.performance import charts as views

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
    from workbench.performance.measure.spec import SpeedSpec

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


def release_of(engine_version: str | None) -> Version | None:
    """None where it was not recorded, or is not a release of vLLM."""
    try:
        return parse_version(engine_version or "")
    except InputError:
        return None


def points_for(points: list[Point], setup: Setup) -> list[Point]:
    """The points that can stand beside a set-up's prediction. They are all of one release."""
    return _of_one_release(_alike(points, setup), setup.version)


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
        for point in _alike(points, setup)
        if not point["failed_requests"]
        and point["sweep"] != "prefix_hit"
        and point["completed_requests"]
        and speed_findings.same_load(point, wanted, tolerance=0.1)
    ]
    usable = _of_one_release(usable, setup.version)
    found: dict[str, Timed] = {}
    for row in speed_findings.merge_repeats(usable):
        ttft_ms, tpot_ms, rate = row["ttft_p50_ms"], row["tpot_p50_ms"], row["output_tokens_per_s"]
        if ttft_ms and tpot_ms and rate:
            pair = [p for p in usable if p["variant"] in (row["variant"], comparison.baseline)]
            timed = Timed(row["origin"], ttft_ms, tpot_ms, rate, _caveats(pair, setup.version))
            found.setdefault(row["variant"], timed)
    return found


def assumptions(points: list[Point]) -> list[str]:
    return [ONE_GPU_ASSUMED] * any(point["gpu_count"] is None for point in points)


def _caveats(points: list[Point], version: Version) -> tuple[str, ...]:
    caveats = assumptions(points)
    if (release := release_of(points[0]["engine_version"])) != version:
        timed_on = f"vLLM {release}" if release else "an unknown release"
        caveats.append(f"Speed on vLLM {version} is not measured: the timings are of {timed_on}.")
    return tuple(caveats)


def _alike(points: list[Point], setup: Setup) -> list[Point]:
    """The points of one model and checkpoint format, on one kind of card, in one mode."""
    keys = {(point["model"], point["device"]) for point in points if point["device"]}
    model, gpu = setup.model.name, setup.gpu.name
    same = {key for key in keys if same_speed(key[0], model) and gpu_label(key[1]) == gpu}
    return [p for p in points if (p["model"], p["device"]) in same and _same_mode(p, setup)]


def _of_one_release(points: list[Point], wanted: Version) -> list[Point]:
    """A release with variants to compare comes first, then the wanted one, then the last timed."""
    groups = defaultdict(list)
    for point in points:
        groups[release_of(point["engine_version"])].append(point)

    def rank(release: Version | None) -> tuple[bool, bool]:
        return len(speed_findings.variants_of(groups[release])) > 1, release == wanted

    return groups[max(groups, key=rank, default=None)]


def _same_mode(point: Point, setup: Setup) -> bool:
    flags = setup.flags
    # Where it is not recorded, a server is taken to have had vLLM's defaults.
    return (
        bool(point["enforce_eager"]) == bool(flags.enforce_eager)
        and (point["speculation"] not in (None, "off")) == bool(flags.speculation)
        and (point["gpu_count"] or 1) == flags.gpu_count
    )


def pooled(points: list[Point]) -> SpeedResult:
    """Across experiments no run is the baseline, so the least quantized variant serves as one."""
    if len({point["experiment_id"] for point in points}) > 1 or points[0]["origin"] == "imported":
        points = sorted(points, key=lambda point: (point["variant"].count("8"), point["variant"]))
    return SpeedResult(_told_apart(points))


def _told_apart(points: list[Point]) -> list[Point]:
    """One variant under different conditions is not a repeat, so its name says what differs."""
    seen = defaultdict(set)
    for point in points:
        seen[point["variant"]].add(_conditions(point))

    def named(point: Point) -> Point:
        others = zip(*seen[point["variant"]], strict=True)
        pairs = zip(_conditions(point), others, strict=True)
        differing = ", ".join(own for own, every in pairs if len(set(every)) > 1)
        return point | {"variant": f"{point['variant']} ({differing})"} if differing else point

    return [*map(named, points)]


def _conditions(point: Point) -> tuple[str, str, str]:
    release, gpus = release_of(point["engine_version"]), point["gpu_count"] or 1
    return (
        f"vLLM {release}" if release else "unknown release",
        f"{export_format(point['model']) or 'plain'} checkpoint",
        f"{gpus} GPU{'s' * (gpus > 1)}",
    )


def _read(statement: str, parameters: list[Any]) -> list[Point]:
    order = "e.created_at DESC, experiment_id, position, start_index, repeat_index, concurrency"
    rows = records(store.query(f"{statement} ORDER BY {order}, input_tokens", parameters))
    first_runs: dict[tuple[str, str], str] = {}
    for row in rows:
        row["model"] = model_that_ran(row["model"], row["served_model"])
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
