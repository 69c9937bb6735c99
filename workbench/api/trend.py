"""The quality and the speed of the experiments that share a tag, over time."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from workbench import store
from workbench.api.measurements import TimedPoint, stored_points
from workbench.api.results import list_experiments, listed_rows
from workbench.core.rows import ListedExperiment, RunRow, rows_of
from workbench.performance.analysis.speed_findings import load_note, merge_repeats, same_load
from workbench.performance.points import LoadSummary, figure_of, range_of
from workbench.views.trend import SPEED_FIGURES, Reading

_RUN_COLUMNS = [
    *("experiment_id", "run_id", "position", "variant", "origin", "engine_version"),
    *("mean_kl_nats", "verdict", "replay_only"),
]
_VERDICTS = {"within_margin": "passes", "degraded": "does not pass", "inconclusive": "not settled"}


@dataclass(frozen=True)
class Trend:
    """Readings, the oldest first. One chart holds only what ran the same model on the same work."""

    # By the model, the device and the prompts.
    quality: dict[str, list[Reading]]
    # By the model, the device and the load, and then by the figure.
    speed: dict[str, dict[str, list[Reading]]]


def trend(tag: str) -> Trend:
    listed = {row["experiment_id"]: row for row in listed_rows(list_experiments(tags=[tag]))}
    return Trend(_quality(listed), _speed(listed))


def _quality(listed: dict[str, ListedExperiment]) -> dict[str, list[Reading]]:
    runs = rows_of(RunRow, store.read("runs", _RUN_COLUMNS))
    baselines = {run["experiment_id"]: run["variant"] for run in runs if not run["position"]}
    found = defaultdict(list)
    for run in runs:
        row, kl_nats = listed.get(run["experiment_id"]), run["mean_kl_nats"]
        if not row or not run["position"] or kl_nats is None:
            continue
        unchecked = run["replay_only"] and run["verdict"] == "within_margin"
        verdict = "inconclusive" if unchecked else run["verdict"]
        work = f"{row['workload']}, against {baselines.get(run['experiment_id'])}"
        found[_subject(row["model"], row["device"], work, run["origin"])].append(
            Reading(
                row["created_at"],
                run["variant"],
                run["run_id"],
                run["engine_version"],
                kl_nats,
                remark=_VERDICTS.get(verdict or "", ""),
                is_bad=verdict == "degraded",
            )
        )
    return {subject: sorted(each, key=_when) for subject, each in found.items()}


def _speed(listed: dict[str, ListedExperiment]) -> dict[str, dict[str, list[Reading]]]:
    runs: dict[str, list[TimedPoint]] = defaultdict(list)
    for point in sorted(stored_points(), key=lambda point: point["created_at"]):
        if point["experiment_id"] in listed:
            runs[point["run_id"]].append(point)
    found: dict[str, dict[str, list[Reading]]] = defaultdict(lambda: defaultdict(list))
    seen: list[LoadSummary] = []
    for run_id, points in runs.items():
        first, failed = points[0], sum(point["failed_requests"] or 0 for point in points)
        for row in merge_repeats(points):
            # Counted lengths differ a little from night to night.
            seen.append(load := next((each for each in seen if _alike(each, row)), row))
            work = f"{load_note(load)}, {load['output_tokens'] or 'unknown'} out"
            work += ", from the cache" * (load["sweep"] == "prefix_hit")
            subject = _subject(first["model"], first["device"], work, first["origin"])
            for name in SPEED_FIGURES:
                if value := figure_of(row, name):
                    found[subject][name].append(
                        Reading(
                            first["created_at"],
                            row["variant"],
                            run_id,
                            first["engine_version"],
                            value,
                            range_of(row, name),
                            f"{failed:,} failed requests" * bool(failed),
                            bool(failed),
                        )
                    )
    return found


def _alike(one: LoadSummary, other: LoadSummary) -> bool:
    return one["sweep"] == other["sweep"] and same_load(one, other)


def _subject(model: str, device: str | None, work: str, origin: str) -> str:
    return f"{work} · {model} · {origin} on {device or 'an unknown device'}"


def _when(reading: Reading) -> datetime:
    return reading.at
