"""What a plan says will start, must: refusals, their remedies, and the flags that move memory."""

import itertools
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from workbench import catalog, plan
from workbench.api.speed import speed
from workbench.catalog import model_from_config
from workbench.core.paths import DATA_DIR
from workbench.memory.plan import Plan
from workbench.memory.what_if import fewest_gpus, four_pairs
from workbench.views.memory import charts

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
HYBRID = "nvidia/Qwen3.6-35B-A3B-NVFP4"
BIG_BLOCK = {"kv_cache_dtype": "fp8", "enable_prefix_caching": True, "max_num_seqs": 16}


def packed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": weights}}}


FP8_PACKED = packed(num_bits=8, type="float", strategy="block")
INT4_PACKED = packed(num_bits=4, type="int", group_size=128)


def model(size, quantization=None, experts=0, hidden=2048):
    config = {
        "model_type": "qwen3_moe" if experts else "qwen3",
        "num_hidden_layers": 4,
        "hidden_size": hidden,
        "intermediate_size": size,
        "vocab_size": 32000,
        "max_position_embeddings": 40960,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "num_experts": experts,
        "num_experts_per_tok": 2,
        "quantization_config": quantization,
    }
    return model_from_config(config, "made-up")


def refused(found):
    return [note.code for note in found.refusals]


TP4 = {"tensor_parallel_size": 4}


@pytest.mark.parametrize(
    ("shape", "gpu", "flags", "code", "refusing", "starting"),
    [
        (model(768, FP8, 16), "H100", TP4, "cut_scales", "0.28", "0.29"),
        (model(768, FP8, 16), "H100", {"data_parallel_size": 4}, "cut_scales", "0.11", "0.35"),
        (model(640, FP8, 16), "H100", {"tensor_parallel_size": 8}, "cut_scales", "0.35", None),
        (model(768, FP8_PACKED, 16), "H100", TP4, "cut_scales", "0.35", None),
        (model(768, INT4_PACKED, 16), "H100", TP4, "cut_scales", "0.24", "0.23"),
        (model(8960, FP8), "H100", TP4, "cut_scales", "0.35", None),
        (model(8960, AWQ), "H100", TP4, "cut_scales", "0.35", None),
        (model(1024, None, 16), "H100", {"data_parallel_size": 3}, "expert_width", "0.35", None),
        ("Qwen3-8B", "H100", {"enable_expert_parallel": True}, "no_experts", "0.35", None),
        (HYBRID, "RTX 5090", BIG_BLOCK, "block_over_batch", "0.17.1", "0.16"),
        (HYBRID, "RTX 5090", BIG_BLOCK, "block_over_batch", "0.26", "0.27"),
        ("gemma-4-26B-A4B", "A100", {}, "video_over_batch", "0.20", "0.22"),
        ("Qwen3-8B", "L40S", {"max_num_seqs": 4096}, "batch_limits", "0.35", None),
        ("Qwen3-8B", "H100", {"max_model_len": "auto"}, "no_auto_length", "0.13", "0.14"),
        ("Qwen3-8B", "H100", {"block_size": 48}, "block_size", "0.17", "0.18"),
        ("Qwen3-8B", "H100", {"block_size": 8}, "block_size", "0.11", "0.20.1"),
        ("Qwen3-8B", "H100", {"block_size": 8}, "block_size", "0.21", "0.20.1"),
        ("Qwen3-8B", "L4", {"block_size": 24, "max_model_len": 2048}, "block_size", "0.35", None),
        ("Qwen3-8B", "H100", {"rope_scaling": YARN}, "unknown_flag", "0.11.1", "0.11.0"),
        ("Qwen3-8B", "H100", {"quantization": "fp8_per_block"}, "unknown_recipe", "0.19", "0.20"),
        (model(1024, AWQ), "H100", {"quantization": "fp8"}, "other_format", "0.35", None),
        (model(1024, FP8), "H100", {"dtype": "float32"}, "float32_weights", "0.35", None),
        (model(1024), "T4", {"quantization": "fp8"}, "old_card", "0.13", "0.14"),
    ],
)
def test_a_refusal_holds_for_its_releases_and_has_a_way_out(
    shape, gpu, flags, code, refusing, starting
):
    found = plan(shape, gpu, vllm_version=refusing, **flags)
    assert (found.verdict, refused(found)) == ("fails", [code])
    assert found.headline
    assert found.suggestions
    assert all(Plan(each.setup).surely_fits for each in found.suggestions)
    assert not starting or not refused(plan(shape, gpu, vllm_version=starting, **flags))


