"""What a plan assumed, and where its memory goes that the user might not expect."""

from collections.abc import Iterator

from workbench.core import notes, releases
from workbench.core.notes import Note
from workbench.memory import speculation
from workbench.memory.setup import GIB
from workbench.memory.sizing import Sizing
from workbench.memory.support import support_caveats
from workbench.memory.weights import converted_format, converts_while_loading, stage_weights

_NOTABLE_PADDING_SHARE = 1 / 8


def memory_warnings(plan: Sizing) -> Iterator[Note]:
    settings, budget, model = plan.settings, plan.budget, plan.setup.model
    terms = budget.overhead
    yield from _long_context(plan)
    yield from _offload(plan)
    if terms.peak_cause == "compilation" and terms.activations.below > 0.1 * plan.kv_pool_gib > 0:
        yield notes.warning("cold_compile", gain_gib=terms.activations.below)
    # The sampler is warmed up again once the cache is in place, with its memory in fragments.
    if plan.num_blocks and not settings.extensible and budget.free_gib < 0.5 * terms.sampler_gib:
        yield notes.warning("little_headroom", free_gib=max(budget.free_gib, 0))
    kv_heads = max(layer.kv_heads for layer in model.layers)
    if 0 < kv_heads < settings.tp:
        if model.has_latent_attention:
            yield notes.warning("copied_cache.latent", tp=settings.tp)
        else:
            yield notes.warning("copied_cache.heads", kv_heads=kv_heads, tp=settings.tp)
    padding = plan.layout.padding_layers
    if padding > _NOTABLE_PADDING_SHARE * len(model.layers):
        yield notes.warning("padding", layers=padding)


def _long_context(plan: Sizing) -> Iterator[Note]:
    setup, limit, tokens = plan.setup, plan.settings.limit, plan.max_model_len
    if setup.flags.allow_long_max_model_len:
        if tokens > limit.encoded_tokens:
            yield notes.warning("beyond_positions", limit_tokens=limit.encoded_tokens)
    elif limit.default_tokens < limit.encoded_tokens:
        yield notes.warning(
            "yarn_leaves_limit",
            version=setup.version,
            default_tokens=limit.default_tokens,
            limit_tokens=limit.encoded_tokens,
        )


def _offload(plan: Sizing) -> Iterator[Note]:
    if not plan.setup.flags.cpu_offload_gb:
        return
    if converts_while_loading(plan.setup):
        yield notes.warning("offload.converted")
    else:
        moved_gib = stage_weights(plan.setup)[plan.stage].offloaded / GIB
        yield notes.warning("offload", moved_gib=moved_gib)


def assumptions(plan: Sizing) -> Iterator[Note]:
    setup, gpu = plan.setup, plan.setup.gpu
    if setup.flags.unplanned:
        yield notes.warning("unplanned", flags=setup.flags.unplanned)
    if setup.model.num_experts and (plan.settings.dp > 1 or setup.flags.enable_expert_parallel):
        yield notes.info("expert_buffers")
    yield from setup.model.architecture.notes
    yield from support_caveats(setup.model, gpu, setup.version)
    if gpu.memory_estimated:
        yield notes.info("estimated_memory", gpu=gpu.name, memory_gib=gpu.memory_gib)
    if gpu.vendor != "nvidia" or gpu.compute_capability is None:
        yield notes.info("unknown_gpu", gpu=gpu.name)
    if gpu.unified_memory:
        yield notes.info("unified_memory")
    if plan.settings.extensible:
        yield notes.info("extensible_cache")
    if not releases.OLDEST <= setup.version._replace(patch=0) <= releases.NEWEST:
        nearest = min(max(setup.version, releases.OLDEST), releases.NEWEST)
        yield notes.info("unknown_release", version=setup.version, nearest=nearest)
    if speculation.method(setup) == "assumed":
        yield notes.info("assumed_draft")
    if setup.overhead_shift_gib is not None:
        yield notes.info("measured_overhead", overhead_shift_gib=setup.overhead_shift_gib)
    yield from _weights_format(plan)


def _weights_format(plan: Sizing) -> Iterator[Note]:
    setup, name = plan.setup, plan.setup.flags.quantization
    stored = setup.model.checkpoint_quantization
    refused = any(note.code == "other_format" for note in plan.refusals)
    if stored and stored != "fp8" and setup.flags.online_fp8 and not refused:
        yield notes.info("already_quantized", stored=stored)
    quantization = setup.model.architecture.quantization
    method = quantization.method if quantization else name
    if method == "bitsandbytes" and setup.version >= releases.NO_BITSANDBYTES:
        yield notes.warning("no_bitsandbytes", version=setup.version)
    if name and not (stored or setup.flags.online_fp8 or setup.weights_gib):
        sized = converted_format(setup) is not None
        yield notes.info("assumed_weights", quantization=name, typical=sized)
