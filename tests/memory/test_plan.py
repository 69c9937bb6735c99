import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench
from workbench import catalog
from workbench.api.claims import check_claim, claims
from workbench.api.memory import make_setup
from workbench.cli import main
from workbench.memory import what_if
from workbench.memory.layers import cache_layers, stage_layers
from workbench.memory.layout import cache_bytes_needed
from workbench.memory.plan import Plan

LLAMA, HYBRID = "Llama-3.1-8B-Instruct", "Qwen3.6-27B-FP8"


def codes(plan):
    return {advice.code for advice in plan.warnings}


@pytest.mark.parametrize(
    ("model", "flags", "size"),
    [
        ("Meta-Llama-3.1-70B", {}, 327_680),
        ("Meta-Llama-3.1-70B", {"tensor_parallel_size": 8}, 40_960),
        ("Meta-Llama-3.1-70B", {"tensor_parallel_size": 16}, 40_960),
        ("Meta-Llama-3.1-70B", {"pipeline_parallel_size": 2}, 163_840),
        ("DeepSeek-V3", {"tensor_parallel_size": 8}, 61 * 576 * 2),
        ("GLM-5.1-NVFP4", {}, 78 * (656 + 132)),
        ("gpt-oss-20b", {}, 12 * 8 * 64 * 2 * 2),
        (HYBRID, {}, 16 * 4 * 256 * 2 * 2),
        (HYBRID, {"speculative_config": '{"method": "mtp"}'}, 17 * 4 * 256 * 2 * 2),
        (HYBRID, {"speculative_config": '{"method": "ngram"}'}, 16 * 4 * 256 * 2 * 2),
        ("Qwen3-8B", {"speculative_config": '{"model": "Qwen/Qwen3-0.6B"}'}, (36 + 28) * 4096),
        (LLAMA, {"kv_cache_dtype": "fp8", "kv_cache_dtype_skip_layers": "0 1"}, 34 * 2048),
        (LLAMA, {"kv_cache_dtype": "int8_per_token_head"}, 32 * 8 * 2 * 132),
    ],
)
def test_bytes_a_token(model, flags, size):
    assert workbench.plan(model, "H100", **flags).kv_bytes_per_token == size


@pytest.mark.parametrize(
    ("version", "kv_dtype", "block_size"),
    [
        ("0.20.1", "auto", 784),
        ("0.20.1", "fp8", 1568),
        ("0.35.0", "auto", 832),
        ("0.35.0", "fp8", 1600),
    ],
)
def test_a_block_grows_until_its_page_holds_one_state(version, kv_dtype, block_size):
    plan = workbench.plan(HYBRID, "H100", vllm_version=version, kv_cache_dtype=kv_dtype)
    assert cache_layers(plan.setup)[0].state_bytes == 3_207_168
    assert plan.layout.block_size == block_size


def test_spare_layers_go_to_the_middle_stages():
    assert [len(stage) for stage in stage_layers(62, 4)] == [15, 16, 16, 15]


