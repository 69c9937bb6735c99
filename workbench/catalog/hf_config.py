"""Reads a Hugging Face config.json into an `Architecture`, or refuses it."""

import math
from typing import Any

from workbench.catalog import architecture as kinds
from workbench.catalog import patterns
from workbench.catalog.architecture import Architecture, Attention, Experts, Latent, State
from workbench.catalog.dialects import in_common_terms
from workbench.catalog.families import FAMILIES, NESTED_LLAMA
from workbench.catalog.fields import MAX_LAYERS, Fields
from workbench.catalog.quantization_config import read_quantization, with_fp4_experts
from workbench.catalog.towers import read_towers
from workbench.core import notes
from workbench.core.errors import InputError

_EXPERT_COUNTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_ACTIVE_COUNTS = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "top_k_experts",
    "moe_k",
    "moe_topk",
    "moe_top_k",
)
_SHARED_COUNTS = (
    "n_shared_experts",
    "num_shared_experts",
    "moe_num_shared_experts",
    "num_shared_expert",
)
_DTYPES = ("bfloat16", "float16", "float32")
_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "model_max_length")
# What vLLM takes when a config names no limit.
_FALLBACK_LENGTH = 2048


def read_architecture(values: Any) -> Architecture:
    if not isinstance(values, dict):
        raise InputError("it is not a JSON object")
    outer = Fields(values)
    family, config = _language_model(outer)
    config = in_common_terms(config, family)
    hidden = config.size("hidden_size", "n_embd", "d_model")
    count = config.size("num_hidden_layers", "n_layer", "num_layers", default=0)
    count = count or len(patterns.layer_names(config)) or config.size("num_hidden_layers")
    if count > MAX_LAYERS:
        raise InputError(f"it has {count:,} layers, and the planner takes {MAX_LAYERS:,} at most")
    mixers = patterns.mixers(config, family, count)
    experts = _experts(config, family)
    feed_forwards = patterns.feed_forwards(config, family, count, bool(experts.count))
    has_mlp = bool({kinds.DENSE, kinds.DENSE_AND_EXPERTS} & set(feed_forwards))
    towers, assumed = read_towers(outer, family, hidden)
    if config.get(*_LENGTHS) is None:
        assumed.append(
            notes.info(
                "model_note.no_limit",
                "The config names no context limit, so the default is {tokens}.",
                tokens=_FALLBACK_LENGTH,
            )
        )
    names = ("quantization_config", "compression_config")
    quantization = read_quantization((outer if outer.get(*names) else config).section(*names))
    if quantization and quantization.method == "fp8" and config.get("expert_dtype") == "fp4":
        quantization = with_fp4_experts(config)
    latent = {kinds.LATENT, *kinds.COMPRESSION} & set(mixers)
    return Architecture(
        family=family,
        num_layers=count,
        hidden_size=hidden,
        vocab_size=config.size("vocab_size"),
        max_model_len=_max_model_len(config, family),
        length_is_limit=config.get(*_LENGTHS) is not None,
        dtype=_dtype(outer.get("dtype", "torch_dtype") or config.get("dtype", "torch_dtype")),
        tied_embeddings=bool(config.get("tie_embedding", "tie_word_embeddings")),
        other_embedding_parameters=_other_embeddings(config, count, hidden),
        mixers=mixers,
        feed_forwards=feed_forwards,
        mlp_size=_mlp_size(config, family, hidden) if has_mlp else 0,
        mlp_sizes=config.get("_mlp_sizes") if family == "nemotron-nas" else (),
        gated_mlp=config.get("_gated_mlp") is not False,
        double_mlp_in_shared_layers=bool(config.get("use_double_wide_mlp")),
        mtp_layers=min(
            config.size(
                *("mtp_num_hidden_layers", "num_nextn_predict_layers", "_mtp_layers"), default=0
            ),
            MAX_LAYERS,
        ),
        attention=Attention() if config.get("_every_mixer") else _attention(config, mixers, hidden),
        latent=_latent(config) if latent else Latent(),
        state=_state(config, mixers, hidden),
        experts=experts,
        towers=towers,
        quantization=quantization,
        notes=tuple(assumed),
    )


