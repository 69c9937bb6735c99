import shlex

import pytest

from workbench.api import finding_out
from workbench.api.answer import Answer, Question, on_more_gpus
from workbench.api.evidence import Evidence
from workbench.api.memory import make_setup
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.load_kinds import LOAD_KINDS
from workbench.decision.headline import headline
from workbench.performance.predict.speed_advice import is_overloaded
from workbench.views.decision.grid import grid

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
CHAT = LOAD_KINDS["chat"].load.with_clients(8)


def answered(model=LLAMA, load=CHAT, verdicts=(), price=None, goal=None, **flags):
    setup = make_setup(model, "H100", **flags)
    prices = ((setup.gpu.name, price),) if price else ()
    return Answer.to(Question((setup,), load, goal or Goal(), prices), Evidence(verdicts=verdicts))


def rows(answer):
    table = grid(answer.decision, answer.decision.baseline.gpu)
    return {row.figure: [c.cells[i] for c in table.columns] for i, row in enumerate(table.rows)}


def verdict(name, variant="bf16/fp8", model=LLAMA, tokens=2000):
    return {
        **{"experiment_id": "x", "model": model, "served_model": None, "baseline": "bf16/bf16"},
        **{"variant": variant, "verdict": name, "origin": "emulated", "engine_version": None},
        **{"backend": None, "device": None, "context_tokens": tokens, "replay_only": False},
    }


def test_every_figure_has_an_origin_and_no_price_is_assumed():
    table = rows(answered())
    assert {cell.origin for row in ("Fit", "Speed", "Cost") for cell in table[row]} == {"predicted"}
    assert table["Fit"][1].detail.endswith("% of prompts cached")
    assert rows(answered(load=Load(1000, 300)))["Fit"][1].detail == "2.0× as many"
    assert all("GPU-minutes" in cell.figure for cell in table["Cost"])
    reference, *others = table["Quality"]
    assert reference.figure == "The reference"
    assert [cell.figure for cell in others] == ["Published for this model"] * 3
    assert all(cell.detail.endswith("Not tested on your prompts.") for cell in others)


def test_a_price_counts_every_gpu():
    answer = answered(price=3.6, tensor_parallel_size=2)
    tokens_per_s = answer.decision.baseline.timed.output_tokens_per_s
    shown = float(rows(answer)["Cost"][0].figure.removeprefix("$"))
    assert shown == pytest.approx(2000 / tokens_per_s, rel=0.02)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (verdict("within_margin"), "Passes"),
        (verdict("within_margin", tokens=100), "Passed, but not for this case"),
        (verdict("degraded"), "Outside your margins"),
        (verdict("within_margin", model=finding_out.STAND_IN), "Published for this model"),
    ],
)
def test_quality_is_of_this_model_and_this_length(stored, words):
    table = rows(answered(verdicts=[stored]))
    assert table["Quality"][1].figure == words
    assert table["Fit"][1].figure.startswith("Holds")


def test_where_nothing_starts_there_are_no_figures_but_a_way_out():
    answer = answered("Qwen3-235B-A22B-FP8")
    assert {cell.figure for row in ("Speed", "Cost") for cell in rows(answer)[row]} == {"–"}
    assert answer.best is None
    assert on_more_gpus(answer.decision).flags.tensor_parallel_size == 4


def test_targets_are_answered_with_a_fleet():
    answer = answered(load=Load(2000, 200).at_rate(40), goal=Goal(ttft_ms=2000, tpot_ms=50))
    assert 1 < answer.best.gpus < answer.decision.baseline.gpus
    assert f"{answer.best.gpus} GPUs" in [cell.figure for cell in rows(answer)["Cost"]]


def test_the_command_pins_the_backend_that_passed():
    measured = {"origin": "measured", "backend": "TRITON_ATTN", "device": "NVIDIA H100 80GB HBM3"}
    passed = verdict("within_margin", "fp8/fp8", tokens=30_000) | measured
    passed["engine_version"] = "0.35.0"
    answer = answered(load=Load(20_000, 2000, 32), verdicts=[passed], vllm_version="0.35.0")
    assert answer.variant == "fp8/fp8" and answer.best.proven
    assert "--attention-backend TRITON_ATTN" in answer.command
    assert "pins the TRITON_ATTN backend" in " ".join(answer.reasons)


@pytest.mark.parametrize("kind", LOAD_KINDS)
def test_the_commands_for_a_gpu_machine_make_requests_for_this_model(kind, monkeypatch):
    from workbench import cli, jobs

    def submit(spec, *_, **__):
        raise StopIteration(spec)

    monkeypatch.setattr(jobs, "submit", submit)
    flags = {"enable_prefix_caching": False, "unplanned_args": "--enable-lora"}
    answer = answered(load=LOAD_KINDS[kind].load, **flags)
    for check in (
        each(answer.decision, answer.best)
        for each in (finding_out.quality_check, finding_out.speed_check)
    ):
        with pytest.raises(StopIteration) as stopped:
            cli.main(shlex.split(check.commands.splitlines()[0])[1:])
        spec = stopped.value.value
        assert (spec.model, spec.engine, spec.variants[0]) == (LLAMA, "vllm", "bf16/bf16")
        assert spec.flags.max_model_len > answer.best.served.load.total_len
        assert spec.flags.enable_prefix_caching is False


def test_the_stand_in_has_no_quantized_checkpoint():
    assert finding_out.stand_in_variants(["mxfp4/bf16", "mxfp4/fp8"]) == ["bf16/bf16", "bf16/fp8"]


def test_quality_is_checked_on_enough_gpus_for_the_baseline():
    answer = answered("meta-llama/Llama-3.3-70B-Instruct")
    assert not answer.decision.baseline.runs
    check = finding_out.quality_check(answer.decision, answer.best, on_more_gpus(answer.decision))
    assert "--tensor-parallel-size 2" in check.commands


def test_a_server_that_is_advised_but_swamped_says_so():
    swamped = answered("Qwen/Qwen3-32B", LOAD_KINDS["chat"].load)
    seconds = swamped.best.timed.ttft_ms / 1e3
    assert f"requests queue, and the first token takes {seconds:.0f} s" in headline(
        swamped.decision
    )
    assert all("some must wait" in cell.detail for cell in rows(swamped)["Fit"])


def test_a_long_prompt_alone_is_no_queue():
    alone = answered(load=Load(input_len=125_000, output_len=10, concurrency=1))
    assert alone.decision.baseline.timed.ttft_ms > 10_000
    assert not is_overloaded(alone.best.served.roofline, alone.best.served.load, 12_000)
    assert "queue" not in headline(alone.decision)
