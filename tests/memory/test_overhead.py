"""Terms of the overhead that follow from vLLM's source, each against its size worked by hand."""

import pytest

import workbench

GIB = 2**30
NEMOTRON = "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"


def budgets(model, version, gpu="H100", **flags):
    return workbench.plan(model, gpu, vllm_version=version, **flags).budgets


def terms(model, version, gpu="H100", **flags):
    return budgets(model, version, gpu, **flags)[-1].overhead


def test_the_last_stage_keeps_what_it_is_sent():
    # github.com/llm-d-incubation/llm-d-planner logged 2.01 GiB there, and 1.89 on one GPU.
    whole, last = (terms("Llama-3.1-8B-Instruct", "0.19", pipeline_parallel_size=n) for n in (1, 2))
    assert last.activations.gib - whole.activations.gib == pytest.approx(2 * 8192 * 4096 * 2 / GIB)


def test_every_stage_of_qwen3_moe_loaded_both_tables_before_0_35():
    old, new = (budgets("Qwen3-30B-A3B", v, pipeline_parallel_size=3) for v in ("0.32", "0.35"))
    table_gib = 151936 * 2048 * 2 / GIB
    extra = [(a.weights_gib - b.weights_gib) / table_gib for a, b in zip(old, new, strict=True)]
    assert extra == pytest.approx([1, 2, 1])


def test_logged_weights_already_hold_the_unused_tables():
    stages = budgets("Qwen3-30B-A3B", "0.32", pipeline_parallel_size=3, weights_gib=20)
    assert [each.weights_gib for each in stages] == pytest.approx([20] * 3, abs=0.01)


@pytest.mark.parametrize(
    ("version", "flags", "tokens"),
    [
        ("0.7.3", {}, 32768),
        ("0.9.2", {"kv_cache_dtype": "fp8"}, 32768),  # which V1 could not run on this card
        ("0.9.2", {}, 2048),
        ("0.7.3", {"max_num_batched_tokens": 4096}, 4096),
    ],
)
def test_the_first_engine_profiles_a_whole_prompt(version, flags, tokens):
    flags = {"max_model_len": 32768, "max_num_seqs": 1, **flags}
    peak = terms("Qwen2.5-7B-Instruct", version, "L40S", **flags).activations.gib
    assert peak == pytest.approx(tokens * (3 * 18944 + 4 * 3584) * 2 / GIB, abs=0.1)


def test_the_first_engine_sets_aside_a_state_for_every_sequence():
    first, second = (terms("granite-4.0-h-tiny", v, "L4", max_num_seqs=64) for v in ("0.9", "0.11"))
    state_bytes = 2 * (48 * 64 * 128 + 3 * (48 * 64 + 2 * 128))
    difference = first.activations.gib - second.activations.gib
    assert difference == pytest.approx(64 * 36 * state_bytes / GIB, rel=0.01)


def test_nccl_was_inside_the_budget_before_0_11():
    old, new = (terms("Qwen3-8B", v, "A100", tensor_parallel_size=2) for v in ("0.9.2", "0.11"))
    assert old.non_torch.gib - new.non_torch.gib == pytest.approx(1.0)
    assert new.context_gib - old.context_gib == pytest.approx(1.0)


def test_experts_take_every_ranks_tokens_and_dense_ranks_run_apart():
    def peak(model, ranks):
        return terms(model, "0.20", data_parallel_size=ranks).activations.gib

    workspace_gib = 8192 * 8 * (2048 + 2048) * 2 / GIB
    assert peak("Qwen3-30B-A3B", 4) - peak("Qwen3-30B-A3B", 1) == pytest.approx(3 * workspace_gib)
    assert peak("Qwen3-8B", 4) == peak("Qwen3-8B", 1)


def test_latent_attention_reserves_room_to_expand_its_cache():
    flags = {"max_num_seqs": 1, "max_num_batched_tokens": 256, "enforce_eager": True}
    peak = terms("DeepSeek-V3", "0.20", tensor_parallel_size=2, **flags).activations.gib
    assert peak == pytest.approx(65536 * 64 * (128 + 128) * 2 / GIB, abs=0.2)


def test_a_mamba_2_hybrid_may_have_much_less_cache():
    (budget,) = budgets(NEMOTRON, "0.20", "L40S", tensor_parallel_size=2)
    assert budget.pool.below > 2 > 1 > budget.pool.above
