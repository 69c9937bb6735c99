"""Points of several runs or experiments, read together."""

from collections import defaultdict

from workbench import catalog
from workbench.core import notes
from workbench.core.model_id import ModelId, model_that_ran
from workbench.core.notes import Note
from workbench.core.words import counted
from workbench.performance.analysis import speed_findings
from workbench.performance.analysis.matching import assumed, gpu_label, release_of
from workbench.performance.points import TimedPoint, timed_variant
from workbench.performance.predict.speed_advice import WIDE_HEAD_NOTE, has_wide_heads


def as_timed(rows: list[TimedPoint]) -> list[TimedPoint]:
    """Stored rows, each under the model that was served, and with a repeated run labelled so."""
    first_runs: dict[tuple[str, str], str] = {}
    for row in rows:
        row["model"] = model_that_ran(row["model"], row["served_model"])
        row["warnings"] = list(row["warnings"] or ())
        first = first_runs.setdefault((row["experiment_id"], row["variant_name"]), row["run_id"])
        row["is_rerun"] = row["run_id"] != first
        if row["is_rerun"]:
            row["variant"] = f"{row['variant_name']} (run {row['position'] + 1})"
    return rows


def baseline_first(points: list[TimedPoint]) -> list[TimedPoint]:
    """Across experiments no run is the baseline, so the least quantized variant serves as one."""
    if len({point["experiment_id"] for point in points}) == 1 and points[0]["origin"] != "imported":
        return points

    def rank(point: TimedPoint) -> tuple[int, str]:
        # Weights of any other quantized format are the checkpoint's own, in every variant.
        variant = timed_variant(point)
        return (variant.weights == "fp8") + variant.kv_quantized, point["variant"]

    return sorted(points, key=rank)


def told_apart(points: list[TimedPoint]) -> list[TimedPoint]:
    """One variant under different conditions is not a repeat, so its label says what differs."""
    seen = defaultdict(set)
    for point in points:
        seen[point["variant"]].add(_conditions_of(point))

    def labelled(point: TimedPoint) -> TimedPoint:
        others = zip(*seen[point["variant"]], strict=True)
        pairs = zip(_conditions_of(point), others, strict=True)
        differing = ", ".join(own for own, every in pairs if len(set(every)) > 1)
        return point | {"variant": f"{point['variant']} ({differing})"} if differing else point

    return [*map(labelled, points)]


def _conditions_of(point: TimedPoint) -> tuple[str, ...]:
    """What must be equal for two points of one variant to be repeats."""
    release = release_of(point["engine_version"])
    return (
        f"vLLM {release}" if release else "unknown release",
        f"{ModelId.parse(point['model']).format or 'plain'} checkpoint",
        counted(point["gpu_count"] or 1, "GPU"),
    )


def cautions(points: list[TimedPoint]) -> list[Note]:
    """Reasons to doubt the figures, or to doubt that they compare."""
    found = speed_findings.cautions(points)
    found += [
        notes.warning("timed_run", "{stored}", stored=text)
        for p in points
        for text in p["warnings"]
    ]
    quantized = {(p["model"], p["device"]) for p in points if timed_variant(p).kv_quantized}
    if any(_meets_wide_heads(*source) for source in quantized):
        found.append(WIDE_HEAD_NOTE)
    found += assumed(points)
    if len(set(map(_conditions_of, points))) > 1:
        found.append(
            notes.warning(
                "timed_apart.conditions",
                "These results differ in vLLM release, checkpoint format or number of GPUs, so a "
                "difference between them need not come from the dtypes.",
            )
        )
    model, device = ModelId.parse(points[0]["model"]), points[0]["device"]
    if any(
        p["device"] != device or not model.same_shape(ModelId.parse(p["model"])) for p in points
    ):
        found.append(
            notes.warning(
                "timed_apart.sources",
                "These results are of different models or devices, so do not compare.",
            )
        )
    return list(dict.fromkeys(found))


def _meets_wide_heads(model: str, device: str | None) -> bool:
    gpu = gpu_label(device or "")
    if gpu not in catalog.gpu_names() or catalog.find_gpu(gpu).compute_capability != 9.0:
        return False
    timed = ModelId.parse(model)
    twins = (name for name in catalog.model_names() if timed.same_shape(ModelId.parse(name)))
    name = catalog.catalogue_name(model) or next(twins, None)
    return name is not None and has_wide_heads(catalog.load_model(name))
