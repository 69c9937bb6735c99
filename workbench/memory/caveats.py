"""What a plan assumed, and where its memory goes that the user might not expect."""

from collections.abc import Iterator

from workbench.core import notes, releases
from workbench.core.notes import Note
from workbench.memory import speculation
from workbench.memory.backend_refusals import unchecked_backends
from workbench.memory.setup import GIB
from workbench.memory.sizing import Sizing
from workbench.memory.support import support_caveats
from workbench.memory.weights import converted_format, converts_while_loading, stage_weights

_NOTABLE_PADDING_SHARE = 1 / 8
_COPIED = (
    "copied across the {tp} tensor-parallel GPUs, so more GPUs do not shrink the cache on each. "
    "Pipeline stages do."
)


def memory_warnings(plan: Sizing) -> Iterator[Note]:
    settings, budget, model = plan.settings, plan.budget, plan.setup.model
    terms = budget.overhead
    yield from _long_context(plan)
    yield from _offload(plan)
    if terms.peak_cause == "compilation" and terms.activations.below > 0.1 * plan.kv_pool_gib > 0:
        yield notes.warning(
            "cold_compile",
            "This is a first start. With a warm compile cache, a restart can have up to "
            "{gain_gib:.1f} GiB more cache.",
            gain_gib=terms.activations.below,
        )
    # The sampler is warmed up again once the cache is in place, with its memory in fragments.
    if plan.num_blocks and not settings.extensible and budget.free_gib < 0.5 * terms.sampler_gib:
        yield notes.warning(
            "little_headroom",
            "Only about {free_gib:.1f} GiB of the card stays free, so warm-up may run out of "
            "memory. If it does, lower --gpu-memory-utilization or --max-num-seqs.",
            free_gib=max(budget.free_gib, 0),
        )
    kv_heads = max(layer.kv_heads for layer in model.layers)
    if 0 < kv_heads < settings.tp:
        if model.has_latent_attention:
            yield notes.warning(
                "copied_cache.latent", "The latent cache is " + _COPIED, tp=settings.tp
            )
        else:
            yield notes.warning(
                "copied_cache.heads",
                "{kv_heads} KV heads are " + _COPIED,
                kv_heads=kv_heads,
                tp=settings.tp,
            )
    padding = plan.layout.padding_layers
    if padding > _NOTABLE_PADDING_SHARE * len(model.layers):
        yield notes.warning(
            "padding",
            "vLLM pads its cache groups with {layers} empty layers, which take memory.",
            layers=padding,
        )


def _long_context(plan: Sizing) -> Iterator[Note]:
    setup, limit, tokens = plan.setup, plan.settings.limit, plan.max_model_len
    if setup.flags.allow_long_max_model_len:
        if tokens > limit.encoded_tokens:
            yield notes.warning(
                "beyond_positions",
                "The model has positions for {limit_tokens:,} tokens. vLLM starts with a longer "
                "context, but a longer request can give nonsense or crash it. Use rope scaling.",
                limit_tokens=limit.encoded_tokens,
            )
    elif limit.default_tokens < limit.encoded_tokens:
        yield notes.warning(
            "yarn_leaves_limit",
            "YaRN stretches this model to {limit_tokens:,} tokens, but vLLM {version} still stops "
            "at {default_tokens:,}. A longer --max-model-len starts only with "
            "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1, which the printed command then sets.",
            version=setup.version,
            default_tokens=limit.default_tokens,
            limit_tokens=limit.encoded_tokens,
        )


def _offload(plan: Sizing) -> Iterator[Note]:
    if not plan.setup.flags.cpu_offload_gb:
        return
    if converts_while_loading(plan.setup):
        yield notes.warning(
            "offload.converted",
            "--cpu-offload-gb is planned to save nothing here, since vLLM 0.35 does not offload "
            "weights that it converts to FP8 while loading. Use a prequantized checkpoint.",
        )
    else:
        moved_gib = stage_weights(plan.setup)[plan.stage].offloaded / GIB
        yield notes.warning(
            "offload",
            "{moved_gib:.1f} GiB of each GPU's weights stay in CPU memory. Every step reads them "
            "from there, so expect much slower output.",
            moved_gib=moved_gib,
        )