@pytest.mark.parametrize(
    ("model", "gpu", "options", "code", "verdict"),
    [
        ("Qwen2.5-7B-Instruct", "H100", {"kv_cache_dtype": "fp8"}, "known_fault", "fits"),
        (
            HYBRID,
            "H200",
            {"calculate_kv_scales": True, "kv_cache_dtype": "fp8", "vllm_version": "0.18"},
            "known_fault",
            "fits",
        ),
        (HYBRID, "H200", {"vllm_version": "0.19"}, "token_line", "fits"),
        (
            HYBRID,
            "RTX PRO 5000",
            {"max_model_len": 8192, "max_num_seqs": 1024},
            "state_blocks",
            "fails",
        ),
        ("Qwen3-4B", "3090", {"kv_cache_dtype": "fp8"}, "no_fp8_arithmetic", "fits"),
        (
            "Qwen3-4B",
            "3090",
            {"kv_cache_dtype": "fp8", "vllm_version": "0.11"},
            "fp8_backend",
            "fails",
        ),
        ("Qwen3-4B", "4090", {"kv_cache_dtype": "fp8"}, "backend_changes", "fits"),
        (
            "Qwen3-4B",
            "4090",
            {"kv_cache_dtype": "bfloat16", "vllm_version": "0.11"},
            "bfloat16_rejected",
            "fails",
        ),
        ("Qwen3-4B", "L40S", {"max_num_batched_tokens": 64000}, "large_batch", "fits"),
        ("Qwen3-4B", "H100", {"max_model_len": 10**6}, "context_limit", "fails"),
        (
            "Qwen3-4B",
            "H100",
            {"gpu_memory_utilization": 1, "vllm_version": "0.20"},
            "utilization",
            "fails",
        ),
        ("Qwen3-4B", "4090", {"kv_cache_memory_bytes": "40G"}, "over_the_card", "fails"),
        ("Qwen3-14B", "H100", {"tensor_parallel_size": 5}, "tensor_parallel", "fails"),
        (
            "Qwen3-32B",
            "L40S",
            {"quantization": "fp8", "vllm_version": "0.11", "max_model_len": 4096},
            "loading_peak",
            "fails",
        ),
        (
            "Qwen2.5-72B",
            "H200",
            {"quantization": "fp8", "vllm_version": "0.13"},
            "loading_peak",
            "fits",
        ),
        (
            "Qwen3.6-35B-A3B-NVFP4",
            "H100",
            {"kv_cache_dtype_skip_layers": "0"},
            "skip_matches_nothing",
            "fits",
        ),
        ("GLM-5.1-NVFP4", "B200", {"tensor_parallel_size": 8}, "checkpoint_fp8_cache", "fits"),
    ],
)
def test_a_trap_is_named_and_every_way_out_fits(model, gpu, options, code, verdict):
    plan = workbench.plan(model, gpu, **{"vllm_version": "0.35.0"} | options)
    assert code in codes(plan)
    assert plan.verdict == verdict
    assert bool(plan.suggestions) == (verdict != "fits")
    assert all(Plan(each.setup).verdict == "fits" for each in plan.suggestions)


def test_an_ordinary_plan_warns_of_nothing():
    assert workbench.plan(LLAMA, "H100", vllm_version="0.20.1", kv_cache_dtype="fp8").warnings == []


def test_an_explicit_bfloat16_overrules_a_checkpoint_only_on_newer_releases():
    def resolved(version):
        flags = {"vllm_version": version, "kv_cache_dtype": "bfloat16"}
        return workbench.plan("GLM-5.1-NVFP4", "B200", **flags).settings.kv_dtype

    assert (resolved("0.20.1"), resolved("0.35.0")) == ("fp8", "bfloat16")


