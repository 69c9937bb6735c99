"""Runs in official vLLM 0.36's environment: lays out the cases on standard input with its code.

It takes only a config's own fields, so that nothing here depends on the workbench's reading.
"""

import contextlib
import json
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from vllm.config import CacheConfig
from vllm.distributed.utils import get_pp_indices
from vllm.model_executor.layers.mamba.mamba_utils import MambaStateShapeCalculator as Shapes
from vllm.platforms.interface import Platform
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec, MLAAttentionSpec

BACKEND = SimpleNamespace(
    get_supported_kernel_block_sizes=lambda *_: [MultipleOf(16)], customize_spec=lambda spec: spec
)


class Loose(SimpleNamespace):
    """A stand-in config, in which every feature that a case does not set is off."""

    def __getattr__(self, name):
        return None


def state(config, tp, drafts):
    if "linear_num_key_heads" in config:
        names = ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim")
        sizes = [config[f"linear_{name}"] for name in (*names, "conv_kernel_dim")]
        return Shapes.gated_delta_net_state_shape(tp, *sizes, drafts), (
            torch.bfloat16,
            torch.float32,
        )
    heads, dim = config["mamba_n_heads"], config["mamba_d_head"]
    sizes = (heads * dim, config["mamba_n_groups"], heads, dim, config["mamba_d_state"], 4)
    return Shapes.mamba2_state_shape(tp, *sizes, drafts), (torch.bfloat16, torch.bfloat16)


