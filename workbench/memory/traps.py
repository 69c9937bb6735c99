"""Known traps of a precision setting. They need no memory plan, so any page can show them."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import is_fp8, is_plain
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backends import NO_BACKEND
from workbench.memory.overhead import overhead
from workbench.memory.refusals import refusals
from workbench.memory.settings import resolve_dtype, resolve_kv_dtype, select_backends
from workbench.memory.setup import GIB, Setup

# Above this share of the card, a published RTX 5090 comparison advises a ready FP8 checkpoint.
_SAFE_LOADING_SHARE = 0.6
_USUAL_BATCH_TOKENS = 8192
_NOTABLE_SHARE_OF_CARD = 0.02


def precision_warnings(
    model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> list[Note]:
    """What to know before serving with these flags. What stops vLLM comes first."""
    found = [*refusals(model, gpu, flags, version), *_cache(model, gpu, flags, version)]
    if gpu:
        found += [*_card(model, gpu, flags, version), *loading_peak(model, gpu, flags, version)]
        found += _large_batch(Setup(model, gpu, flags, version))
    return sorted(found, key=lambda note: not note.stops)


def _cache(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> Iterator[Note]:
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    quantized = not is_plain(kv_dtype)
    if quantized and is_plain(flags.kv_cache_dtype) and not model.has_compressed_attention:
        if version < releases.EXPLICIT_BFLOAT16_WINS:
            yield notes.warning(
                "checkpoint_fp8_cache.forced", _say_already_fp8, kv_dtype=kv_dtype, version=version
            )
        else:
            yield notes.warning("checkpoint_fp8_cache", _say_already_fp8, kv_dtype=kv_dtype)
    if kv_dtype == "fp8_e5m2":
        yield notes.warning(
            "e5m2",
            "fp8_e5m2 keeps one bit less of each value than fp8, and FlashAttention refuses it. "
            "Prefer fp8.",
        )
    mixed = model.has_recurrent_layers or len({layer.window for layer in model.layers}) > 1
    if mixed and version < releases.TOKENS_FROM_CONCURRENCY:
        yield notes.warning(
            "token_line",
            "For a hybrid model, the “GPU KV cache size” line of vLLM {version} understates the "
            "capacity. Use its maximum concurrency times the context instead "
            "(github.com/vllm-project/vllm/issues/40691).",
            version=version,
        )
    yield from _skipped_layers(model, flags)


def _say_already_fp8(kv_dtype: str, version: Version | None = None) -> str:
    way_out = "Pass --kv-cache-dtype bfloat16 for a 16-bit cache."
    if version:
        way_out = f"vLLM {version} does so even over an explicit bfloat16."
    return (
        "Your baseline may already be FP8: this checkpoint turns --kv-cache-dtype auto into "
        f"{kv_dtype}. {way_out} Check the dtype that the engine resolved before you compare "
        "(github.com/vllm-project/vllm/issues/34752)."
    )


def _skipped_layers(model: Model, flags: VllmFlags) -> Iterator[Note]:
    if not flags.kv_cache_dtype_skip_layers:
        return
    attending = {str(index) for index, layer in enumerate(model.layers) if layer.kv_heads}
    attending |= {"sliding_window" for layer in model.layers if layer.kind == "sliding"}
    if idle := [word for word in flags.kv_cache_dtype_skip_layers if word not in attending]:
        yield notes.warning(
            "skip_matches_nothing",
            "Skipping {layers:commas} matches no attention layer, and vLLM will not say so.",
            layers=tuple(idle),
        )


def _card(model: Model, gpu: Gpu, flags: VllmFlags, version: Version) -> Iterator[Note]:
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    fp8_weights = flags.online_fp8 or model.checkpoint_quantization == "fp8"
    if not gpu.has_fp8 and is_fp8(kv_dtype):
        yield notes.warning(
            "no_fp8_arithmetic.cache",
            "The {gpu} has no FP8 arithmetic. Whether it can store an FP8 cache depends on the "
            "backend and release: it failed on an RTX 3090 with 0.11.0 "
            "(github.com/vllm-project/vllm/issues/26431), and works on an A100 with 0.26.0. "
            "Expect a gain from holding more requests at once, and not for one request alone.",
            gpu=gpu.name,
        )
    if not gpu.has_fp8 and fp8_weights:
        yield notes.warning(
            "no_fp8_arithmetic.weights",
            "The {gpu} has no FP8 arithmetic, so Marlin runs FP8 weights with 16-bit activations. "
            "The memory is saved, but errors and speed differ from newer cards'.",
            gpu=gpu.name,
        )
    unquantized = replace(flags, kv_cache_dtype=resolve_dtype(model, gpu, flags))
    plain = select_backends(model, gpu, unquantized, version).backend
    chosen = select_backends(model, gpu, flags, version).backend
    if chosen != plain and NO_BACKEND not in (chosen, plain):
        yield notes.warning(
            "backend_changes",
            "On this GPU a {kv_dtype} cache also changes the attention backend, from {plain} to "
            "{chosen}. To compare the dtype alone, pass --attention-backend {chosen} to both.",
            kv_dtype=kv_dtype,
            plain=plain,
            chosen=chosen,
        )


def _large_batch(setup: Setup) -> Iterator[Note]:
    tokens = setup.flags.max_num_batched_tokens or 0
    if tokens <= _USUAL_BATCH_TOKENS:
        return
    peak = overhead(setup).activations.gib
    usual = overhead(setup.with_flags(max_num_batched_tokens=_USUAL_BATCH_TOKENS)).activations.gib
    if peak - usual > _NOTABLE_SHARE_OF_CARD * setup.gpu.memory_gib:
        yield notes.warning(
            "large_batch",
            "--max-num-batched-tokens {tokens} makes the activation peak about {peak_gib:.1f} "
            "GiB, which comes out of the cache. A smaller limit of {usual_tokens} gives "
            "{gain_gib:.1f} GiB back, and long prompts still run, in chunks "
            "(github.com/vllm-project/vllm/issues/28228).",
            tokens=tokens,
            peak_gib=peak,
            usual_tokens=_USUAL_BATCH_TOKENS,
            gain_gib=peak - usual,
        )


def loading_peak(model: Model, gpu: Gpu, flags: VllmFlags, version: Version) -> Iterator[Note]:
    """Older releases hold the 16-bit weights on the GPU while they convert them to FP8."""
    if not flags.online_fp8 or model.checkpoint_quantization:
        return
    gpus = flags.gpu_count if model.num_experts else flags.gpus_per_engine
    plain_gib = 2 * model.parameters / gpus / GIB
    if plain_gib < _SAFE_LOADING_SHARE * gpu.memory_gib:
        return
    card_gib = gpu.memory_gib
    if version >= releases.LAYERWISE_FP8_LOADING:
        yield notes.warning(
            "loading_peak.layerwise",
            "The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {card_gib:.1f} GiB. vLLM "
            "{version} converts to FP8 layer by layer, so the peak while loading is only one "
            "layer above the FP8 size. Before 0.20, use a prequantized checkpoint.",
            plain_gib=plain_gib,
            card_gib=card_gib,
            version=version,
        )
    elif version >= releases.STREAMED_FP8_LOADING:
        yield notes.warning(
            "loading_peak.streamed",
            "The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {card_gib:.1f} GiB, and "
            "online FP8 has run out of memory while loading such a model on 0.16. Serve a "
            "prequantized FP8 checkpoint, such as one made with llm-compressor, or use 0.20 or "
            "later, which converts layer by layer.",
            plain_gib=plain_gib,
            card_gib=card_gib,
        )
    else:
        peak = notes.warning(
            "loading_peak.whole",
            "The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {card_gib:.1f} GiB, and "
            "vLLM {version} must fit that peak while loading online FP8. 0.13 and 0.14 need more "
            "still: Qwen2.5-72B ran out of memory on 141 GB "
            "(github.com/vllm-project/vllm/issues/31273). Serve a prequantized FP8 checkpoint, "
            "such as one made with llm-compressor, or use 0.20 or later.",
            plain_gib=plain_gib,
            card_gib=card_gib,
            version=version,
        )
        yield replace(peak, severity="stop") if plain_gib > card_gib else peak
