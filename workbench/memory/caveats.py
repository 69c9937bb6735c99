"""What a plan assumed, and where its memory goes that the user might not expect."""

from collections.abc import Iterator

from workbench.core import releases
from workbench.memory import speculation
from workbench.memory.advice import Advice
from workbench.memory.sizing import Sizing
from workbench.memory.weights import converted_format

_NOTABLE_PADDING_SHARE = 1 / 8


def memory_warnings(plan: Sizing) -> Iterator[Advice]:
    settings, budget, model = plan.settings, plan.budget, plan.setup.model
    terms = budget.overhead
    if terms.peak_cause == "compilation" and terms.activations.below > 0.1 * plan.kv_pool_gib > 0:
        yield Advice(
            "cold_compile",
            "This is a first start. With a warm compile cache, a restart can have up to "
            f"{terms.activations.below:.1f} GiB more cache.",
        )
    # The sampler is warmed up again once the cache is in place, with its memory in fragments.
    if plan.num_blocks and not settings.extensible and budget.free_gib < 0.5 * terms.sampler_gib:
        yield Advice(
            "little_headroom",
            f"Only about {max(budget.free_gib, 0):.1f} GiB of the card stays free, so warm-up may "
            "run out of memory. If it does, lower --gpu-memory-utilization or --max-num-seqs.",
        )
    kv_heads = max(layer.kv_heads for layer in model.layers)
    if 0 < kv_heads < settings.tp:
        what = "The latent cache is" if model.has_latent_attention else f"{kv_heads} KV heads are"
        yield Advice(
            "copied_cache",
            f"{what} copied across the {settings.tp} tensor-parallel GPUs, so more GPUs do not "
            "shrink the cache on each. Pipeline stages do.",
        )
    padding = plan.layout.padding_layers
    if padding > _NOTABLE_PADDING_SHARE * len(model.layers):
        text = f"vLLM pads its cache groups with {padding} empty layers, which take memory."
        yield Advice("padding", text)


def assumptions(plan: Sizing) -> Iterator[Advice]:
    setup, gpu = plan.setup, plan.setup.gpu
    for note in setup.model.architecture.notes:
        yield Advice("model_note", note)
    if gpu.memory_estimated:
        yield Advice(
            "estimated_memory",
            f"The {gpu.name}'s usable {gpu.memory_gib:.2f} GiB is estimated. For CUDA's own total, "
            "run torch.cuda.mem_get_info() and give it as the GPU's memory.",
        )
    if gpu.vendor != "nvidia" or gpu.compute_capability is None:
        text = f"Backends and overhead for {gpu.name} are assumed to be an NVIDIA Ada card's."
        yield Advice("unknown_gpu", text)
    if gpu.unified_memory:
        text = "This GPU shares its memory with the system, so other programs shrink the cache."
        yield Advice("unified_memory", text)
    if plan.settings.extensible:
        yield Advice(
            "extensible_cache",
            "This plan relies on the extensible cache, the default from vLLM 0.34. It follows the "
            "source, but was checked against only one public 0.34 log, and no 0.35 log.",
        )
    if not releases.OLDEST <= setup.version._replace(patch=0) <= releases.NEWEST:
        nearest = min(max(setup.version, releases.OLDEST), releases.NEWEST)
        text = f"vLLM {setup.version} is outside the releases known. It is planned as {nearest}."
        yield Advice("unknown_release", text)
    if speculation.method(setup) == "assumed":
        text = (
            "The draft model is unknown, so it is planned as one dense layer, like an EAGLE head."
        )
        yield Advice("assumed_draft", text)
    if setup.overhead_shift_gib is not None:
        text = f"The overhead is moved by {setup.overhead_shift_gib:+.2f} GiB to match your logs."
        yield Advice("measured_overhead", text)
    yield from _weights_format(plan)


def _weights_format(plan: Sizing) -> Iterator[Advice]:
    setup, name = plan.setup, plan.setup.flags.quantization
    stored = setup.model.checkpoint_quantization
    if stored and stored != "fp8" and setup.flags.online_fp8:
        text = f"This checkpoint is already {stored}, and vLLM will not convert it to FP8."
        yield Advice("already_quantized", text)
    if name and not (stored or setup.flags.online_fp8 or setup.weights_gib):
        planned = f"typical {name} weights" if converted_format(setup) else "16-bit weights"
        text = f"The config does not describe {name} weights. The plan takes {planned}."
        yield Advice(
            "assumed_weights", f"{text} Name the quantized checkpoint for an exact figure."
        )
