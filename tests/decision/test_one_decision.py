"""Every view gives one answer, and that answer holds. Seeded questions over the catalogue."""

import json
import random
import shlex
from dataclasses import replace

import pytest

import workbench
from tests.support import open_page
from workbench import catalog
from workbench.api.answer import Answer
from workbench.cli import main
from workbench.core.fields import options_of
from workbench.core.flags import FlagOptions
from workbench.core.load import Load
from workbench.core.setup_options import ForMemory, ForSpeed, SpeedOptions
from workbench.decision.one_server import one_server
from workbench.memory.plan import Plan

CARDS = ("H100", "H200", "A100", "L40S", "RTX 5090", "B200")
QWEN = "Qwen3-32B"


def drawn(seed):
    draw = random.Random(seed)
    lengths = {"input_len": draw.choice([100, 1000, 6000]), "output_len": draw.choice([20, 300])}
    return draw, draw.choice(sorted(catalog.model_names())), draw.choice(CARDS), lengths


def shell(command, model, gpu, options, capsys):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main([*command.split(), model, "--gpu", gpu, *flags, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def on_the_page(model, gpu, options):
    app = open_page("overview", model=model, gpu=gpu, **{k: str(v) for k, v in options.items()})
    return next((each.value for each in app.code if each.value.startswith("vllm serve")), None)


@pytest.fixture(autouse=True)
def no_links(monkeypatch):
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(each, marks=pytest.mark.slow) for each in range(6, 16))]
)
def test_every_view_of_one_server_agrees_and_what_is_advised_starts(seed, capsys):
    draw, model, gpu, asked = drawn(seed)
    asked |= {"concurrency": draw.choice([1, 16, 64]), "tensor_parallel_size": draw.choice([1, 4])}
    found = workbench.recommend(model, gpu, **asked)
    advised = shell("recommend", model, gpu, asked, capsys)
    priced = shell("cost --gpu-per-hour 2", model, gpu, asked, capsys)
    assert found.variant == advised["variant"] == priced["variant"]
    assert found.command == advised["command"] == priced["command"]
    assert found.command == on_the_page(model, gpu, asked)
    speeds = one_server(found.decision.question, found.evidence).compared().speeds
    for row, cost in zip(advised["candidates"], priced["costs"], strict=True):
        assert (row["ruled_out"] is None) == (cost["problem"] is None)
        if not row["ruled_out"]:
            on_speed_page = speeds[row["variant"]].output_tokens_per_s
            assert row["output_tokens_per_s"] == cost["output_tokens_per_s"] == on_speed_page
    if found.command:
        main(["plan", *shlex.split(found.command)[2:], "--gpu", gpu, "--json"])
        assert json.loads(capsys.readouterr().out)["verdict"] == "fits"
        assert Plan(found.setup).concurrency_at(asked["input_len"] + asked["output_len"]) >= 1
        assert found.command in found.markdown()


def holds(option, ttft_ms, tpot_ms, num_prompts=None):
    """By `speed`, for one replica under its share."""
    share = option.served.share
    load = {"input_len": share.input_len, "output_len": share.output_len}
    load |= {"request_rate": share.request_rate, "num_prompts": num_prompts}
    setup = option.setup
    speed = workbench.speed(setup.model.name, setup.gpu, **load, **setup.flags.options())
    return not speed.saturated and speed.p95_ttft_ms <= ttft_ms and speed.p95_tpot_ms <= tpot_ms


def fewest_gpus(found):
    return {each.name: each.gpus for each in found.options}


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(each, marks=pytest.mark.slow) for each in (0, *range(2, 8)))]
)
def test_a_fleet_holds_its_load_and_an_easier_question_never_needs_more(seed):
    draw, model, gpu, asked = drawn(seed)
    asked |= {"request_rate": draw.choice([2, 30]), "ttft_ms": draw.choice([500, 3000])}
    asked |= {"tpot_ms": draw.choice([25, 80])}
    found = workbench.size(model, gpu, **asked)
    assert found.command == on_the_page(model, gpu, asked)
    for option in found.options:
        assert Plan(option.setup).surely_fits
    if found.best:
        assert holds(found.best, asked["ttft_ms"], asked["tpot_ms"])
    looser = {name: 2 * asked[name] for name in ("ttft_ms", "tpot_ms")}
    for easier in (looser, {"request_rate": 0.7 * asked["request_rate"]}):
        after = fewest_gpus(workbench.size(model, gpu, **asked | easier))
        assert all(after[name] <= gpus for name, gpus in fewest_gpus(found).items())


