"""The model families that the planner understands, by `model_type`.

Each entry holds what a config may leave out because the family's class in transformers has it as
a default, and, under names that start with `_`, what no field of the config says.
"""

from typing import Any

_TIED = {"tie_word_embeddings": True}
_UNGATED = {"_gated_mlp": False}
_POSITIONS = _UNGATED | _TIED | {"_learned_positions": True}
_WINDOWED = {"_window_everywhere": True}
_GEMMA = _TIED | {"head_dim": 256, "vocab_size": 256000, "max_position_embeddings": 8192}
_QWEN_HYBRID = {"full_attention_interval": 4, "attn_output_gate": True, "head_dim": 256}
_QWEN_3_5 = _QWEN_HYBRID | {"_reads_state_dtype": True}
_STEP = {"head_dim": 128}

FAMILIES: dict[str, dict[str, Any]] = {
    **{
        name: {}
        for name in (
            *("granite", "granitemoe", "granitemoeshared", "internlm2", "internlm3", "olmo"),
            *("olmo2", "olmoe", "stablelm", "seed_oss", "minimax_m2", "exaone", "helium"),
            *("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen3_moe", "qwen3_vl_moe"),
            *("deepseek", "deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2", "kimi_linear"),
            *("glm4_moe", "glm4v_moe", "glm4v", "glm4_moe_lite", "glm_moe_dsa", "hunyuan_v1_dense"),
            *("granitemoehybrid", "bamba", "falcon_h1", "jamba", "mimo", "dots1"),
            *("kimi_vl", "kimi_k25", "mistral4", "hunyuan_v1_moe", "solar_open", "bailing_moe"),
        )
    },
    **dict.fromkeys(("mixtral", "ministral", "ministral3", "phi3", "phimoe"), _WINDOWED),
    **dict.fromkeys(("phi", "gpt_neox", "gptj", "nemotron", "arcee", "apertus"), _UNGATED),
    **dict.fromkeys(("cohere", "smollm3", "minicpm", "ernie4_5", "ernie4_5_moe"), _TIED),
    **{name: {"head_dim": 128} for name in ("qwen3", "qwen3_vl", "glm", "glm4")},
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), _QWEN_3_5),
    "qwen3_next": _QWEN_HYBRID | {"_mtp_layers": 1},
    "llama": {},
    "mistral": _WINDOWED,
    "starcoder2": _WINDOWED | _UNGATED | _TIED,
    "gpt2": _POSITIONS,
    "gpt_bigcode": _POSITIONS | {"multi_query": True},
    "opt": _POSITIONS,
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma3": _GEMMA
    | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6}
    | {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096},
    "gemma3n": _GEMMA | {"sliding_window_pattern": 5},
    "gemma4": _GEMMA | {"sliding_window_pattern": 6, "global_head_dim": 512},
    "cohere2": _TIED | {"sliding_window_pattern": 4},
    "olmo3": {"sliding_window_pattern": 4},
    "exaone4": {"sliding_window_pattern": 4},
    "exaone_moe": {"sliding_window_pattern": 4},
    "gpt_oss": {"sliding_window_pattern": 2, "head_dim": 64},
    "llama4": {"attention_chunk_size": 8192, "no_rope_layer_interval": 4},
    "nemotron_h": _UNGATED | {"_reads_state_dtype": True, "mamba_ssm_cache_dtype": "float32"},
    "lfm2": _TIED,
    "lfm2_moe": _TIED,
    "mamba": _TIED | {"_every_mixer": "m"},
    "falcon_mamba": _TIED | {"_every_mixer": "m"},
    "mamba2": {"_every_mixer": "M"},
    "mimo_v2_flash": {},
    "nemotron-nas": {},
    "deepseek_v4": {"expert_dtype": "fp4"},
    **{name: {} for name in ("minimax_m3", "minimax_m3_vl")},
    **dict.fromkeys(("step3p5", "step3p7"), _STEP),
}

# Where a checkpoint's experts are not under `mlp`, so that a pattern for `mlp` leaves them alone.
STORED_NAMES = {
    "gemma4": {"mlp.experts": "experts"},
    "kimi_linear": {
        "mlp.experts": "block_sparse_moe.experts",
        "mlp.shared_experts": "block_sparse_moe.shared_experts",
        "mlp.latent_proj": "block_sparse_moe.routed_expert_down_proj",
        "linear_attn": "self_attn",
    },
    **{
        name: {"mlp.experts": "block_sparse_moe.experts"}
        for name in ("minimax_m3", "minimax_m3_vl")
    },
    **{
        name: {"mlp.experts.0": "moe", "mlp.shared_experts": "share_expert"}
        for name in ("step3p5", "step3p7")
    },
}

# LLaVA's configs name only what differs from Llama 2 7B.
NESTED_LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
}
