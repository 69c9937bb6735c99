"""Which stored points can stand beside a set-up's prediction."""

import functools
from collections import defaultdict

from workbench import catalog
from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.model_id import ModelId
from workbench.core.notes import Note
from workbench.core.releases import Version, parse_version
from workbench.core.variants import Variant
from workbench.core.words import counted
from workbench.memory.setup import Setup
from workbench.performance.analysis.speed_findings import merge_repeats, same_load, variants_of
from workbench.performance.points import LoadColumns, MainFigures, TimedPoint, timed_variant
from workbench.performance.predict.comparison import SpeedComparison, Timed
from workbench.performance.traffic_shape import is_independent, shape_of

ONE_GPU_ASSUMED = notes.warning(
    "timed_one_gpu",
    "The number of GPUs behind the timed server was not declared, so one is assumed. Give the "
    "number when you attach a server or import a result.",
)


def release_of(engine_version: str | None) -> Version | None:
    """None where it was not recorded, or is not a release of vLLM."""
    try:
        return parse_version(engine_version or "")
    except InputError:
        return None


def say_release(release: Version | None) -> str:
    return f"vLLM {release}" if release else "an unknown release"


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
        "concurrency": load.concurrency if load.is_capped else None,
        "request_rate_per_s": load.request_rate,
    }


def in_flight(point: MainFigures) -> float | None:
    """Its clients or, at a rate, the mean number of requests under way, by Little's law."""
    if not point["request_rate_per_s"]:
        return point["concurrency"]
    length, tokens_per_s = point["output_tokens"], point["output_tokens_per_s"]
    ttft_ms, tpot_ms = point["ttft_p50_ms"], point["tpot_p50_ms"]
    if not (length and tokens_per_s and ttft_ms and tpot_ms):
        return None
    return tokens_per_s / length * (ttft_ms + tpot_ms * (length - 1)) / 1000


def points_for(points: list[TimedPoint], setup: Setup, exports: bool = False) -> list[TimedPoint]:
    """The points that can stand beside a set-up's prediction. They are all of one release.

    With `exports`, an FP8 checkpoint of the model stands for its FP8 weights.
    """
    return _of_one_release(_alike(points, setup, exports), setup.version)


def timed_at(comparison: SpeedComparison, points: list[TimedPoint]) -> dict[str, Timed]:
    """Results under this load, on this card, in this execution mode."""
    setup, load = comparison.setup, comparison.load
    whole = [
        point
        for point in _alike(points, setup, exports=True)
        if not point["failed_requests"]
        and point["sweep"] != "prefix_hit"
        and point["completed_requests"]
    ]
    if not whole:
        return {}
    shaped = columns_of(load) | {"traffic_json": shape_of(load)}
    usable = [point for point in whole if same_load(point, shaped, tolerance=0.1)]
    if not usable and is_independent(load):
        usable = [point for point in whole if same_load(point, columns_of(load), tolerance=0.1)]
    usable = _of_one_release(usable, setup.version)
    found: dict[str, Timed] = {}
    for row in merge_repeats(usable):
        ttft_ms, tpot_ms, rate = row["ttft_p50_ms"], row["tpot_p50_ms"], row["output_tokens_per_s"]
        if ttft_ms and tpot_ms and rate:
            pair = [p for p in usable if p["variant"] in (row["variant"], comparison.baseline)]
            timed = Timed(row["origin"], ttft_ms, tpot_ms, rate, _caveats(pair, setup))
            found.setdefault(row["variant"], timed)
    return found


def assumed(points: list[TimedPoint], setup: Setup | None = None) -> list[Note]:
    """`setup` is that of the prediction that they stand beside."""
    found = [ONE_GPU_ASSUMED] * any(point["gpu_count"] is None for point in points)
    exports = {point["model"] for point in points if setup and _is_export(point, setup)}
    return found + [
        notes.info(
            "timed_export",
            "The timings of FP8 weights are of {model}. It reads as many bytes as FP8 applied at "
            "start-up, but may run other kernels.",
            model=name,
        )
        for name in sorted(exports)
    ]


