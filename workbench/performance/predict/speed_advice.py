"""What to tell someone who expects FP8 to be faster, and where the prediction is untested."""

from workbench.catalog import Model
from workbench.core import notes
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.performance.break_even import CAPACITY_NOTE, EAGER_NOTE
from workbench.performance.predict.roofline import WIDE_HEAD, WIDE_HEAD_PREFILL_SLOWDOWN, Roofline
from workbench.performance.predict.speed import Speed

_TESTED_GPUS = ("H100 SXM", "B200 SXM", "L4")
_TESTED_FROM = (0, 19)
# Below this share of a step, halving the cache's bytes saves less than a tenth of the time.
_CACHE_MATTERS = 0.2

WIDE_HEAD_NOTE = notes.warning(
    "wide_head_prefill", head_size=WIDE_HEAD, slowdown=WIDE_HEAD_PREFILL_SLOWDOWN
)


def has_wide_heads(model: Model) -> bool:
    return any(layer.head_dim >= WIDE_HEAD and layer.kind != "latent" for layer in model.layers)


def load_advice(roofline: Roofline, load: Load, speed: Speed) -> list[Note]:
    """About one variant under one load."""
    settings = roofline.plan.settings
    advice = _waiting(load, speed)
    if load.total_len > settings.max_model_len:
        advice.append(
            notes.warning(
                "load_too_long",
                total_len=load.total_len,
                model=roofline.plan.setup.model.name,
                limit_tokens=settings.max_model_len,
            )
        )
    if settings.eager:
        advice.append(EAGER_NOTE)
    if roofline.has_slow_fp8_prefill:
        advice.append(WIDE_HEAD_NOTE)
    if drafts := settings.speculative_tokens:
        rate = load.acceptance_rate
        advice.append(notes.info("speculation_what_if", draft_tokens=drafts, acceptance_rate=rate))
    return advice


def _waiting(load: Load, speed: Speed) -> list[Note]:
    """Counts are rounded, so that variants with all but the same count share one note."""
    clients = load.concurrency
    if not speed.fits:
        return [notes.warning("load_does_not_fit", total_len=load.total_len)]
    if speed.limited_by_cache:
        held = round(speed.capacity_requests, 1)
        return [notes.warning("load_waits.cache", capacity_requests=held, concurrency=clients)]
    if speed.running_requests < clients:
        running = round(speed.running_requests)
        return [notes.info("load_waits.admission", running_requests=running, concurrency=clients)]
    return []


def capacity_advice(plain: Speed, fp8: Speed) -> list[Note]:
    """About an FP8 cache against a plain one, with the same weights."""
    if not plain.fits or plain.limited_by_cache or plain.cache_share >= _CACHE_MATTERS:
        return []
    return [
        notes.info(
            "capacity_over_speed",
            capacity_ratio=fp8.capacity_requests / plain.capacity_requests,
            why=CAPACITY_NOTE,
            cache_share=plain.cache_share,
        )
    ]


def unvalidated(roofline: Roofline) -> list[Note]:
    """The parts of this set-up for which the prediction has not been checked."""
    setup, settings = roofline.plan.setup, roofline.plan.settings
    model, gpu, weights = setup.model, setup.gpu, roofline.weights.dense_format
    parts = {
        notes.info("unvalidated.gpu", tested=_TESTED_GPUS): gpu.name not in _TESTED_GPUS,
        notes.info("unvalidated.compute"): not gpu.bf16_tflops,
        notes.info("unvalidated.release", since=_TESTED_FROM): setup.version[:2] < _TESTED_FROM,
        notes.info("unvalidated.gpus"): settings.tp * settings.pp > 1,
        notes.info("unvalidated.experts"): model.num_experts > 0,
        notes.info("unvalidated.latent"): model.has_latent_attention,
        notes.info("unvalidated.recurrent"): model.has_recurrent_layers,
        notes.info("unvalidated.checkpoint"): bool(model.checkpoint_quantization),
        notes.info("unvalidated.fp8_weights"): weights.name == "fp8" and not gpu.has_fp8,
        notes.info("unvalidated.eager"): settings.eager,
        notes.info("unvalidated.speculation"): settings.speculative_tokens > 0,
    }
    return [part for part, applies in parts.items() if applies]
