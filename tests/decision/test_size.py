import json
import shlex

import pytest

import workbench
from tests.decision.test_recommendation import LLAMA, save_verdicts
from workbench.api.advice import size
from workbench.cli import main
from workbench.core.errors import InputError

LENGTHS = {"input_len": 4000, "output_len": 100}
BUSY = LENGTHS | {"request_rate": 60, "ttft_ms": 1500, "tpot_ms": 60}
QUIET = LENGTHS | {"request_rate": 0.2, "ttft_ms": 5000, "tpot_ms": 200}
ARGS = "--request-rate 0.2 --input-len 500 --output-len 50 --ttft-ms 5000 --tpot-ms 100 --json"


def meets(option, replicas):
    speed = workbench.speed(
        LLAMA, "H100", request_rate=60 / replicas, **LENGTHS, **option.setup.flags.options()
    )
    return not speed.saturated and speed.p95_ttft_ms <= 1500 and speed.p95_tpot_ms <= 60


@pytest.mark.slow
def test_each_option_starts_meets_the_targets_and_has_no_spare_replica(capsys):
    found = size(LLAMA, "H100", prices={"h100": 2}, **BUSY)
    assert [each.gpus for each in found.options] == sorted(each.gpus for each in found.options)
    plain = next(each for each in found.options if each.variant.name == "bf16/bf16")
    assert f"{found.best.gpus} H100 SXM GPUs in place of {plain.gpus} with BF16" in found.sentence
    assert "Check its quality first" in found.sentence
    for option in (found.best, plain):
        assert option.cost_per_hour == 2 * option.gpus
        assert meets(option, option.replicas) and not meets(option, option.replicas - 1)
        main(["plan", *shlex.split(option.command)[2:], "--gpu", "H100", "--json"])
        assert json.loads(capsys.readouterr().out)["verdict"] == "fits"


def test_it_says_when_fp8_changes_nothing():
    found = size(LLAMA, "H100", **QUIET)
    assert (found.best.variant.name, found.best.gpus, found.best.limit) == ("bf16/bf16", 1, "none")
    assert found.sentence.startswith("FP8 saves no GPUs")
    assert len(found.chart().data) == len(found.to_frame()) == 4
    assert "<table>" in found._repr_html_()


def test_memory_sets_the_size_of_a_quiet_server():
    found = size("Qwen3-32B", "L40S", **QUIET)
    plain = next(each for each in found.options if each.variant.name == "bf16/bf16")
    assert (found.best.gpus, plain.gpus, plain.limit) == (1, 2, "memory")


def test_a_degraded_cache_is_no_option():
    save_verdicts({"bf16/fp8": "degraded", "fp8/bf16": "within_margin"})
    found = size(LLAMA, "H100", **QUIET).to_dict()
    verified = {each["variant"]: each["quality_verified"] for each in found["options"]}
    assert verified == {"bf16/bf16": True, "fp8/bf16": True}
    assert ["degraded" in each["reason"] for each in found["left_out"]] == [True, True]


def test_a_target_that_nothing_meets_is_an_answer():
    found = size(LLAMA, "H100", tensor_parallel_size=1, **QUIET | {"tpot_ms": 0.1})
    assert not found.options and "nearly idle server is too slow" in repr(found)


def test_a_cap_on_concurrency_holds_for_the_whole_fleet():
    found = size(LLAMA, "H100", concurrency=2, **BUSY)
    assert not found.options and "Raise --concurrency" in repr(found)


def test_prices_choose_the_gpus_and_their_order(capsys):
    main(f"size Qwen3-4B --price H100=3 --price L40S=$1 {ARGS}".split())
    options = json.loads(capsys.readouterr().out)["options"]
    assert [(e["gpu"], e["cost_per_hour"]) for e in options[::4]] == [("L40S", 1), ("H100 SXM", 3)]


def test_a_files_parallelism_is_searched_again(tmp_path, capsys):
    script = tmp_path / "serve.sh"
    script.write_text("vllm serve Qwen/Qwen3-4B --tensor-parallel-size 4\n")
    main(["size", "--from", str(script), "--gpu", "H100", *ARGS.split()])
    found = json.loads(capsys.readouterr().out)
    assert found["options"][0]["gpus"] == 1 and "--tensor-parallel-size 4" in found["diff"]


@pytest.mark.parametrize(
    ("cap", "limit"),
    [("--max-num-seqs 2", "max_num_seqs"), ("--num-gpu-blocks-override 32", "cache")],
)
@pytest.mark.slow
def test_a_files_cap_is_searched_again_and_your_own_is_named(cap, limit, tmp_path, capsys):
    script = tmp_path / "serve.sh"
    script.write_text(f"vllm serve Qwen/Qwen3-4B {cap}\n")
    load = "--request-rate 20 --input-len 500 --output-len 200 --ttft-ms 500 --tpot-ms 50 --json"
    command = ["size", "--from", str(script), "--gpu", "H100", *load.split()]
    main(command)
    found = json.loads(capsys.readouterr().out)
    assert found["options"][0]["gpus"] == 1 and cap not in found["options"][0]["command"]
    assert f"-vllm serve Qwen/Qwen3-4B {cap}" in found["diff"]
    main([*command, *cap.split()])
    found = json.loads(capsys.readouterr().out)
    assert found["options"][0]["gpus"] > 1 and found["options"][0]["limit"] == limit
    assert f"Your {cap} holds each replica back. Raise it" in found["details"][1]


def test_the_default_cap_is_raised_where_it_binds():
    load = {"input_len": 20, "output_len": 100, "ttft_ms": 1000, "tpot_ms": 200}
    load |= {"request_rate": 1000, "tensor_parallel_size": 1}
    free, held = (size(LLAMA, "L40S", max_num_seqs=cap, **load) for cap in (None, 256))
    assert free.best.gpus < held.best.gpus and held.best.limit == "max_num_seqs"
    assert free.best.setup.flags.max_num_seqs > 256 and free.best.served.roofline.plan.surely_fits
    assert "raises --max-num-seqs" in repr(free) and "to make room" not in repr(free)


def test_the_shell_names_its_own_flag_for_an_endless_rate(capsys):
    assert main(f"size Qwen3-4B --gpu H100 {ARGS} --request-rate inf".split()) == 2
    assert "finite --request-rate:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ttft_ms": 0}, "--ttft-ms"),
        ({"tpot_ms": float("nan")}, "--tpot-ms"),
        ({"request_rate": float("inf")}, "finite `request_rate=`"),
        ({"prices": {"H100": -1}}, "price"),
        ({"prices": {"L4": 1}}, "not searched"),
    ],
)
def test_bad_input_names_its_cause(change, words):
    with pytest.raises(InputError, match=words):
        size(LLAMA, "H100", **QUIET | change)