def _caveats(points: list[TimedPoint], setup: Setup) -> tuple[Note, ...]:
    caveats, version = assumed(points, setup), setup.version
    if (release := release_of(points[0]["engine_version"])) != version:
        caveats.append(
            notes.warning(
                "timed_other_release", _say_other_release, wanted=version, release=release
            )
        )
    return tuple(caveats)


def mismatch(point: TimedPoint, setup: Setup, exports: bool = False) -> str | None:
    """Why a point of this model cannot stand beside the set-up's prediction."""
    flags = setup.flags
    if not (
        ModelId.parse(setup.model.name).same_speed(ModelId.parse(point["model"]))
        or (exports and _is_export(point, setup))
    ):
        return other_format(point)
    if (gpu := _gpu_of(point["device"])) != setup.gpu.name:
        return f"on {gpu or 'an unknown device'}, not on this card"
    if timed_variant(point).args:
        return "with vLLM arguments of its own"
    # Where it is not recorded, a server is taken to have had vLLM's defaults.
    if (count := point["gpu_count"] or 1) != flags.gpu_count:
        return f"on {counted(count, 'GPU')}, which is not this set-up's number"
    if (eager := bool(point["enforce_eager"])) != bool(flags.enforce_eager):
        return f"{'with' if eager else 'without'} eager mode, unlike this set-up"
    if (speculates := point["speculation"] not in (None, "off")) != bool(flags.speculation):
        return f"{'with' if speculates else 'without'} speculation, unlike this set-up"
    return None


def other_format(point: TimedPoint) -> str:
    return f"of {point['model']}, whose weights are in another format"


@functools.lru_cache(maxsize=64)
def _gpu_of(device: str | None) -> str | None:
    return gpu_label(device) if device else None


def _is_export(point: TimedPoint, setup: Setup) -> bool:
    """An FP8 checkpoint of a plain model: the same bytes as online FP8, on other kernels."""
    model, timed = ModelId.parse(setup.model.name), ModelId.parse(point["model"])
    plain = not (model.format or setup.model.checkpoint_quantization)
    return plain and bool(timed.format) and model.same_shape(timed)


def _alike(points: list[TimedPoint], setup: Setup, exports: bool) -> list[TimedPoint]:
    """The points of one model, on one kind of card, in one mode."""
    model = ModelId.parse(setup.model.name)
    names = {name for name in {p["model"] for p in points} if model.same_shape(ModelId.parse(name))}
    own, exported = [], []
    for point in points:
        if point["model"] not in names or mismatch(point, setup, exports):
            continue
        if _is_export(point, setup):
            exported.append(_renamed(point, timed_variant(point).changed(weights="fp8")))
        elif quantization := setup.model.checkpoint_quantization:
            # A run that asked for bf16/fp8 on an MXFP4 checkpoint has timed mxfp4/fp8.
            own.append(_renamed(point, timed_variant(point).on_checkpoint(quantization)))
        else:
            own.append(point)
    # An export is no repeat of online FP8, so it only stands in where that was not timed.
    timed = set(variants_of(own))
    return own + [point for point in exported if point["variant"] not in timed]


def _renamed(point: TimedPoint, variant: Variant) -> TimedPoint:
    if point["is_rerun"]:
        return point
    return point | {"variant": variant.name, "variant_name": variant.name}


def _of_one_release(points: list[TimedPoint], wanted: Version) -> list[TimedPoint]:
    """A release with variants to compare comes first, then the wanted one, then the last timed."""
    groups = defaultdict(list)
    for point in points:
        groups[release_of(point["engine_version"])].append(point)

    def rank(release: Version | None) -> tuple[bool, bool]:
        return len(variants_of(groups[release])) > 1, release == wanted

    return groups[max(groups, key=rank, default=None)]


def _say_other_release(wanted: Version, release: Version | None) -> str:
    return f"Speed on vLLM {wanted} is not measured: the timings are of {say_release(release)}."
