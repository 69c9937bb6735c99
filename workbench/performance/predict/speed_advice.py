"""What to tell someone who expects FP8 to be faster, and where the prediction is untested."""

from workbench.catalog import Model
from workbench.core.load import Load
from workbench.performance.break_even import CAPACITY_ADVICE, EAGER_ADVICE
from workbench.performance.predict.roofline import WIDE_HEAD, WIDE_HEAD_PREFILL_SLOWDOWN, Roofline
from workbench.performance.predict.speed import Speed

_TESTED_GPUS = ("H100 SXM", "B200 SXM", "L4")
_TESTED_FROM = (0, 19)
# Below this share of a step, halving the cache's bytes saves less than a tenth of the time.
_CACHE_MATTERS = 0.2

WIDE_HEAD_ADVICE = (
    f"At head size {WIDE_HEAD}, an FP8 cache is known to slow prefill on FlashAttention 3: "
    f"attention takes about {WIDE_HEAD_PREFILL_SLOWDOWN} times as long. With long prompts and "
    "short outputs, it can be slower end to end although it decodes faster."
)


def has_wide_heads(model: Model) -> bool:
    return any(layer.head_dim >= WIDE_HEAD and layer.kind != "latent" for layer in model.layers)


def load_advice(roofline: Roofline, load: Load, speed: Speed) -> list[str]:
    """About one variant under one load."""
    plan, advice = roofline.plan, []
    model = plan.setup.model
    limit = plan.settings.max_model_len
    if not speed.fits:
        advice.append(
            f"One request of {load.total_len:,} tokens does not fit in memory, so these figures "
            "are a what-if. The memory plan shows what would fit."
        )
    elif speed.limited_by_cache:
        advice.append(
            f"Cache capacity limits this load: the cache holds {speed.capacity_requests:,.1f} of "
            f"the {load.concurrency:,} requests, and the others wait or are preempted."
        )
    elif speed.running_requests < load.concurrency:
        advice.append(
            f"About {speed.running_requests:,.0f} of the {load.concurrency:,} requests run at "
            "once, and the others wait: --max-num-seqs or the rate of prefill admits no more."
        )
    if load.total_len > limit:
        advice.append(
            f"vLLM would refuse these requests: they have {load.total_len:,} tokens, and the "
            f"limit for {model.name} is {limit:,}."
        )
    if model.checkpoint_quantization not in (None, "fp8"):
        advice.append(
            f"This checkpoint's weights are {model.checkpoint_quantization} in every variant. "
            "The first half of a variant's name is then the dtype of what stays unquantized."
        )
    if plan.settings.eager:
        advice.append(EAGER_ADVICE)
    if roofline.has_slow_fp8_prefill:
        advice.append(WIDE_HEAD_ADVICE)
    if plan.settings.speculative_tokens:
        advice.append(
            f"Speculation is a what-if: {plan.settings.speculative_tokens} draft tokens a step, "
            f"each accepted {load.acceptance_rate:.0%} of the time. A gap holds several tokens."
        )
    return advice


def capacity_advice(plain: Speed, fp8: Speed) -> list[str]:
    """About an FP8 cache against a plain one, with the same weights."""
    if not plain.fits or plain.limited_by_cache or plain.cache_share >= _CACHE_MATTERS:
        return []
    return [
        f"Here an FP8 cache buys capacity ({fp8.capacity_requests / plain.capacity_requests:.1f} "
        f"times the requests) more than speed. {CAPACITY_ADVICE} Under this load it takes "
        f"{plain.cache_share:.0%} of one."
    ]


def unvalidated(roofline: Roofline) -> list[str]:
    """The parts of this set-up for which the prediction has not been checked."""
    setup, settings, weights = roofline.plan.setup, roofline.plan.settings, roofline.weights
    model, gpu = setup.model, setup.gpu
    parts = {
        f"this GPU (only {', '.join(_TESTED_GPUS)})": gpu.name not in _TESTED_GPUS,
        "its compute rate, which is unknown and guessed from its bandwidth": not gpu.bf16_tflops,
        "releases before 0.19": setup.version[:2] < _TESTED_FROM,
        "several GPUs": settings.tp * settings.pp > 1,
        "experts, beyond single requests to gpt-oss-20b": model.num_experts > 0,
        "latent attention": model.has_latent_attention,
        "recurrent layers": model.has_recurrent_layers,
        "quantized checkpoints": bool(model.checkpoint_quantization),
        "FP8 weights without FP8 arithmetic": weights.dense_format.name == "fp8"
        and not gpu.has_fp8,
        "eager mode, whose launch cost comes from one machine": settings.eager,
        "speculation": settings.speculative_tokens > 0,
    }
    return [part for part, applies in parts.items() if applies]
