"""The layout of generated models against official vLLM 0.36's own planning functions."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

import workbench
from workbench.catalog import model_from_config

KINDS = (
    "full",
    "skipped",
    "sliding",
    "wide",
    "shared",
    "chunked",
    "latent",
    "sparse",
    "gdn",
    "mamba",
    "compressed",
    "indexed",
    "narrow_values",
)
CASES_OF_EACH_KIND = 30


def generated_case(kind, pick):
    count, period = pick(range(12, 63)), pick([2, 3, 4, 6])

    def mixed(other, full="full_attention"):
        return [full if (index + 1) % period == 0 else other for index in range(count)]

    sliding = {"layer_types": mixed("sliding_attention"), "sliding_window": pick([128, 1000, 4096])}
    latent = {"model_type": "deepseek_v3", "kv_lora_rank": pick([256, 512]), "q_lora_rank": 512}
    latent |= {"qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
    config = {
        "model_type": "llama",
        "num_hidden_layers": count,
        "layer_types": ["full_attention"] * count,
        "hidden_size": 1024,
        "intermediate_size": 2048,
        "vocab_size": 32000,
        "max_position_embeddings": 2**17,
        "num_attention_heads": 32,
        "num_key_value_heads": pick([1, 2, 4, 8, 32]),
        "head_dim": pick([64, 96, 128, 256]),
    } | {
        "sliding": sliding,
        "shared": sliding | {"num_kv_shared_layers": pick([2, 3, 4])},
        "wide": sliding
        | {"model_type": "gemma4_text", "attention_k_eq_v": True, "global_head_dim": 512}
        | {"num_global_key_value_heads": pick([1, 2, 4])},
        "chunked": {"model_type": "llama4_text", "layer_types": mixed("chunked_attention")}
        | {"attention_chunk_size": pick([2048, 8192])},
        "latent": latent,
        "sparse": latent | {"index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32},
        "gdn": {"model_type": "qwen3_5_text", "layer_types": mixed("linear_attention")}
        | {"linear_num_key_heads": 16, "linear_num_value_heads": pick([16, 32, 48])}
        | {"linear_key_head_dim": 128, "linear_value_head_dim": pick([64, 128])}
        | {"linear_conv_kernel_dim": 4, "mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1},
        "mamba": {"model_type": "granitemoehybrid", "layer_types": mixed("mamba", "attention")}
        | {"mamba_n_heads": pick([48, 64]), "mamba_d_head": 64, "mamba_n_groups": pick([1, 8])}
        | {"mamba_d_state": 128, "mamba_d_conv": 4, "shared_intermediate_size": 1024},
    }.get(kind, {})
    if kind == "compressed":
        first = pick([[0, 0], [128, 128], []])
        config |= {"model_type": "deepseek_v4", "num_key_value_heads": 1, "head_dim": 512}
        config |= {"compress_ratios": first + [4, 128] * count, "sliding_window": 128}
        config |= {"qk_rope_head_dim": 64, "q_lora_rank": 512, "o_lora_rank": 512, "o_groups": 8}
        config |= {"index_topk": 512, "index_head_dim": 128, "index_n_heads": 32}
    if kind == "indexed":
        sparse = {"sparse_attention_freq": [0] * period + [1] * count, "sparse_index_dim": 128}
        sparse["sparse_num_index_heads"] = 4
        config |= {"model_type": "minimax_m3_vl", "sparse_attention_config": sparse}
    if kind == "narrow_values":
        config |= sliding | {"model_type": "mimo_v2_flash", "head_dim": 192, "v_head_dim": 128}
        config |= {"swa_num_key_value_heads": pick([4, 8]), "num_key_value_heads": pick([2, 4])}
        config["hybrid_layer_pattern"] = [int("sliding" in name) for name in config["layer_types"]]
    flags = {
        "tensor_parallel_size": pick([1, 2, 4, 8]),
        "pipeline_parallel_size": pick([1, 1, 2, 3]),
        "max_model_len": pick(range(100, 30_000)),
        "max_num_batched_tokens": pick([2048, 8192]),
        "kv_cache_dtype": {"skipped": "fp8", "sparse": "auto"}.get(kind, pick(["auto", "fp8"])),
        "enable_prefix_caching": pick([True, False]),
        "kv_cache_memory_bytes": pick(range(70 * 2**30, 100 * 2**30)),
    }
    if kind == "skipped":
        flags["kv_cache_dtype_skip_layers"] = ["0", str(pick(range(1, count)))]
    drafts = pick([0, 1, 3]) if kind == "gdn" else 0
    if drafts:
        flags["speculative_config"] = {"method": "mtp", "num_speculative_tokens": drafts}
    return {"config": config, "flags": flags, "drafts": drafts}


@pytest.mark.slow
def test_generated_shapes_get_the_block_counts_of_vllm(official_vllm):
    pick = random.Random(0).choice
    cases = [generated_case(kind, pick) for kind in KINDS for _ in range(CASES_OF_EACH_KIND)]
    done = subprocess.run(
        [official_vllm, str(Path(__file__).with_name("vllm_oracle.py"))],
        input=json.dumps(cases),
        capture_output=True,
        text=True,
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"},
    )
    assert done.returncode == 0, done.stderr[-3000:]
    for case, theirs in zip(cases, json.loads(done.stdout.splitlines()[-1]), strict=True):
        model = model_from_config(case["config"], "generated")
        plan = workbench.plan(model, "H200", vllm_version="0.36.0", **case["flags"])
        ours = {
            "block_size": plan.layout.block_size,
            "num_blocks": plan.num_blocks,
            "groups": len(plan.layout.groups),
            "request_blocks": plan.layout.request_blocks(plan.max_model_len),
        }
        assert ours == theirs, case
