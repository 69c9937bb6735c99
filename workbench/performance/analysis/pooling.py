"""Points of several runs or experiments, read together."""

from workbench import catalog
from workbench.core import notes
from workbench.core.model_id import ModelId
from workbench.core.notes import Note
from workbench.performance.analysis import speed_findings
from workbench.performance.analysis.matching import assumed, gpu_label, release_of
from workbench.performance.points import TimedPoint, timed_variant
from workbench.performance.predict.speed_advice import WIDE_HEAD_NOTE, has_wide_heads


def baseline_first(points: list[TimedPoint]) -> list[TimedPoint]:
    """Across experiments no run is the baseline, so the least quantized variant serves as one."""
    if len({point["experiment_id"] for point in points}) == 1 and points[0]["origin"] != "imported":
        return points

    def rank(point: TimedPoint) -> tuple[int, str]:
        # Weights of any other quantized format are the checkpoint's own, in every variant.
        variant = timed_variant(point)
        return (variant.weights == "fp8") + variant.kv_quantized, point["variant"]

    return sorted(points, key=rank)


def conditions_of(point: TimedPoint) -> tuple[Note, ...]:
    """What must be equal for two points of one variant to be repeats."""
    return (
        notes.info("timed_under.release", release=release_of(point["engine_version"])),
        notes.info("timed_under.format", format=ModelId.parse(point["model"]).format or "plain"),
        notes.info("timed_under.gpus", count=point["gpu_count"] or 1),
    )


def cautions(points: list[TimedPoint]) -> list[Note]:
    """Reasons to doubt the figures, or to doubt that they compare."""
    found = speed_findings.cautions(points)
    found += [notes.warning("timed_run", stored=text) for p in points for text in p["warnings"]]
    quantized = {(p["model"], p["device"]) for p in points if timed_variant(p).kv_quantized}
    if any(_meets_wide_heads(*source) for source in quantized):
        found.append(WIDE_HEAD_NOTE)
    found += assumed(points)
    if len(set(map(conditions_of, points))) > 1:
        found.append(notes.warning("timed_apart.conditions"))
    model, device = ModelId.parse(points[0]["model"]), points[0]["device"]
    if any(
        p["device"] != device or not model.same_shape(ModelId.parse(p["model"])) for p in points
    ):
        found.append(notes.warning("timed_apart.sources"))
    return list(dict.fromkeys(found))


def _meets_wide_heads(model: str, device: str | None) -> bool:
    gpu = gpu_label(device or "")
    if gpu not in catalog.gpu_names() or catalog.find_gpu(gpu).compute_capability != 9.0:
        return False
    timed = ModelId.parse(model)
    twins = (name for name in catalog.model_names() if timed.same_shape(ModelId.parse(name)))
    name = catalog.catalogue_name(model) or next(twins, None)
    return name is not None and has_wide_heads(catalog.load_model(name))
