"""A broken or mistaken server is never approved, and its fault is named."""

import json
import math

import pytest

import workbench
from tests.engines.toy_server import MODEL, PROMPTS, Toy, arguments, compare, serving
from workbench.cli import main
from workbench.core.errors import InputError, WorkbenchError


def half(value):
    return lambda position, logprob: value if position % 2 else logprob


def refuses_nan(path, body, handler):
    error = {"error": {"message": "Out of range float values are not JSON compliant: nan"}}
    asks = body.get("logprobs") or body.get("prompt_logprobs")
    return asks and handler.reply(400, json.dumps(error))


def verdicts_in_advice(model):
    advice = workbench.recommend(model, "H100", input_len=20, output_len=20)
    return {option["quality"] for option in advice.to_dict()["candidates"]}


def test_a_healthy_pair_passes():
    assert compare(Toy(), Toy()).summary()["verdict"].tolist() == ["within_margin"] * 2


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, None, -9999.0])
def test_logprobs_that_are_not_finite_are_damage(value):
    result = compare(Toy(), Toy(logprob=half(value)))
    row = result.summary().iloc[1]
    assert (row["verdict"], row["broken_tokens"], row["tokens"]) == ("degraded", 192, 384)
    assert math.isnan(row["mean_kl"])
    assert "192 of 384 tokens were missing or not finite" in row["reason"]
    assert result.run_rows[1]["verdict"] == "degraded"


def test_every_view_shows_a_broken_run():
    result = compare(Toy(), Toy(fault=refuses_nan))
    assert result.summary()["broken_tokens"].tolist() == [0, 384]
    assert set(result.outputs_of(result.run_rows[1])["collapse"]) == {"not a number"}
    report = workbench.report("toy")
    assert "Stay on BF16" in report.markdown()
    assert " nan" not in report.markdown()
    assert "showTokens" in report.html()
    assert "no finite logprobs for 384" in workbench.compare_runs("toy-0", "toy-1").summary


@pytest.mark.parametrize("broken", [{"logprob": half(math.nan)}, {"writes": "!"}])
def test_two_servers_that_are_broken_alike_do_not_pass(broken):
    row = compare(Toy(**broken), Toy(**broken)).summary().iloc[1]
    assert row["verdict"] == "inconclusive"
    assert "nothing can be judged against it" in row["reason"]


def test_one_empty_output_is_damage():
    def silent_once(path, body, handler):
        choice = {"text": "", "token_ids": [], "logprobs": None, "finish_reason": "stop"}
        chosen = body.get("prompt") == list(PROMPTS[3].encode())
        return chosen and handler.reply(200, json.dumps({"choices": [choice]}))

    row = compare(Toy(), Toy(fault=silent_once)).summary().iloc[1]
    assert row["verdict"] == "degraded"
    assert "1 of 16 outputs collapsed (empty)" in row["reason"]


def test_an_empty_baseline_is_not_blamed_on_the_release():
    with pytest.raises(WorkbenchError, match=r"empty completion.*prompt 11") as caught:
        compare(Toy(writes=""), Toy())
    assert "0.11" not in str(caught.value)


def test_another_server_is_a_candidate():
    result = compare(Toy(), Toy(version="0.36.0", writes="!"), variants=["bf16/bf16"] * 2)
    assert "(vLLM 0.35.0), BF16 (vLLM 0.36.0) fails" in repr(result)


@pytest.mark.slow
def test_the_gates_hold(capsys):
    same = ("bf16/bf16", "bf16/bf16")
    with serving(Toy(), Toy(version="0.36.0", writes="!"), Toy()) as (first, broken, sound):
        assert main([*arguments([first, broken], same), "--fail-on-degraded"]) == 3
        control, candidate = json.loads(capsys.readouterr().out)["variants"]
        assert (candidate["control"], candidate["verdict"]) == (False, "degraded")
        assert control["label"] == "bf16/bf16 (vLLM 0.35.0) (control)"
        assert candidate["label"] == "bf16/bf16 (vLLM 0.36.0)"
        assert "0.36.0 against" in candidate["scope"]

        gate = "--fail-unless-within-margin"
        assert main([*arguments([first, sound], same), gate]) == 0
        assert json.loads(capsys.readouterr().out)["variants"][1]["label"] == "bf16/bf16 (run 2)"
        assert main([*arguments([first, sound]), gate, "--margin-min-prompts=99"]) == 3
        assert main([*arguments([first, first], same), gate]) == 3


def test_what_is_served_is_stored_and_named():
    result = compare(Toy(["Qwen/Qwen3-8B"]), Toy([{"id": "prod", "root": "Qwen/Qwen3-32B"}]))
    assert result.runs["served_model"].tolist() == ["Qwen/Qwen3-8B", "Qwen/Qwen3-32B"]
    assert result.info["model"] == "Qwen/Qwen3-8B"
    assert f"serves Qwen/Qwen3-32B, and you asked for {MODEL}" in result.warnings[1]
    assert "the FP8 cache (Qwen/Qwen3-32B)" in repr(result)
    for model in (MODEL, "Qwen3-8B", "Qwen3-32B"):
        assert verdicts_in_advice(model) == {None}


def test_a_folder_of_the_model_asked_for_is_no_surprise():
    toys = [Toy([{"id": "x", "root": "/models/qwen3-0.6b/"}]) for _ in range(2)]
    assert compare(*toys).warnings == []
    assert verdicts_in_advice(MODEL) == {None, "within_margin"}


def test_a_gateway_is_asked_for_the_right_model():
    toys = [Toy(["Qwen/Qwen3-32B", {"id": "small", "root": MODEL}]) for _ in range(2)]
    assert set(compare(*toys).runs["served_model"]) == {MODEL}
    assert {body["model"] for _, body in toys[1].requests if body} == {"small"}
    with pytest.raises(InputError, match="Give one of its models instead: a/b, c/d"):
        compare(Toy(["a/b", "c/d"]), Toy())


@pytest.mark.parametrize(
    ("position", "lacking", "words"),
    [(0, "/detokenize", "needs vLLM's /detokenize"), (1, "/v1/completions", "answered 404")],
)
def test_endpoints_are_checked_before_the_work(position, lacking, words):
    toys = [Toy(), Toy()]
    toys[position].fault = lambda path, body, handler: path == lacking and handler.reply(404, "no")
    with pytest.raises(WorkbenchError, match=words):
        compare(*toys)
    assert toys[0].count("/v1/completions", max_tokens=24) == 0