@pytest.mark.slow
def test_a_fleet_holds_its_rate_for_as_long_as_the_load_goes_on():
    asked = {"request_rate": 30, "input_len": 3000, "output_len": 600}
    for option in workbench.size(QWEN, "H100", ttft_ms=2000, tpot_ms=100, **asked).options:
        assert holds(option, 2000, 100, num_prompts=5000)
    assert holds(option, 2000, 100, num_prompts=20_000)


@pytest.mark.slow
def test_targets_that_cannot_be_met_get_the_nearest_that_can(capsys):
    asked = {"request_rate": 20, "input_len": 4000, "output_len": 500}
    found = shell("size", QWEN, "A100", asked | {"ttft_ms": 2000, "tpot_ms": 5}, capsys)
    near = found["nearest"]
    assert not found["options"] and near["ttft_ms"] == 2000 and near["tpot_ms"] > 5
    assert f"{near['tpot_ms']:g} ms for each after it" in found["sentence"]
    met = workbench.size(QWEN, "A100", ttft_ms=2000, tpot_ms=near["tpot_ms"], **asked)
    assert near["variant"] in fewest_gpus(met)


@pytest.mark.slow
def test_the_rate_that_owned_gpus_carry_needs_no_more_of_them():
    asked = {"input_len": 2000, "output_len": 100, "ttft_ms": 1000, "tpot_ms": 50}
    owned = workbench.size("Qwen3-8B", "L40S", fleet_gpus=6, **asked)
    row = owned.to_dict()["options"][0]
    assert row["gpus"] <= 6 and holds(owned.best, 1000, 50)
    at, over = (
        fewest_gpus(workbench.size("Qwen3-8B", "L40S", request_rate=rate, **asked))[row["variant"]]
        for rate in (row["request_rate"], 1.1 * row["request_rate"])
    )
    assert at <= 6 < over


@pytest.mark.parametrize(
    ("model", "asked"),
    [
        ("Qwen3-30B-A3B", {"input_len": 1000, "output_len": 300, "concurrency": 64}),
        ("Qwen3.6-27B-FP8", {"input_len": 100, "output_len": 500, "concurrency": 16}),
    ],
)
def test_a_server_that_barely_starts_is_judged_alike_and_holds_a_request(model, asked):
    found = workbench.recommend(model, "RTX 5090", priority="ttft", **asked)
    priced = workbench.cost(model, "RTX 5090", gpu_per_hour=1, **asked)
    assert priced.problem.notna().tolist() == [bool(each.ruled_out) for each in found.candidates]
    assert not found.best or found.best.served.speed.capacity_requests >= 1
    assert "holds 0.0" not in repr(found)


@pytest.mark.parametrize(
    "command", ["recommend", "size --request-rate 1 --ttft-ms 900 --tpot-ms 90"]
)
def test_a_deployments_own_flags_stay_and_a_report_needs_no_experiment(command, tmp_path, capsys):
    script, report = tmp_path / "serve.sh", tmp_path / "decision.md"
    script.write_text("vllm serve Qwen/Qwen3-8B --tool-call-parser hermes --api-key made-up-key\n")
    load = f"--gpu H100 --input-len 500 --output-len 50 --report {report}"
    assert main([*command.split(), "--from", str(script), *load.split()]) == 0
    for shown in (capsys.readouterr().out, report.read_text()):
        assert "--tool-call-parser hermes" in shown and "made-up-key" not in shown


def test_a_gain_within_its_own_doubt_is_not_advised():
    load = {"input_len": 1000, "output_len": 300, "concurrency": 16}
    found = workbench.recommend("Llama-3.1-8B-Instruct", "H100", **load)
    decision = found.decision
    both = decision.evaluations[-1]
    assert both.timed.output_tokens_per_s > found.best.timed.output_tokens_per_s
    assert found.variant == "fp8/bf16" and decision.gain(found.best).low > 1
    busier = replace(decision.question, load=Load(20_000, 2000, 32))
    assert Answer.to(busier).variant == "fp8/fp8"


def test_each_declared_option_is_a_typed_keyword():
    typed = SpeedOptions.__annotations__.keys() - FlagOptions.__annotations__.keys()
    assert typed == options_of(Load, ForMemory, ForSpeed).keys()
