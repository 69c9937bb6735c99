"""DeepSeek-V4's cache, and the cards and releases that cannot run a model."""

import pytest

import workbench
from workbench.catalog import load_model

V4 = "DeepSeek-V4-Flash"


def stops(model, gpu, version="0.35", **flags):
    plan = workbench.plan(model, gpu, vllm_version=version, max_model_len=4096, **flags)
    return {note.key for note in plan.problems}


def test_deepseek_v4_has_4_bit_experts_and_pages_of_its_own():
    model = load_model(V4)
    assert model.parameters == pytest.approx(284e9, rel=0.002)
    assert model.checkpoint_quantization == "mxfp4"
    plan = workbench.plan(model, "H200", tensor_parallel_size=4, vllm_version="0.35")
    # Of its 43 layers, 21 keep an entry and an index key for 4 tokens, and 20 an entry for 128.
    assert (plan.layout.block_size, plan.block_bytes) == (256, 21 * (37440 + 8640) + 20 * 1728)


def test_a_v100_is_refused_from_the_move_to_cuda_13():
    assert "unsupported.card" in stops("Qwen3-0.6B", "V100", "0.20")
    assert not stops("Qwen3-0.6B", "V100", "0.19")
    assert not stops("Qwen3-0.6B", "T4")


@pytest.mark.parametrize(
    ("gpu", "version", "flags", "causes"),
    [
        ("H200", "0.35", {}, set()),
        ("H200", "0.19", {}, {"unsupported.family"}),
        ("A100", "0.35", {}, {"unsupported.compressed_card"}),
        ("H200", "0.35", {"kv_cache_dtype": "bfloat16"}, {"unsupported.compressed_dtype"}),
    ],
)
def test_what_deepseek_v4_needs(gpu, version, flags, causes):
    assert stops(V4, gpu, version, tensor_parallel_size=4, **flags) == causes
