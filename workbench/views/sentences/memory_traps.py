"""The traps of a precision setting, and what a plan assumed."""

from workbench.core.words import Sentence

_COPIED = (
    "copied across the {tp} tensor-parallel GPUs, so more GPUs do not shrink the cache on each. "
    "Pipeline stages do."
)
_ALREADY_FP8 = (
    "Your baseline may already be FP8: this checkpoint turns --kv-cache-dtype auto into "
    "{kv_dtype}. "
)
_CHECK_DTYPE = (
    "Check the dtype that the engine resolved before you compare "
    "(github.com/vllm-project/vllm/issues/34752)."
)


def _assumed_weights(quantization: str, typical: bool) -> str:
    planned = f"typical {quantization}" if typical else "16-bit"
    return (
        f"The config does not describe {quantization} weights. The plan takes {planned} weights. "
        "Name the quantized checkpoint for an exact figure."
    )


TRAPS: dict[str, Sentence] = {
    "copied_cache.latent": "The latent cache is " + _COPIED,
    "copied_cache.heads": "{kv_heads} KV heads are " + _COPIED,
    "cold_compile": (
        "This is a first start. With a warm compile cache, a restart can have up to {gain_gib:.1f} "
        "GiB more cache."
    ),
    "little_headroom": (
        "Only about {free_gib:.1f} GiB of the card stays free, so warm-up may run out of memory. "
        "If it does, lower --gpu-memory-utilization or --max-num-seqs."
    ),
    "unplanned": (
        "The plan does not count {flags:commas}, so the real cache may be smaller or larger. The "
        "command keeps every such flag."
    ),
    "expert_buffers": (
        "GPUs that share experts also keep buffers to exchange tokens. The estimate may miss some "
        "GiB of them, so compare it with a start-up log."
    ),
    "offload": (
        "{moved_gib:.1f} GiB of each GPU's weights stay in CPU memory. Every step reads them from "
        "there, so expect much slower output."
    ),
    "offload.converted": (
        "--cpu-offload-gb is planned to save nothing here, since vLLM 0.35 does not offload "
        "weights that it converts to FP8 while loading. Use a prequantized checkpoint."
    ),
    "yarn_leaves_limit": (
        "YaRN stretches this model to {limit_tokens:,} tokens, but vLLM {version} still stops at "
        "{default_tokens:,}. A longer --max-model-len starts only with "
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1, which the printed command then sets."
    ),
    "beyond_positions": (
        "The model has positions for {limit_tokens:,} tokens. vLLM starts with a longer context, "
        "but a longer request can give nonsense or crash it. Use rope scaling."
    ),
    "no_bitsandbytes": (
        "vLLM {version} has no bitsandbytes loader of its own, so it starts only if a plugin adds "
        "one. Releases up to 0.27 have it."
    ),
    "padding": "vLLM pads its cache groups with {layers} empty layers, which take memory.",
    "model_note": "{note}",  # as the catalogue has it
    "model_note.tower": (
        "The config does not give the size of the {kind} tower, so the weights leave it out. Plan "
        "from the model's folder or Hugging Face id, or give the weights."
    ),
    "model_note.no_limit": "The config names no context limit, so the default is {tokens}.",
    "model_note.blanket_pattern": (
        "The config's pattern {pattern} would leave no layer quantized, so it is left out."
    ),
    "estimated_memory": (
        "The {gpu}'s usable {memory_gib:.2f} GiB is estimated. For CUDA's own total, run "
        "torch.cuda.mem_get_info() and give it as the GPU's memory."
    ),
    "unknown_gpu": "Backends and overhead for {gpu} are assumed to be an NVIDIA Ada card's.",
    "unified_memory": (
        "This GPU shares its memory with the system, so other programs shrink the cache."
    ),
    "extensible_cache": (
        "This plan relies on the extensible cache, the default from vLLM 0.34. It follows the "
        "source, but was checked against only one public 0.34 log, and no 0.35 log."
    ),
    "unknown_release": (
        "vLLM {version} is outside the releases known. Its defaults are taken from {nearest}."
    ),
    "assumed_draft": (
        "The draft model is unknown, so it is planned as one dense layer, like an EAGLE head."
    ),
    "measured_overhead": (
        "The overhead is moved by {overhead_shift_gib:+.2f} GiB to match your logs."
    ),
    "already_quantized": (
        "This checkpoint is already {stored}, and vLLM will not convert it to FP8."
    ),
    "assumed_weights": _assumed_weights,
    "checkpoint_fp8_cache": _ALREADY_FP8
    + "Pass --kv-cache-dtype bfloat16 for a 16-bit cache. "
    + _CHECK_DTYPE,
    "checkpoint_fp8_cache.forced": _ALREADY_FP8
    + "vLLM {version} does so even over an explicit bfloat16. "
    + _CHECK_DTYPE,
    "known_collapse": (
        "Qwen2 and Qwen2.5 models have collapsed into nonsense with an FP8 cache "
        "(github.com/QwenLM/Qwen3/issues/840). Compare with a BF16 cache first. If it breaks, stay "
        "on BF16, or calibrate scales or skip layers and compare again."
    ),
    "warmup_scales": (
        "Avoid warm-up calibration (--calculate-kv-scales) on a model with recurrent layers: "
        "scales from the dummy pass corrupted output without an error "
        "(github.com/vllm-project/vllm/issues/37554). Use a scale of 1.0 or scales from a data "
        "set, and record where they came from."
    ),
    "e5m2": (
        "fp8_e5m2 keeps one bit less of each value than fp8, FlashAttention refuses it, and it has "
        "silently corrupted output (github.com/vllm-project/vllm/issues/41343). Prefer fp8."
    ),
    "token_line": (
        "For a hybrid model, the “GPU KV cache size” line of vLLM {version} understates the "
        "capacity. Use its maximum concurrency times the context instead "
        "(github.com/vllm-project/vllm/issues/40691)."
    ),
    "skip_matches_nothing": (
        "Skipping {layers:commas} matches no attention layer, and vLLM will not say so."
    ),
    "no_fp8_arithmetic.cache": (
        "The {gpu} has no FP8 arithmetic. Whether it can store an FP8 cache depends on the backend "
        "and release: it failed on an RTX 3090 with 0.11.0 "
        "(github.com/vllm-project/vllm/issues/26431), and works on an A100 with 0.26.0. Expect "
        "more capacity, not more speed."
    ),
    "no_fp8_arithmetic.weights": (
        "The {gpu} has no FP8 arithmetic, so Marlin runs FP8 weights with 16-bit activations. The "
        "memory is saved, but errors and speed differ from newer cards'."
    ),
    "backend_changes": (
        "On this GPU a {kv_dtype} cache also changes the attention backend, from {plain} to "
        "{chosen}. To compare the dtype alone, pass --attention-backend {chosen} to both."
    ),
    "large_batch": (
        "--max-num-batched-tokens {tokens} makes the activation peak about {peak_gib:.1f} GiB, "
        "which comes out of the cache. A smaller limit of {usual_tokens} gives {gain_gib:.1f} GiB "
        "back, and long prompts still run, in chunks (github.com/vllm-project/vllm/issues/28228)."
    ),
    "loading_peak.layerwise": (
        "The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {card_gib:.1f} GiB. vLLM "
        "{version} converts to FP8 layer by layer, so the peak while loading is only one layer "
        "above the FP8 size. Before 0.20, use a prequantized checkpoint."
    ),
    "loading_peak.streamed": (
        "The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {card_gib:.1f} GiB, and online "
        "FP8 has run out of memory while loading such a model on 0.16. Serve a prequantized FP8 "
        "checkpoint, such as one made with llm-compressor, or use 0.20 or later, which converts "
        "layer by layer."
    ),
    "loading_peak.whole": (
        "The 16-bit weights take {plain_gib:.1f} GiB of this GPU's {card_gib:.1f} GiB, and vLLM "
        "{version} must fit that peak while loading online FP8. 0.13 and 0.14 need more still: "
        "Qwen2.5-72B ran out of memory on 141 GB (github.com/vllm-project/vllm/issues/31273). "
        "Serve a prequantized FP8 checkpoint, such as one made with llm-compressor, or use 0.20 or "
        "later."
    ),
}