def _language_model(outer: Fields) -> tuple[str, Fields]:
    inner = outer.section("text_config", "llm_config", "language_config")
    model_type = inner.get("model_type") or outer.get("model_type")
    if not model_type:
        raise InputError("it has no model_type, so it is not a model's config.json")
    family = str(model_type).removesuffix("_text")
    if family not in FAMILIES:
        raise InputError(
            f"the planner does not know the architecture {family[:60]!r}, and will not guess how "
            "it caches. The manual's catalogue page lists the families that it knows"
        )
    values = FAMILIES[family] | (NESTED_LLAMA if inner.values and family == "llama" else {})
    tied = {key: value for key, value in outer.values.items() if key == "tie_word_embeddings"}
    return family, Fields(values | tied | dict(inner.values or outer.values))


def _dtype(value: Any) -> str:
    name = str(value).removeprefix("torch.")
    return name if name in _DTYPES else "float32"


def _max_model_len(config: Fields, family: str) -> int:
    length = config.size(*_LENGTHS) if config.get(*_LENGTHS) is not None else _FALLBACK_LENGTH
    rope = config.section("rope_scaling", "rope_parameters")
    kind, factor = rope.get("rope_type", "type"), rope.get("factor")
    if kind not in ("linear", "dynamic", "yarn") or family == "gemma3" or factor is None:
        return length
    if type(factor) not in (int, float) or not 1 <= factor <= 4096:
        raise InputError(f"the rope scaling factor must be from 1 to 4,096, not {factor!r}")
    if kind == "yarn":
        length = rope.size("original_max_position_embeddings", default=0) or length
    return int(length * factor)


def _other_embeddings(config: Fields, count: int, hidden: int) -> int:
    if config.get("_learned_positions"):
        return config.size(*_LENGTHS) * hidden
    width = config.size("hidden_size_per_layer_input", default=0)
    return width and count * width * (config.size("vocab_size_per_layer_input") + 3 * hidden)


def _mlp_size(config: Fields, family: str, hidden: int) -> int:
    if family == "granitemoehybrid":
        return config.size("shared_intermediate_size")
    if family in ("gpt2", "gptj", "gpt_bigcode"):
        return config.size("n_inner", default=4 * hidden)
    size = config.size("intermediate_size_mlp", "block_ff_dim", "intermediate_size", "ffn_dim")
    if config.get("block_auto_adjust_ff_dim"):
        multiple = config.size("block_multiple_of")
        return math.ceil(int(2 * size / 3) / multiple) * multiple
    return size


def _attention(config: Fields, mixers: str, hidden: int) -> Attention:
    heads = config.size("num_attention_heads", "n_head")
    kv_heads = 1 if config.get("multi_query") else config.size("num_key_value_heads", default=0)
    if heads % (kv_heads or heads):
        raise InputError(f"its {heads} attention heads are not a multiple of {kv_heads} KV heads")
    window = 0
    if {kinds.SLIDING, *kinds.COMPRESSION} & set(mixers):
        window = config.size("sliding_window")
    elif kinds.CHUNKED in mixers:
        window = config.size("attention_chunk_size")
    shared = config.size("num_kv_shared_layers", default=0)
    if shared >= len(mixers):
        raise InputError("every layer shares another layer's cache")
    head_dim = config.size("head_dim", "attention_head_dim", default=0) or hidden // heads
    if not head_dim:
        raise InputError(f"it has more attention heads than its hidden size of {hidden}")
    keys_are_values = bool(config.get("attention_k_eq_v"))
    return Attention(
        heads=heads,
        kv_heads=kv_heads or heads,
        head_dim=head_dim,
        window=window,
        full_kv_heads=config.size("_full_kv_heads", default=0)
        or config.size("num_global_key_value_heads", default=0) * keys_are_values,
        full_head_dim=config.size("global_head_dim", default=0),
        full_keys_are_values=keys_are_values,
        output_gate=bool(config.get("attn_output_gate", "mla_use_output_gate")),
        shared_layers=shared,
        value_dim=config.size("_value_dim", default=0),
        sliding_heads=config.size("_sliding_heads", default=0),
        index_dim=config.size("_index_dim", default=0),
        index_heads=config.size("_index_heads", default=0),
        block_size=config.size("_block_size", default=0),
    )


