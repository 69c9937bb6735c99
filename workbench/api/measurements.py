"""Measuring speed on vLLM, and reading measured and imported results back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from workbench.core.errors import InputError
from workbench.core.fields import given_among, takes_options
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.options import named
from workbench.core.rows import rows_of
from workbench.core.run_options import (
    TRAFFIC_OPTIONS,
    ForEngine,
    ForTimings,
    TimingOptions,
)
from workbench.performance.analysis import pooling, speed_findings
from workbench.performance.points import LoadSummary
from workbench.performance.points import TimedPoint as TimedPoint
from workbench.store.timings import timed_points
from workbench.views.document.blocks import Document
from workbench.views.document.shown import Shown
from workbench.views.performance import timings

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from workbench.api.launch import Launchable
    from workbench.performance.measure.spec import SpeedSpec


@dataclass(frozen=True, repr=False)
class SpeedResult(Shown):
    """The points of one experiment, or of several that are read together."""

    rows: list[TimedPoint]  # the baseline's come first

    @property
    def experiment_id(self) -> str:
        return self.rows[0]["experiment_id"]

    @property
    def origin(self) -> str:
        return " and ".join(dict.fromkeys(row["origin"] for row in self.rows))

    @property
    def points(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @cached_property
    def summary(self) -> list[LoadSummary]:
        """One row for each variant and load, with the range of its repeats."""
        return speed_findings.merge_repeats(self.rows)

    @property
    def table(self) -> pd.DataFrame:
        """The summary for reading: each figure with half the range of its repeats."""
        return timings.summary_table(self.summary)

    @cached_property
    def finding_notes(self) -> list[Note]:
        return speed_findings.findings(self.rows)

    @cached_property
    def caution_notes(self) -> list[Note]:
        return pooling.cautions(self.rows)

    @property
    def findings(self) -> list[str]:
        return [note.text for note in self.finding_notes]

    @property
    def cautions(self) -> list[str]:
        return [note.text for note in self.caution_notes]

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

    def document(self) -> Document:
        return timings.document(
            self.experiment_id, self.origin, self.findings, self.cautions, self.summary
        )


@takes_options(ForTimings, ForEngine)
def measure_speed(
    model: "Launchable",
    *,
    variants: Sequence[str] | str | None = None,
    concurrencies: Sequence[int] | None = None,
    contexts: Sequence[int] | None = None,
    keep_warm: bool = False,
    on_note: Callable[[str], object] | None = None,
    **options: Unpack[TimingOptions],
) -> SpeedResult:
    """Time each variant on vLLM, store the result and return it, as `kv-workbench bench` does.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, or a deployment (`--from`), whose
            flags and precision are then timed.
        variants: The baseline first. By default a 16-bit cache and an FP8 one.
        concurrencies: The concurrency sweep, by default 8, 32 and 64. `[]` leaves it out.
        contexts: Prompt lengths at concurrency 1, by default 1,024 to 32,000. `[]` leaves it out.
        keep_warm: Leave the servers loaded a while, for the next experiment.
        on_note: Such as `print`. It is given each note on the request, before the job starts.
        **options: Also `tags`, `urls`, `vllm_args` and vLLM's flags, as for `run`. And a load as
            for `speed`, such as `turns`, `request_rate` or `trace`, which is then sent at each of
            `concurrencies`, or at `concurrency`, in place of the two sweeps.
    """
    from workbench.api.launch import run_job

    sweeps = {"concurrencies": concurrencies, "contexts": contexts}
    spec = speed_spec(model=model, variants=variants, on_note=on_note, **sweeps, **options)
    return measurements(run_job(spec, keep_warm))


def speed_spec(**options: Any) -> "SpeedSpec":
    """The request for the keywords of `measure_speed`. None takes the default.

    `load` is a `Load` to send as it is, in place of the keywords that describe one.
    """
    from workbench.api.launch import engine_fields
    from workbench.engines.spec import EngineSpec
    from workbench.performance.measure.spec import SpeedSpec

    options = _with_traffic(options)
    names = SpeedSpec.model_fields.keys() - EngineSpec.model_fields.keys()
    sweeps = {name: value for name in names if (value := options.pop(name, None)) is not None}
    options.setdefault("engine", "vllm")
    return SpeedSpec.checked(**engine_fields(**options), **sweeps)


def _with_traffic(options: dict[str, Any]) -> dict[str, Any]:
    """With the fields of a request in place of the options that describe a load."""
    from workbench.api.load import make_load
    from workbench.performance.measure.spec import sent_as

    given = {name: v for name in TRAFFIC_OPTIONS if (v := options.pop(name, None)) is not None}
    if load := options.pop("load", None):
        return options | sent_as(load)
    if not given:
        return options
    levels, contexts = options.get("concurrencies"), options.get("contexts") or []
    if "concurrency" in given:
        if levels is not None:
            raise InputError(f"Give {named('concurrency')} or {named('concurrencies')}, not both.")
        levels = [given["concurrency"]]
    if given.keys() == {"concurrency"}:
        return options | {"concurrencies": levels, "contexts": contexts}
    usual = {} if "trace" in given else {"output_len": ForTimings.output_len}
    if not given.keys() & {"trace", "prompts"}:
        usual["input_len"] = ForTimings.input_len
    given = (
        usual | given_among(options, Load) | given | ({"concurrency": levels[0]} if levels else {})
    )
    model = options.get("model")
    load = make_load(given, str(model) if isinstance(model, str | Path) else None)
    fields = sent_as(load) | {"contexts": contexts}
    # Clients are swept as usual. A rate, even an endless one, sets its own.
    if levels or not (load.request_rate or "request_rate" in given):
        fields["concurrencies"] = levels
    return options | fields


def measurements(experiment_id: str | Sequence[str]) -> SpeedResult:
    """A stored speed experiment by its id, or as `latest` the newest one that has timings.

    Several ids, such as an imported file for each variant, are read together.
    """
    given = [experiment_id] if isinstance(experiment_id, str) else list(experiment_id)
    if not given:
        raise InputError("Give the id of at least one experiment.")
    ids = [_latest() if each == "latest" else each for each in given]
    rows = _read(ids)
    if missing := [each for each in ids if all(row["experiment_id"] != each for row in rows)]:
        raise InputError(f"There are no speed results for experiment {missing[0]!r}.")
    return pooled(rows)


def stored_points() -> list[TimedPoint]:
    """Every measured and imported point, the newest experiment first."""
    return _read()


def pooled(points: list[TimedPoint]) -> SpeedResult:
    """Points of one experiment or of several, as one result."""
    return SpeedResult(pooling.told_apart(pooling.baseline_first(points)))


def _latest() -> str:
    if points := stored_points():
        return points[0]["experiment_id"]
    raise InputError("There are no speed results yet. Measure with `bench`, or import a file.")


def _read(experiment_ids: list[str] | None = None) -> list[TimedPoint]:
    return pooling.as_timed(rows_of(TimedPoint, timed_points(experiment_ids)))
