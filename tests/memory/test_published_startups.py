"""Plans against figures that real vLLM servers logged. Each group names its source."""

import pytest

import workbench

SWEEP = {"vllm_version": "0.19.0", "gpu_memory_utilization": 0.95, "max_model_len": 8192}
HYBRID = {"max_model_len": 262144, "enable_prefix_caching": False}
MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}


# github.com/llm-d-incubation/llm-d-planner, accuracy/results/v0.19.0
@pytest.mark.parametrize(
    ("model", "flags", "weights_gib", "concurrency"),
    [
        ("Llama-3.1-8B-Instruct", {}, 14.99, 58.11),
        ("Llama-3.1-8B-Instruct", {"quantization": "fp8"}, 8.49, 64.61),
        ("Llama-3.1-8B-Instruct", {"tensor_parallel_size": 4}, 3.77, 269.75),
        ("Llama-3.1-8B-Instruct", {"pipeline_parallel_size": 4}, 4.26, 275.54),
        ("Qwen2.5-7B-Instruct", {"kv_cache_dtype": "fp8"}, 14.25, 267.58),
        ("Qwen3-30B-A3B", {}, 56.88, 20.54),
        ("DeepSeek-V2-Lite", {}, 29.43, 183.78),
        ("gemma-3-27b-it", {}, 51.45, 4.46),
        ("gpt-oss-20b", {}, 13.64, 155.75),
    ],
)
def test_an_h100_start_up_from_its_flags_alone(model, flags, weights_gib, concurrency):
    plan = workbench.plan(model, "NVIDIA H100 80GB HBM3", **SWEEP, **flags)
    low, high = plan.max_concurrency_range
    assert plan.weights_gib == pytest.approx(weights_gib, rel=0.02)
    assert plan.max_concurrency == pytest.approx(concurrency, rel=0.03)
    assert low <= concurrency <= high


# github.com/sostrowsk/dgx-spark-local-llm
@pytest.mark.parametrize(
    ("model", "flags", "pool_gib", "block_size", "tokens"),
    [
        ("Qwen3.6-27B", HYBRID | MTP, 80.17, 800, 1_191_213),
        ("Qwen3.6-27B", HYBRID | MTP | {"kv_cache_dtype": "fp8"}, 76.4, 1600, 2_192_477),
        ("gemma-4-26B-A4B", {"max_num_batched_tokens": 2496}, 84.68, 16, 3_912_140),
    ],
)
def test_a_hybrid_layout_from_the_logged_pool(model, flags, pool_gib, block_size, tokens):
    pool = {"kv_cache_memory_bytes": int(pool_gib * 2**30)}
    plan = workbench.plan(model, "GB10", vllm_version="0.25.1", **flags, **pool)
    assert plan.layout.block_size == block_size
    assert plan.kv_tokens == pytest.approx(tokens, rel=0.002)


def test_the_extensible_cache_on_a_t4():
    # github.com/vishalgwu/kv-cache-benchmarks
    flags = {"gpu_memory_utilization": 0.85, "dtype": "float16"}
    plan = workbench.plan("Qwen2.5-1.5B-Instruct", "T4", vllm_version="0.34.0", **flags)
    assert plan.weights_gib == pytest.approx(2.98, rel=0.01)
    assert plan.num_blocks == pytest.approx(4832, rel=0.02)


def test_the_token_line_and_padding_that_0_19_logged_for_gemma_3():
    plan = workbench.plan(
        "gemma-3-27b-it", "H100", **SWEEP, kv_cache_memory_bytes=int(19.53 * 2**30)
    )
    assert plan.logged_kv_tokens == pytest.approx(36_560, rel=0.001)
    assert plan.layout.padding_layers == 8