def test_the_first_remedy_keeps_the_rest_of_the_setup():
    cut = plan(model(768, FP8, 16), "H100", vllm_version="0.11", **TP4)
    assert cut.suggestions[0].changes == {"enable_expert_parallel": True}
    block = plan(HYBRID, "RTX 5090", vllm_version="0.17.1", max_model_len=65536, **BIG_BLOCK)
    assert block.problems[0].values["block_tokens"] == 2096
    assert block.suggestions[0].changes == {"max_num_batched_tokens": 4096}


def test_engines_copy_a_dense_model_and_share_experts():
    one, four = (plan("Qwen3-8B", "H100", data_parallel_size=count) for count in (1, 4))
    assert (four.weights_gib, four.to_dict()["gpu_count"]) == (one.weights_gib, 4)
    assert "4 × H100" in four.headline
    assert "each of its 4 engines" in four.headline
    assert fewest_gpus(four.setup, four.setup.gpu, 1).setup.flags.gpu_count == 1

    # Four layers of ten experts, each with three 16-bit matrices of 1,024 × 2,048.
    shape, expert_gib = model(1024, experts=10), 4 * 3 * 1024 * 2048 * 2 / 2**30
    whole = plan(shape, "H100").weights_gib
    for parallel, held in ((None, 2.5), (True, 3)):
        found = plan(shape, "H100", data_parallel_size=4, enable_expert_parallel=parallel)
        assert found.weights_gib == pytest.approx(whole - (10 - held) * expert_gib, abs=0.01)


def test_offload_takes_only_layers_that_load_as_they_are():
    def weights_gib(**flags):
        return plan("Qwen3-8B", "H100", **flags).weights_gib

    assert weights_gib(cpu_offload_gb=6) == pytest.approx(weights_gib() - 6)
    embeddings_gib = 2 * 151936 * 4096 * 2 / 2**30
    assert weights_gib(cpu_offload_gb=99) == pytest.approx(embeddings_gib, abs=0.02)
    assert weights_gib(cpu_offload_gb=6, quantization="fp8") == weights_gib(quantization="fp8")
    assert weights_gib(cpu_offload_gb=6, weights_gib=8) == pytest.approx(8)


@pytest.mark.parametrize(
    ("version", "default", "variable"), [("0.29", 131072, False), ("0.30", 40960, True)]
)
def test_yarn_stretches_the_limit(version, default, variable):
    flags = {"hf_overrides": {"rope_parameters": YARN}, "vllm_version": version}
    assert plan("Qwen3-8B", "H100", **flags).max_model_len == default
    long = plan("Qwen3-8B", "H100", max_model_len=131072, **flags)
    assert (long.verdict, long.longest_context()) == ("fits", 131072)
    assert long.command.startswith("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 ") == variable
    beyond = plan("Qwen3-8B", "H100", max_model_len=131073, **flags)
    assert beyond.problems[0].key == "context_limit.scaled"


def test_what_is_not_planned_is_said_first_and_kept():
    flags = {"unplanned_args": "--max-lora-rank 64", "hf_overrides": {"num_hidden_layers": 2}}
    found = plan("Qwen3-32B", "H100", max_model_len=40960, gpu_memory_utilization=0.8, **flags)
    assert found.headline.startswith("This leaves out --max-lora-rank, --hf-overrides num_hidden")
    timed = speed("Qwen3-32B", "H100", input_len=100, output_len=10, **flags)
    assert any("which the prediction leaves out" in text for text in timed.warnings)
    assert found.suggestions
    for each in (found, *found.suggestions):
        assert each.command.endswith("""'{"num_hidden_layers": 2}' --max-lora-rank 64""")


def test_no_context_starts_with_too_few_state_blocks():
    flags = {"tensor_parallel_size": 2, "vllm_version": "0.35"}
    assert plan("Qwen3.6-27B-FP8", "RTX 3090", **flags).longest_context() == 0
    assert plan("Qwen3.6-27B-FP8", "RTX 3090", max_num_seqs=16, **flags).longest_context() > 10**5


def test_auto_never_settles_on_a_single_token():
    seen = set()
    for weights_gib in range(180, 240, 2):
        found = plan("Qwen3-8B", "RTX 4090", max_model_len="auto", weights_gib=weights_gib / 10)
        seen.add(found.summary_note.key)
        assert found.max_model_len > 1
        assert "holds 0." not in found.headline
    assert seen == {"plan.starts", "plan.no_room", "plan.fails"}