def vllm_config(case):
    config, flags = case["config"], case["flags"]
    tp, pp = flags["tensor_parallel_size"], flags["pipeline_parallel_size"]
    cache = CacheConfig(
        cache_dtype=flags["kv_cache_dtype"], enable_prefix_caching=flags["enable_prefix_caching"]
    )
    cache.kv_cache_layout = "LBHNC"
    # What these families' attention backends ask for.
    if "compress_ratios" in config:
        cache.kv_cache_layout, cache.block_size, cache.cache_dtype = "BLHNC", 256, "fp8_ds_mla"
    if "sparse_attention_config" in config:
        cache.block_size = 128
    model = Loose(
        max_model_len=flags["max_model_len"],
        dtype=torch.bfloat16,
        get_num_kv_heads=lambda _: max(1, config["num_key_value_heads"] // tp),
        get_head_size=lambda: config["head_dim"],
    )
    return Loose(
        model_config=model,
        cache_config=cache,
        scheduler_config=Loose(),
        attention_config=Loose(),
        parallel_config=Loose(
            tensor_parallel_size=tp, pipeline_parallel_size=pp, decode_context_parallel_size=1
        ),
        max_in_flight_tokens=flags["max_num_batched_tokens"] * (pp + 1),
        num_reprefillable_tokens=0,
    )


def align_blocks(settings, shapes, dtypes):
    model = SimpleNamespace(
        get_mamba_state_shape_from_config=lambda _: shapes,
        get_mamba_state_dtype_from_config=lambda _: dtypes,
    )
    with (
        mock.patch("vllm.model_executor.models.ModelRegistry") as registry,
        mock.patch("vllm.config.vllm.set_current_vllm_config", contextlib.nullcontext),
        mock.patch.object(Platform, "_find_non_ssm_backends", lambda _: [BACKEND]),
        mock.patch(
            "vllm.model_executor.layers.mamba.abstract.get_mamba_prefill_checkpoint_alignment",
            lambda _: 1,
        ),
    ):
        registry.resolve_model_cls.return_value = (model, None)
        Platform._align_hybrid_block_size(settings, BACKEND)


def compressed_caches(config, settings, ratio):
    """DeepSeek-V4's own classes describe its caches."""
    from vllm.models.deepseek_v4 import attention, compressor
    from vllm.v1.attention.backends.mla.sparse_swa import DeepseekV4SWACache

    dim, cache = config["head_dim"], settings.cache_config
    settings.compilation_config = Loose(static_forward_context={})
    current = {"get_current_vllm_config": lambda: settings}
    with (
        mock.patch.multiple(attention, **current),
        mock.patch.multiple(compressor, **current),
        mock.patch.multiple(sys.modules[DeepseekV4SWACache.__module__], **current),
    ):
        parts = [DeepseekV4SWACache(dim, config["sliding_window"], torch.uint8, "window", cache)]
        if ratio:
            width = 2 * (1 + (ratio == 4))
            parts.append(compressor.CompressorStateCache(width * dim, torch.float32, ratio, "a"))
        if ratio == 4:
            parts.append(attention.DeepseekV4IndexerCache(132, torch.uint8, "index", cache, ratio))
            parts.append(compressor.CompressorStateCache(width * 128, torch.float32, ratio, "b"))
    yield from (part.get_kv_cache_config(settings) for part in parts)
    if ratio:
        layer = Loose(compress_ratio=ratio, kv_cache_dtype=cache.cache_dtype, head_dim=dim)
        yield attention.DeepseekV4Attention.get_kv_cache_config(layer, settings)


def layer_caches(case, settings, index, kind):
    config, cache = case["config"], settings.cache_config
    tp, block = case["flags"]["tensor_parallel_size"], cache.block_size
    skipped = str(index) in case["flags"].get("kv_cache_dtype_skip_layers", ())
    dtype = torch.uint8 if cache.cache_dtype == "fp8" and not skipped else torch.bfloat16
    if kind in ("linear_attention", "mamba"):
        shapes, dtypes = state(config, tp, case["drafts"])
        spec = MambaSpec(
            shapes=shapes,
            dtypes=dtypes,
            block_size=block,
            page_size_padded=cache.mamba_page_size_padded,
        )
        yield managers.MambaManager.layer_config(
            spec,
            enable_prefix_caching=cache.enable_prefix_caching,
            num_speculative_blocks=case["drafts"],
            num_prefill_checkpoint_blocks=int(cache.enable_prefix_caching),
            prefill_checkpoint_alignment=1 if cache.enable_prefix_caching else None,
        )
    elif "compress_ratios" in config:
        yield from compressed_caches(config, settings, config["compress_ratios"][index])
    elif "kv_lora_rank" in config:
        widths = [(config["kv_lora_rank"] + config["qk_rope_head_dim"], dtype)]
        widths += [(132, torch.uint8)] * ("index_topk" in config)
        for width, each in widths:
            spec = MLAAttentionSpec(block_size=block, num_kv_heads=1, head_size=width, dtype=each)
            yield managers.FullAttentionManager.layer_config(spec)
    else:
        wide = kind == "full_attention" and "global_head_dim" in config
        heads = config["num_global_key_value_heads" if wide else "num_key_value_heads"]
        size = config["global_head_dim" if wide else "head_dim"]
        if kind == "sliding_attention":
            heads = config.get("swa_num_key_value_heads", heads)
        spec = AttentionSpec(
            block_size=block,
            num_kv_heads=max(1, heads // tp),
            head_size=size,
            head_size_v=config.get("v_head_dim", size),
            dtype=dtype,
        )
        sparse = config.get("sparse_attention_config")
        if sparse and sparse["sparse_attention_freq"][index]:
            keys = MLAAttentionSpec(
                block_size=block,
                num_kv_heads=1,
                head_size=sparse["sparse_index_dim"],
                dtype=torch.bfloat16,
            )
            yield managers.FullAttentionManager.layer_config(keys)
        if kind == "sliding_attention":
            window = config["sliding_window"]
            yield managers.SlidingWindowManager.layer_config(spec, sliding_window=window)
        elif kind == "chunked_attention":
            chunk = config["attention_chunk_size"]
            yield managers.ChunkedLocalAttentionManager.layer_config(
                spec, attention_chunk_size=chunk
            )
        else:
            yield managers.FullAttentionManager.layer_config(spec)


def lay_out(case):
    config, flags, settings = case["config"], case["flags"], vllm_config(case)
    kinds, pp = config["layer_types"], flags["pipeline_parallel_size"]
    if {"linear_attention", "mamba"} & set(kinds):
        align_blocks(settings, *state(config, flags["tensor_parallel_size"], case["drafts"]))
    caching = len(kinds) - config.get("num_kv_shared_layers", 0)
    stages = []
    for rank in range(pp):
        own = [(i, kinds[i]) for i in range(*get_pp_indices(len(kinds), rank, pp)) if i < caching]
        own += [(len(kinds), "full_attention")] * (case["drafts"] > 0 and rank == pp - 1)
        stages.append(
            {
                f"layers.{index}.{part}": cache
                for index, kind in own
                for part, cache in enumerate(layer_caches(case, settings, index, kind))
            }
        )
    builder = planning.DefaultKVCacheConfigBuilder()
    with mock.patch.object(planning, "get_kv_cache_config_builder", lambda _: builder):
        groups = planning.get_global_kv_cache_groups(settings, stages)
        pools = [flags["kv_cache_memory_bytes"]] * pp
        result = planning.plan_kv_cache(settings, stages, pools, groups)[0]
    return {
        "block_size": settings.cache_config.block_size,
        "num_blocks": result.num_blocks,
        "groups": len(groups),
        "request_blocks": sum(g.max_allocated_blocks_per_request(settings) for g in groups),
    }


if __name__ == "__main__":
    print("\n" + json.dumps([lay_out(case) for case in json.load(sys.stdin)]))
