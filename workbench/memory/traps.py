"""Known traps of a precision setting. They need no memory plan, so any page can show them."""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import releases
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version
from workbench.memory.advice import Advice
from workbench.memory.backends import PLAIN_KV_DTYPES, default_backend
from workbench.memory.overhead import overhead
from workbench.memory.refusals import refusals
from workbench.memory.settings import resolve_dtype, resolve_kv_dtype
from workbench.memory.setup import GIB, Setup

_ISSUES = "github.com/vllm-project/vllm/issues"
_COLLAPSING_FAMILIES = ("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl")
# Above this share of the card, a published RTX 5090 comparison advises a ready FP8 checkpoint.
_SAFE_LOADING_SHARE = 0.6
_USUAL_BATCH_TOKENS = 8192
_NOTABLE_SHARE_OF_CARD = 0.02
_PREQUANTIZED = "Serve a prequantized FP8 checkpoint, such as one made with llm-compressor"


def precision_warnings(
    model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> list[Advice]:
    """What to know before serving with these flags. What stops vLLM comes first."""
    found = [*refusals(model, gpu, flags, version), *_cache(model, gpu, flags, version)]
    if gpu:
        found += [*_card(model, gpu, flags, version), *loading_peak(model, gpu, flags, version)]
        found += _large_batch(Setup(model, gpu, flags, version))
    return sorted(found, key=lambda advice: not advice.stops)


def _cache(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> Iterator[Advice]:
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    quantized = kv_dtype not in PLAIN_KV_DTYPES
    if quantized and (flags.kv_cache_dtype or "auto") in PLAIN_KV_DTYPES:
        way_out = "Pass --kv-cache-dtype bfloat16 for a 16-bit cache"
        if version < releases.EXPLICIT_BFLOAT16_WINS:
            way_out = f"vLLM {version} does so even over an explicit bfloat16"
        yield Advice(
            "checkpoint_fp8_cache",
            f"Your baseline may already be FP8: this checkpoint turns --kv-cache-dtype auto into "
            f"{kv_dtype}. {way_out}. Check the dtype that the engine resolved before you compare "
            f"({_ISSUES}/34752).",
        )
    if quantized and model.architecture.family in _COLLAPSING_FAMILIES:
        yield Advice(
            "known_collapse",
            "Qwen2 and Qwen2.5 models have collapsed into nonsense with an FP8 cache "
            "(github.com/QwenLM/Qwen3/issues/840). Compare with a BF16 cache first. If it breaks, "
            "stay on BF16, or calibrate scales or skip layers and compare again.",
        )
    if flags.calculate_kv_scales and model.has_recurrent_layers:
        yield Advice(
            "warmup_scales",
            "Avoid warm-up calibration (--calculate-kv-scales) on a model with recurrent layers: "
            f"scales from the dummy pass corrupted output without an error ({_ISSUES}/37554). "
            "Use a scale of 1.0 or scales from a data set, and record where they came from.",
        )
    if kv_dtype == "fp8_e5m2":
        yield Advice(
            "e5m2",
            "fp8_e5m2 keeps one bit less of each value than fp8, FlashAttention refuses it, and it "
            f"has silently corrupted output ({_ISSUES}/41343). Prefer fp8.",
        )
    mixed = model.has_recurrent_layers or len({layer.window for layer in model.layers}) > 1
    if mixed and version < releases.TOKENS_FROM_CONCURRENCY:
        yield Advice(
            "token_line",
            f"For a hybrid model, the “GPU KV cache size” line of vLLM {version} understates the "
            f"capacity. Use its maximum concurrency times the context instead ({_ISSUES}/40691).",
        )
    yield from _skipped_layers(model, flags)


def _skipped_layers(model: Model, flags: VllmFlags) -> Iterator[Advice]:
    if not flags.kv_cache_dtype_skip_layers:
        return
    attending = {str(index) for index, layer in enumerate(model.layers) if layer.kv_heads}
    attending |= {"sliding_window" for layer in model.layers if layer.kind == "sliding"}
    if idle := [word for word in flags.kv_cache_dtype_skip_layers if word not in attending]:
        yield Advice(
            "skip_matches_nothing",
            f"Skipping {', '.join(idle)} matches no attention layer, and vLLM will not say so.",
        )


def _card(model: Model, gpu: Gpu, flags: VllmFlags, version: Version) -> Iterator[Advice]:
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    fp8_weights = flags.online_fp8 or model.checkpoint_quantization == "fp8"
    if not gpu.has_fp8 and kv_dtype.startswith("fp8"):
        yield Advice(
            "no_fp8_arithmetic",
            f"The {gpu.name} has no FP8 arithmetic. Whether it can store an FP8 cache depends on "
            f"the backend and release: it failed on an RTX 3090 with 0.11.0 ({_ISSUES}/26431), "
            "and works on an A100 with 0.26.0. Expect more capacity, not more speed.",
        )
    if not gpu.has_fp8 and fp8_weights:
        yield Advice(
            "no_fp8_arithmetic",
            f"The {gpu.name} has no FP8 arithmetic, so Marlin runs FP8 weights with 16-bit "
            "activations. The memory is saved, but errors and speed differ from newer cards'.",
        )
    vision = not flags.language_model_only
    plain = default_backend(gpu, resolve_dtype(model, gpu, flags), version, model, vision)
    chosen = default_backend(gpu, kv_dtype, version, model, vision)
    if chosen != plain and not flags.attention_backend:
        yield Advice(
            "backend_changes",
            f"On this GPU a {kv_dtype} cache also changes the attention backend, from {plain} to "
            f"{chosen}. To compare the dtype alone, pass --attention-backend {chosen} to both.",
        )


def _large_batch(setup: Setup) -> Iterator[Advice]:
    tokens = setup.flags.max_num_batched_tokens or 0
    if tokens <= _USUAL_BATCH_TOKENS:
        return
    peak = overhead(setup).activations.gib
    usual = overhead(setup.with_flags(max_num_batched_tokens=_USUAL_BATCH_TOKENS)).activations.gib
    if peak - usual > _NOTABLE_SHARE_OF_CARD * setup.gpu.memory_gib:
        yield Advice(
            "large_batch",
            f"--max-num-batched-tokens {tokens} makes the activation peak about {peak:.1f} GiB, "
            f"which comes out of the cache. A smaller limit of {_USUAL_BATCH_TOKENS} gives "
            f"{peak - usual:.1f} GiB back, and long prompts still run, in chunks "
            f"({_ISSUES}/28228).",
        )


def loading_peak(model: Model, gpu: Gpu, flags: VllmFlags, version: Version) -> Iterator[Advice]:
    """Older releases hold the 16-bit weights on the GPU while they convert them to FP8."""
    if not flags.online_fp8 or model.checkpoint_quantization:
        return
    gpus = flags.gpu_count
    plain_gib = 2 * model.parameters / gpus / GIB
    if plain_gib < _SAFE_LOADING_SHARE * gpu.memory_gib:
        return
    sizes = f"The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {gpu.memory_gib:.1f} GiB"
    if version >= releases.LAYERWISE_FP8_LOADING:
        yield Advice(
            "loading_peak",
            f"{sizes}. vLLM {version} converts to FP8 layer by layer, so the peak while loading is "
            "only one layer above the FP8 size. Before 0.20, use a prequantized checkpoint.",
        )
    elif version >= releases.STREAMED_FP8_LOADING:
        yield Advice(
            "loading_peak",
            f"{sizes}, and online FP8 has run out of memory while loading such a model on 0.16. "
            f"{_PREQUANTIZED}, or use 0.20 or later, which converts layer by layer.",
        )
    else:
        yield Advice(
            "loading_peak",
            f"{sizes}, and vLLM {version} must fit that peak while loading online FP8. 0.13 and "
            f"0.14 need more still: Qwen2.5-72B ran out of memory on 141 GB ({_ISSUES}/31273). "
            f"{_PREQUANTIZED}, or use 0.20 or later.",
            stops=plain_gib > gpu.memory_gib,
        )
