"""Where plans may differ from the released ones, and why.

Each entry is a pattern searched for in `model | GPU | release | settings`, a pattern for the whole
of a field's name, and the reason.
"""

SIZES = r"kv_bytes_per_token|request_gib|block_gib"

EXPECTED = [
    (
        r"gemma-3-27b-it \| .* \| 0\.35\.0",
        "attention_backend",
        "From 0.35, FlashInfer or FlashAttention takes Gemma 3's image tokens, and not Triton.",
    ),
    (
        r"gpt-oss-\d+b \| RTX 5090 \| 0\.3[45]",
        "attention_backend",
        "From 0.34, FlashInfer takes gpt-oss's attention sinks at compute capability 12.",
    ),
    (
        r"gemma-4-26B-A4B \| (H100|B200) SXM \| 0\.3[45]",
        "attention_backend",
        "From 0.34, Gemma 4 gets a composite backend on Hopper and Blackwell.",
    ),
    ("nvfp4-weighed", "attention_backend", "Only FlashInfer reads an nvfp4 cache."),
    (
        r"gemma-(2-9b|3-27b-it) \| Tesla T4",
        rf"weights_gib|kv_cache_dtype|{SIZES}",
        "vLLM refuses float16 for Gemma 2 and 3, so a card without BF16 runs them in float32.",
    ),
    (
        r"Mixtral.* skip-pp2",
        "weights_gib",
        "Mixtral loads the embedding table and the output head on every pipeline stage.",
    ),
    (
        r"Qwen3-32B \| Tesla T4 .* skip-pp2",
        SIZES,
        "A plan shows the stage with the least room, and later stages hold receive buffers.",
    ),
]