def test_changes_that_cost_no_quality_come_first():
    found = plan("Qwen3-8B", "RTX 4090", max_model_len=40960, gpu_memory_utilization=0.85)
    rounds = [bool({"kv_cache_dtype", "quantization"} & set(s.changes)) for s in found.suggestions]
    assert rounds == sorted(rounds)
    assert set(rounds) == {False, True}


CHOICES = {
    "vllm_version": ["0.11", "0.17.1", "0.20.1", "0.26", "0.29", "0.35"],
    "tensor_parallel_size": [1, 1, 2, 3, 4, 8],
    "pipeline_parallel_size": [None, None, 2],
    "data_parallel_size": [None, None, None, 2],
    "enable_expert_parallel": [None, None, None, True],
    "max_model_len": [None, 8192, "auto", 100_000],
    "max_num_seqs": [None, 16],
    "kv_cache_dtype": [None, "fp8"],
    "enable_prefix_caching": [None, True],
    "cpu_offload_gb": [None, None, 4],
    "hf_overrides": [None, None, {"rope_parameters": YARN}],
}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_all_that_a_plan_offers_starts_when_planned_again(seed):
    pick = random.Random(seed).choice
    for _ in range(60 if seed else 25):
        name, gpu = pick(catalog.model_names()), pick(["RTX 3090", "RTX 5090", "H100", "B200"])
        flags = {key: pick(values) for key, values in CHOICES.items()}
        found, case = plan(name, gpu, **flags), (name, gpu, flags)
        for each in found.suggestions:
            assert plan(name, gpu, **flags | each.changes).verdict == "fits", case
        for cautious, verdicts in ((True, {"fits"}), (False, {"fits", "tight"})):
            if tokens := found.longest_context(cautious):
                again = plan(name, gpu, **flags | {"max_model_len": tokens})
                assert again.verdict in verdicts, case
                assert again.max_concurrency >= 1, case
        if found.verdict == "fits":
            assert found.longest_context() >= found.max_model_len, case
        pairs = four_pairs(found.setup)
        drawn = {line.name: line for line in charts.cache_by_context(pairs, 1).data}
        reach = {line.name: line.x[-1] for line in charts.users_by_context(pairs).data}
        for pair, row in pairs.items():
            if (label := charts.pair_label(pair)) in reach:
                again = Plan(row.setup.with_flags(max_model_len=reach[label]))
                assert again.verdict != "fails", case
                assert drawn[f"Limit of {label}"].y[0] == row.kv_pool_gib, case


@pytest.mark.slow
def test_against_the_checks_of_vllm(official_vllm):
    grid = itertools.product([1, 2, 4, 8], [512, 640, 768, 1408, 2560, 8960], [0, 16])
    shapes = [{"tp": tp, "hidden": 2048, "size": n, "experts": count} for tp, n, count in grid]
    ropes = [YARN, {"rope_type": "linear", "factor": 2.0}, {"rope_type": "dynamic", "factor": 1.5}]
    stored = {"fp8": FP8, "awq": AWQ, "compressed-tensors": FP8_PACKED}
    formats = list(itertools.product(stored, ["fp8", "fp8_per_tensor", "awq", "gptq"]))
    done = subprocess.run(
        [official_vllm, str(Path(__file__).with_name("refusal_oracle.py"))],
        input=json.dumps({"shapes": shapes, "ropes": ropes, "formats": formats}),
        capture_output=True,
        text=True,
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"},
    )
    assert done.returncode == 0, done.stderr[-3000:]
    theirs = json.loads(done.stdout.splitlines()[-1])

    def planned(shape, **flags):
        return plan(shape, "H200", vllm_version="0.36.0", **flags)

    assert theirs["loads"] == [
        not planned(model(c["size"], FP8, c["experts"]), tensor_parallel_size=c["tp"]).refusals
        for c in shapes
    ]
    assert theirs["accepts"] == [
        not planned(model(1024, stored[method]), quantization=flag).refusals
        for method, flag in formats
    ]
    assert theirs["lengths"] == [
        planned(model(1024), hf_overrides={"rope_parameters": rope}).max_model_len for rope in ropes
    ]
    listed = (DATA_DIR / "vllm_options.txt").read_text("utf-8").partition("\n")[2].split()
    assert listed == [name[2:] for name in theirs["options"] if not name.startswith("--no-")]