def test_the_verdict_follows_the_range():
    def plan(tokens):
        return workbench.plan("Qwen3-8B", "4090", vllm_version="0.20.1", max_model_len=tokens)

    edge = plan("auto").max_model_len
    assert [plan(n).verdict for n in (edge // 2, edge, 40960)] == ["fits", "tight", "fails"]


@given(
    model=st.sampled_from(catalog.model_names()),
    gpu=st.sampled_from(catalog.gpu_names()),
    minor=st.integers(9, 37),
    tp=st.sampled_from([1, 2, 3, 8]),
    pp=st.sampled_from([1, 2, 7, 200]),
    kv_dtype=st.sampled_from(["auto", "fp8"]),
    tokens=st.integers(1, 2**18),
)
def test_any_plan_is_consistent(model, gpu, minor, tp, pp, kv_dtype, tokens):
    sizes = {"tensor_parallel_size": tp, "pipeline_parallel_size": pp, "max_model_len": tokens}
    plan = workbench.plan(model, gpu, vllm_version=f"0.{minor}", kv_cache_dtype=kv_dtype, **sizes)
    low, high = plan.max_concurrency_range
    assert 0 <= low <= plan.max_concurrency <= high
    assert low >= 1 or plan.verdict != "fits"
    # A plan that fits may still be at risk of too few state blocks.
    assert bool(plan.problems) == (not plan.surely_fits)
    assert plan.headline
    if plan.verdict == "fits" and plan.budget.free_gib > 0:
        assert sum(plan.breakdown_gib.values()) == pytest.approx(plan.setup.gpu.memory_gib)


@pytest.mark.parametrize("model", [LLAMA, HYBRID, "gemma-3-27b-it"])
def test_the_bytes_needed_hold_the_load_and_no_more(model):
    setup = make_setup(model, "H200", max_model_len=3000)
    plan = Plan(setup.with_flags(kv_cache_memory_bytes=cache_bytes_needed(setup, 7, 3000)))
    assert plan.num_blocks == 7 * plan.layout.request_blocks(3000) + 1


def test_the_command_survives_a_shell():
    name, speculation = "a b; $(touch x)'", '{"method": "ngram", "note": "it\'s $HOME"}'
    model = replace(catalog.load_model(LLAMA), name=name, hf_id=None)
    command = workbench.plan(model, "H100", speculative_config=speculation).command
    assert shlex.split(command) == ["vllm", "serve", name, "--speculative-config", speculation]


def test_a_notebook_shows_names_as_text():
    shown = workbench.plan(LLAMA, "<img src=x>", gpu_memory_gib=80)._repr_html_()
    assert "&lt;img src=x&gt; fits" in shown
    assert "<img" not in shown


def test_four_pairs_change_weights_and_cache_apart():
    plans = what_if.four_pairs(make_setup(LLAMA, "H100", weights_gib=15))
    assert [round(plan.weights_gib, 1) for plan in plans.values()] == [15, 15, 8.5, 8.5]
    assert [plan.kv_bytes_per_token for plan in plans.values()] == [131072, 65536] * 2


def test_reserving_the_maximum_wastes_what_paging_uses():
    plan = workbench.plan(LLAMA, "H100", max_model_len=8192)
    paged, reserved = what_if.allocations(plan, {1024: 3, 5120: 1}).values()
    assert (paged.used_share, reserved.used_share) == (1, 0.25)
    assert paged.requests == 4 * reserved.requests


def test_the_fewest_gpus_for_a_load():
    setup = make_setup("Meta-Llama-3.1-70B", "H100", max_model_len=32768)
    assert what_if.fewest_gpus(setup, catalog.find_gpu("H100"), 8).settings.tp == 4
    assert what_if.fewest_gpus(setup, catalog.find_gpu("RTX 4060"), 8) is None


def test_claims_are_computed_or_left_as_published():
    figures = {f.label: f.predicted for key in claims() for f in check_claim(key)}
    assert figures["Llama 2 7B, 10,000 tokens"] == "5.24 GB (4.88 GiB)"
    assert figures["131,072 tokens, 64 KV heads"] == "320 GiB"
    assert figures["Cache saved"] == "71.9%"
    assert figures["Throughput of DeepSeek-V2"] is None


def test_a_plan_that_fails_is_an_answer(capsys):
    assert main(["plan", "Qwen3-32B", "--gpu", "rtx 4090", "--no-enforce-eager", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["verdict"], answer["kv_pool_gib"], answer["kv_tokens"]) == ("fails", 0, 0)
    assert "--tensor-parallel-size 4" in answer["suggestions"][0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--gpu H9000", "H9000"),
        ("--gpu H100 --gpu-memory-gib nan", "GPU memory"),
        ("--gpu H100 --weights-gib -1", "weights"),
        ("--gpu H100 --vllm-version banana", "banana"),
        ("--gpu H100 --gpu-memory-utilization 90", "--gpu-memory-utilization"),
        ("--gpu H100 --tensor-parallel-size 0", "--tensor-parallel-size"),
        ("--gpu H100 --kv-cache-dtype fp7", "fp7"),
        ("--gpu H100 --speculative-config [1]", "--speculative-config"),
        ("--gpu H100 --kv-cache-dtype-skip-layers first", "layer indices"),
    ],
)
def test_bad_input_names_its_cause(words, cause, capsys):
    assert main(["plan", LLAMA, *words.split()]) == 2
    assert cause in capsys.readouterr().err


def test_a_reader_that_leaves_early_gets_no_error():
    command = [sys.executable, "-m", "workbench", "plan", "Qwen3-8B", "--gpu", "H100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_command_loads_no_heavy_library():
    script = (
        "import sys; from workbench.cli import main; main(['plan', 'Qwen3-8B', '--gpu', 'H100']);"
        "heavy = {'torch', 'pandas', 'duckdb', 'streamlit', 'plotly', 'pydantic'};"
        "assert not heavy & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Activation peak" in done.stdout


def test_a_risk_to_state_blocks_is_a_warning_with_a_fix_and_not_a_tight_verdict():
    flags = {"max_model_len": 196_608, "kv_cache_dtype": "fp8", "vllm_version": "0.35"}
    sized = workbench.plan("Qwen3.6-27B-FP8", "RTX PRO 5000", **flags)
    plan = workbench.plan(
        "Qwen3.6-27B-FP8", "RTX PRO 5000", max_num_seqs=sized.blocks_low + 8, **flags
    )
    assert (plan.verdict, plan.warnings[0].code) == ("fits", "state_blocks")
    assert "--max-num-seqs" in plan.suggestions[0].text


@pytest.mark.parametrize(
    ("model", "gpu", "options", "backend"),
    [
        ("gemma-3-27b-it", "A100 80GB", {"kv_cache_dtype": "fp8"}, "FLASHINFER"),
        ("gemma-3-27b-it", "H100", {}, "FLASHINFER"),
        ("gemma-3-27b-it", "H100", {"language_model_only": True}, "FLASH_ATTN"),
        ("gemma-3-27b-it", "H100", {"vllm_version": "0.20"}, "TRITON_ATTN"),
        ("gpt-oss-20b", "RTX 5090", {}, "FLASHINFER"),
        ("gpt-oss-20b", "L40S", {}, "TRITON_ATTN"),
    ],
)
def test_the_backends_of_gemma_3_and_gpt_oss(model, gpu, options, backend):
    plan = workbench.plan(model, gpu, max_model_len=4096, **options)
    assert (plan.settings.backend, plan.verdict) == (backend, "fits")


def test_dtypes_that_a_model_cannot_take():
    assert "no_float16" in codes(workbench.plan("gemma-2-9b", "H100", dtype="float16"))
    assert "mxfp4" in codes(workbench.plan("gpt-oss-20b", "T4"))


def test_latent_attention_is_not_offered_a_backend_that_cannot_run_it():
    plan = workbench.plan("DeepSeek-V2-Lite", "A100 80GB SXM", kv_cache_dtype="fp8")
    assert plan.problems[0].code == "fp8_backend"
    assert [each.changes for each in plan.suggestions] == [{"kv_cache_dtype": None}]


@pytest.mark.parametrize(
    ("model", "gpu", "kv_dtype", "refusal"),
    [
        (LLAMA, "H100", "nvfp4", None),
        (LLAMA, "B200", "nvfp4_4over6", None),
        (LLAMA, "H100", "nvfp4_4over6", "no_backend.none"),
        (LLAMA, "T4", "nvfp4", "no_backend.none"),
        ("gpt-oss-20b", "H100", "nvfp4", "no_backend.none"),
        ("DeepSeek-V2-Lite", "B200", "nvfp4", "kv_dtype.latent"),
    ],
)
def test_an_nvfp4_cache_needs_flashinfers_kernels(model, gpu, kv_dtype, refusal):
    plan = workbench.plan(model, gpu, kv_cache_dtype=kv_dtype, vllm_version="0.35")
    if refusal:
        assert [note.key for note in plan.refusals] == [refusal]
    else:
        assert (plan.verdict, plan.settings.backend) == ("fits", "FLASHINFER")