def assumptions(plan: Sizing) -> Iterator[Note]:
    setup, gpu = plan.setup, plan.setup.gpu
    if setup.flags.unplanned:
        yield notes.warning(
            "unplanned",
            "The plan does not count {flags:commas}, so the real cache may be smaller or larger. "
            "The command keeps every such flag.",
            flags=setup.flags.unplanned,
        )
    if setup.model.num_experts and (plan.settings.dp > 1 or setup.flags.enable_expert_parallel):
        yield notes.info(
            "expert_buffers",
            "GPUs that share experts also keep buffers to exchange tokens. The estimate may miss "
            "some GiB of them, so compare it with a start-up log.",
        )
    yield from setup.model.architecture.notes
    yield from support_caveats(setup.model, gpu, setup.version)
    if gpu.memory_estimated:
        yield notes.info(
            "estimated_memory",
            "The {gpu}'s usable {memory_gib:.2f} GiB is estimated. For CUDA's own total, run "
            "torch.cuda.mem_get_info() and give it as the GPU's memory.",
            gpu=gpu.name,
            memory_gib=gpu.memory_gib,
        )
    if gpu.vendor != "nvidia" or gpu.compute_capability is None:
        yield notes.info(
            "unknown_gpu",
            "Backends and overhead for {gpu} are assumed to be an NVIDIA Ada card's.",
            gpu=gpu.name,
        )
    if gpu.unified_memory:
        yield notes.info(
            "unified_memory",
            "This GPU shares its memory with the system, so other programs shrink the cache.",
        )
    if plan.settings.extensible:
        yield notes.info(
            "extensible_cache",
            "This plan relies on the extensible cache, the default from vLLM 0.34. It follows the "
            "source, but was checked against only one public 0.34 log, and no later one.",
        )
    if not releases.OLDEST <= setup.version._replace(patch=0) <= releases.NEWEST:
        nearest = min(max(setup.version, releases.OLDEST), releases.NEWEST)
        yield notes.info(
            "unknown_release",
            "vLLM {version} is outside the releases known. Its defaults are taken from {nearest}.",
            version=setup.version,
            nearest=nearest,
        )
    if unchecked := unchecked_backends(setup.model, gpu, setup.flags, setup.version):
        yield unchecked
    if speculation.method(setup) == "assumed":
        yield notes.info(
            "assumed_draft",
            "The draft model is unknown, so it is planned as one dense layer, like an EAGLE head.",
        )
    if setup.overhead_shift_gib is not None:
        yield notes.info(
            "measured_overhead",
            "The overhead is moved by {overhead_shift_gib:+.2f} GiB to match your logs.",
            overhead_shift_gib=setup.overhead_shift_gib,
        )
    yield from _weights_format(plan)


def _weights_format(plan: Sizing) -> Iterator[Note]:
    setup, name = plan.setup, plan.setup.flags.quantization
    stored = setup.model.checkpoint_quantization
    refused = any(note.code == "other_format" for note in plan.refusals)
    if stored and stored != "fp8" and setup.flags.online_fp8 and not refused:
        yield notes.info(
            "already_quantized",
            "This checkpoint is already {stored}, and vLLM will not convert it to FP8.",
            stored=stored,
        )
    quantization = setup.model.architecture.quantization
    method = quantization.method if quantization else name
    if method == "bitsandbytes" and setup.version >= releases.NO_BITSANDBYTES:
        yield notes.warning(
            "no_bitsandbytes",
            "vLLM {version} has no bitsandbytes loader of its own, so it starts only if a plugin "
            "adds one. Releases up to 0.27 have it.",
            version=setup.version,
        )
    if name and not (stored or setup.flags.online_fp8 or setup.weights_gib):
        sized = converted_format(setup) is not None
        yield notes.info("assumed_weights", _say_assumed_weights, quantization=name, typical=sized)


def _say_assumed_weights(quantization: str, typical: bool) -> str:
    planned = f"typical {quantization}" if typical else "16-bit"
    return (
        f"The config does not describe {quantization} weights. The plan takes {planned} weights. "
        "Name the quantized checkpoint for an exact figure."
    )
