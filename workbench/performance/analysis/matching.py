"""Which stored points can stand beside a set-up's prediction."""

from collections import defaultdict

from workbench import catalog
from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.model_id import ModelId
from workbench.core.notes import Note
from workbench.core.releases import Version, parse_version
from workbench.memory.setup import Setup
from workbench.performance.analysis.speed_findings import merge_repeats, same_load, variants_of
from workbench.performance.points import LoadColumns, TimedPoint, timed_variant
from workbench.performance.predict.comparison import SpeedComparison, Timed


def release_of(engine_version: str | None) -> Version | None:
    """None where it was not recorded, or is not a release of vLLM."""
    try:
        return parse_version(engine_version or "")
    except InputError:
        return None


def gpu_label(name: str) -> str:
    """The catalogue's name for a card. Any other device keeps the name that it was given."""
    try:
        return catalog.find_gpu(name).name
    except InputError:
        return name.strip()


def columns_of(load: Load) -> LoadColumns:
    return {
        "input_tokens": load.input_len,
        "output_tokens": load.output_len,
        "concurrency": load.concurrency,
    }


def points_for(points: list[TimedPoint], setup: Setup) -> list[TimedPoint]:
    """The points that can stand beside a set-up's prediction. They are all of one release."""
    return _of_one_release(_alike(points, setup), setup.version)


def timed_at(comparison: SpeedComparison, points: list[TimedPoint]) -> dict[str, Timed]:
    """Results under this load, on this card, in this execution mode."""
    setup = comparison.setup
    usable = [
        point
        for point in _alike(points, setup)
        if not point["failed_requests"]
        and point["sweep"] != "prefix_hit"
        and point["completed_requests"]
        and same_load(point, columns_of(comparison.load), tolerance=0.1)
    ]
    usable = _of_one_release(usable, setup.version)
    found: dict[str, Timed] = {}
    for row in merge_repeats(usable):
        ttft_ms, tpot_ms, rate = row["ttft_p50_ms"], row["tpot_p50_ms"], row["output_tokens_per_s"]
        if ttft_ms and tpot_ms and rate:
            pair = [p for p in usable if p["variant"] in (row["variant"], comparison.baseline)]
            timed = Timed(row["origin"], ttft_ms, tpot_ms, rate, _caveats(pair, setup.version))
            found.setdefault(row["variant"], timed)
    return found


def assumed(points: list[TimedPoint]) -> list[Note]:
    return [notes.warning("timed_one_gpu")] * any(point["gpu_count"] is None for point in points)


def _caveats(points: list[TimedPoint], version: Version) -> tuple[Note, ...]:
    caveats = assumed(points)
    if (release := release_of(points[0]["engine_version"])) != version:
        caveats.append(notes.warning("timed_other_release", wanted=version, release=release))
    return tuple(caveats)


def _alike(points: list[TimedPoint], setup: Setup) -> list[TimedPoint]:
    """The points of one model and checkpoint format, on one kind of card, in one mode."""
    model = ModelId.parse(setup.model.name)
    same = {
        (name, device)
        for name, device in {(point["model"], point["device"]) for point in points}
        if device and model.same_speed(ModelId.parse(name)) and gpu_label(device) == setup.gpu.name
    }
    return [
        _as_served(point, setup.model.checkpoint_quantization)
        for point in points
        if (point["model"], point["device"]) in same and _same_mode(point, setup)
    ]


def _as_served(point: TimedPoint, checkpoint_quantization: str | None) -> TimedPoint:
    """A run that asked for bf16/fp8 on an MXFP4 checkpoint has timed mxfp4/fp8."""
    if point["is_rerun"] or not checkpoint_quantization:
        return point
    name = timed_variant(point).on_checkpoint(checkpoint_quantization).name
    return point | {"variant": name, "variant_name": name}


def _of_one_release(points: list[TimedPoint], wanted: Version) -> list[TimedPoint]:
    """A release with variants to compare comes first, then the wanted one, then the last timed."""
    groups = defaultdict(list)
    for point in points:
        groups[release_of(point["engine_version"])].append(point)

    def rank(release: Version | None) -> tuple[bool, bool]:
        return len(variants_of(groups[release])) > 1, release == wanted

    return groups[max(groups, key=rank, default=None)]


def _same_mode(point: TimedPoint, setup: Setup) -> bool:
    flags = setup.flags
    # Where it is not recorded, a server is taken to have had vLLM's defaults.
    return (
        bool(point["enforce_eager"]) == bool(flags.enforce_eager)
        and (point["speculation"] not in (None, "off")) == bool(flags.speculation)
        and (point["gpu_count"] or 1) == flags.gpu_count
    )
