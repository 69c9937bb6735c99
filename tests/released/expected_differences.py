"""Where plans and predictions may differ from the released ones, and why.

Each entry is a pattern searched for in `question | model | GPU | release | settings`, a pattern for
the whole of a field's path, and the reason.
"""

ANY = r".*"
# The verdict and its wording, but none of the figures.
WORDS = r"verdict|summary|warnings|suggest.*|reasons|candidates\.\d\.ruled_out"
TIMES = r"(itl|tpot|ttft)_ms|output_tokens_per_s|achieved_bandwidth_gb_s|cache_share|fp8_cache_.*"
# Another backend has other CUDA graphs and kernels. Weights and bytes for each token stay.
BACKEND = (
    r"attention_backend|breakdown_gib\.(attention_cache|cuda_graphs|recurrent_state)|kv_pool_gib"
    r"|(logged_)?kv_tokens|longest_context|max_concurrency.*|num_blocks|(capacity|running)_requests"
    rf"|fits|{TIMES}|{WORDS}"
)

EXPECTED = [
    (
        r"^(speed|recommend|cost) \| (openai/gpt-oss|nvidia/.*NVFP4)",
        r"(.*\.)?variant|sentence|reasons|unmeasured|warnings|answers|candidates\.\d\.ruled_out",
        "A quantized checkpoint's variants are named for its weights, and not bf16.",
    ),
    (
        r"gemma-3-27b-it \| .* \| 0\.35\.0",
        BACKEND,
        "From 0.35, FlashInfer or FlashAttention takes Gemma 3's image tokens, and not Triton.",
    ),
    (
        r"gemma-3-27b-it \| B200 SXM \| 0\.34",
        r"warnings",
        "On Blackwell, 0.34 gives Gemma 3 FlashAttention, which an FP8 cache changes to Triton.",
    ),
    (
        r"gpt-oss-\d+b \| RTX 5090 \| 0\.3[45]",
        BACKEND,
        "From 0.34, FlashInfer takes gpt-oss's attention sinks at compute capability 12.",
    ),
    (
        r"gemma-4-26B-A4B \| (H100|B200) SXM \| 0\.3[45]",
        r"attention_backend",
        "From 0.34, Gemma 4 gets a composite backend on Hopper and Blackwell.",
    ),
    (
        r"gemma-4-26B-A4B \| B200 SXM \| .* nvfp4-weighed",
        BACKEND,
        "With --language-model-only, Gemma 4 no longer needs Triton for image tokens.",
    ),
    (
        r"H100 SXM \| .* nvfp4-weighed",
        BACKEND,
        "FlashAttention reads no nvfp4 cache, and FlashInfer does, on Hopper too.",
    ),
    (
        r"gemma-(2-9b|3-27b-it) \| Tesla T4",
        ANY,
        "vLLM refuses float16 for Gemma 2 and 3, so a card without BF16 runs them in float32.",
    ),
    (
        r"gpt-oss-\d+b \| Tesla T4",
        WORDS,
        "MXFP4 weights need BF16, which the T4 lacks.",
    ),
    (
        r"DeepSeek-V.* \| (Tesla T4|A100 80GB SXM)",
        WORDS,
        "Triton's latent attention, like its other kernels, needs FP8 arithmetic for an FP8 cache.",
    ),
    (
        r"^speed \| .* ngram-gpu$",
        rf"{TIMES}|warnings",
        "ngram_gpu has no draft layer, and the roofline charged for one.",
    ),
    (
        r"^(speed|recommend|cost) \| \S*(FP8|fp8|AWQ|GPTQ|NVFP4|gpt-oss|DeepSeek-(V3|R1)|Kimi-K2)",
        r"warnings|reasons",
        "The sentence on the first half of a variant's name goes, as the name now says it.",
    ),
    (
        r"^(recommend|cost) \| .*(gemma-3-27b-it|gpt-oss-\d+b \| RTX 5090)",
        ANY,
        "These are made of the plans and speeds above, whose backend changed.",
    ),
    (
        r"(Tesla T4|DeepSeek|GLM-5|(SmolLM2|gpt-oss)\S+ \| (?!B200)).* nvfp4-weighed",
        WORDS,
        "0.35 refuses nvfp4 on Turing, with latent attention, and off B200 with sinks or 64 dims.",
    ),
]
