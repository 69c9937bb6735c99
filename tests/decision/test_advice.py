"""Advice from different commands must agree with each other, and with the planner."""

import json

import pytest

import workbench
from workbench.cli import main
from workbench.memory.plan import Plan

CHAT = {"input_len": 1000, "output_len": 300}


def test_changes_that_cost_no_quality_come_before_an_fp8_cache():
    load = {"input_len": 100_000, "output_len": 500, "concurrency": 2}
    found = workbench.recommend("Qwen3.6-27B-FP8", "RTX 3090", tensor_parallel_size=2, **load)
    assert found.variant == "fp8/bf16" and "2 RTX 3090 GPUs" in found.sentence
    assert "--max-num-seqs 4" in found.command and "--language-model-only" in found.command
    assert "no images" in " ".join(found.reasons)
    assert Plan(found.setup).surely_fits


def test_the_command_takes_long_requests_unless_the_user_set_the_limit():
    found = workbench.recommend("Qwen3-8B", "H100", input_len=4000, output_len=90)
    assert Plan(found.setup).max_model_len >= 4 * 4090 and Plan(found.setup).surely_fits
    fixed = workbench.recommend("Qwen3-8B", "H100", max_model_len=2000, **CHAT)
    assert "--max-model-len 2000 " in fixed.command


@pytest.mark.slow
def test_at_a_rate_bf16_stays_while_it_keeps_up():
    def at(rate):
        return workbench.recommend("Qwen3-8B", "L40S", request_rate=rate, **CHAT)

    most = workbench.speed("Qwen3-8B", "L40S", request_rate=1, **CHAT).max_request_rate
    assert at(most / 4).variant == "bf16/bf16"
    moved = at(most * 1.2)
    assert moved.variant != "bf16/bf16" and "where BF16 falls behind" in moved.sentence
    assert at(most * 10).sentence.startswith("No pair keeps up")


def test_a_pair_that_will_not_start_has_no_price():
    rows = workbench.cost("Qwen3-4B", "T4", gpu_per_hour=1, concurrency=4, **CHAT)
    refused = rows[rows.variant.str.endswith("/fp8")]
    assert refused.per_million_output.isna().all() and not refused.users_per_server.any()
    assert refused.problem.str.contains("not to start").all()
    assert rows.per_million_output.notna().sum() == 2


@pytest.mark.parametrize("command", ["cost --gpu-per-hour 2", "recommend"])
def test_an_invalid_tensor_parallel_size_is_named(command, capsys):
    main(f"{command} Qwen3-8B --gpu H100 -tp 3 --input-len 99 --output-len 9 --json".split())
    assert "tensor-parallel size of 3 is invalid" in json.loads(capsys.readouterr().out)["sentence"]


def test_cost_counts_the_gpus_of_every_engine():
    one, two = (
        workbench.cost(
            "Qwen3-8B", "H100", gpu_per_hour=2, concurrency=8 * n, data_parallel_size=n, **CHAT
        ).per_million_output[0]
        for n in (1, 2)
    )
    assert two == pytest.approx(one, rel=0.05)


def test_recommend_hands_back_a_change_to_the_file(tmp_path, capsys):
    script = tmp_path / "serve.sh"
    script.write_text("vllm serve Qwen/Qwen3-8B --max-model-len 32768\n")
    load = "--gpu H100 --input-len 20000 --output-len 500 --concurrency 32 --json"
    main(["recommend", "--from", str(script), *load.split()])
    assert "--kv-cache-dtype fp8" in json.loads(capsys.readouterr().out)["diff"]