def _latent(config: Fields) -> Latent:
    topk = config.size("index_topk", default=0)
    own_index = "".join("n" if kind == "shared" else "y" for kind in config.words("indexer_types"))
    return Latent(
        kv_rank=config.size("kv_lora_rank"),
        query_rank=config.size("q_lora_rank", default=0),
        rope_dim=config.size("qk_rope_head_dim"),
        plain_dim=config.size("qk_nope_head_dim"),
        value_dim=config.size("v_head_dim"),
        index_dim=topk and config.size("index_head_dim"),
        index_heads=topk and config.size("index_n_heads"),
        index_topk=topk,
        indexed=own_index or "y",
        output_rank=config.size("o_lora_rank", default=0),
        output_groups=config.size("_output_groups", default=0),
    )


def _state(config: Fields, mixers: str, hidden: int) -> State:
    named = config.get("mamba_ssm_dtype", "mamba_ssm_cache_dtype")
    dtype = named if config.get("_reads_state_dtype") and named in _DTYPES else None
    if kinds.DELTA_NET in mixers:
        names = ("num_value_heads", "value_head_dim", "num_key_heads", "key_head_dim")
        heads, head_dim, groups, dim = (config.size(f"linear_{name}") for name in names)
        return State(heads, head_dim, groups, dim, config.size("linear_conv_kernel_dim"), dtype)
    if kinds.KIMI_DELTA in mixers:
        linear = config.section("linear_attn_config")
        heads, dim = linear.size("num_heads"), linear.size("head_dim")
        kernel, gate = linear.size("short_conv_kernel_size"), linear.get("use_full_rank_gate")
        return State(heads, dim, heads, dim, kernel, "float32", full_gate=bool(gate))
    if kinds.CONVOLUTION in mixers:
        return State(heads=hidden, head_dim=1, kernel=config.size("conv_L_cache"))
    if not {kinds.MAMBA1, kinds.MAMBA2, kinds.MAMBA2_BESIDE_FULL} & set(mixers):
        return State()
    dim = config.size("mamba_d_state", "ssm_state_size", "state_size")
    kernel = config.size("mamba_d_conv", "conv_kernel")
    width = config.size("mamba_d_ssm", default=0)
    width = width or config.size("mamba_expand", "expand", default=2) * hidden
    if kinds.MAMBA1 in mixers:
        return State(heads=width, head_dim=1, dim=dim, kernel=kernel)
    heads = config.size("mamba_n_heads", "mamba_num_heads", "num_heads")
    head_dim = width // heads
    if config.get("mamba_d_head", "mamba_head_dim") not in (None, "auto"):
        head_dim = config.size("mamba_d_head", "mamba_head_dim")
    groups = config.size("mamba_n_groups", "n_groups")
    chunk = config.size("mamba_chunk_size", "chunk_size", default=256)
    return State(heads, head_dim, groups, dim, kernel, dtype, chunk)


def _experts(config: Fields, family: str) -> Experts:
    count = config.size(*_EXPERT_COUNTS, default=0)
    if count <= 1 or config.get("enable_moe_block") is False:
        return Experts()
    size = config.size("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    shared = config.size(*_SHARED_COUNTS, default=int(family == "llama4"))
    return Experts(
        count=count,
        active=config.size(*_ACTIVE_COUNTS),
        size=size,
        shared_size=config.size(
            "moe_shared_expert_intermediate_size",
            "shared_expert_intermediate_size",
            "shared_intermediate_size",
            default=shared * size,
        ),
        latent_size=config.size("moe_latent_size", "routed_expert_hidden_size", default=0),
    )
