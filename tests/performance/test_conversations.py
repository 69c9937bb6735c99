"""Conversations as a load, and what a larger cache does for them."""

import json
import random
import tomllib
from statistics import median

import pytest

import workbench
from tests.support import ROOT
from workbench.api.memory import make_setup
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.performance.predict import traffic
from workbench.performance.predict.comparison import plan_for
from workbench.performance.predict.roofline import build_roofline
from workbench.performance.predict.speed import predict_speed
from workbench.performance.traces.strands import Row, trace_of

TALK = {"input_len": 1600, "output_len": 64, "turns": 4, "turn_len": 320, "shared_len": 640}
# Of a conversation's 8,704 prompt tokens: the common ones, and then all but each turn's new ones
# and the last block of the reply, whose last token is never computed.
WARM, COLD = (8704 - 960 - 3 * 336) / 8704, 4 * 640 / 8704


def speed(**options):
    pool = {"num_gpu_blocks_override": 3000, "block_size": 16}
    return workbench.speed("Qwen3-8B", "H100", **TALK | pool | options)


def test_each_prompt_is_the_last_with_its_reply_and_new_tokens():
    first, second = traffic.conversations(Load(**TALK, think_s=2), 2, seed=0)
    assert [(each.prompt, each.pause_s) for each in first[:2]] == [(1600, 0), (1984, 2)]
    assert first[0].text[0] == second[0].text[0] and first[0].text[1] != second[0].text[1]


def test_hits_fall_once_conversations_outgrow_the_cache():
    assert speed(concurrency=8).capacity_requests == pytest.approx((2999 - 40) / (176 - 40))
    few, many = (speed(concurrency=n, think_s=5) for n in (20, 200))
    assert few.prefix_hit_share == pytest.approx(WARM, abs=0.01)
    assert many.prefix_hit_share == pytest.approx(COLD, abs=0.01)
    assert speed(concurrency=8, enable_prefix_caching=False).prefix_hit_share == 0


def test_a_pause_counts_against_throughput():
    found = speed(think_s=10)
    busy_s = 4 * (found.mean_ttft_ms + 63 * found.mean_tpot_ms) / 1000
    assert found.output_tokens_per_s == pytest.approx(4 * 64 / (busy_s + 3 * 10), rel=0.01)


def test_at_a_rate_a_long_pause_lets_the_cache_forget():
    short, long = (speed(request_rate=3, think_s=pause_s) for pause_s in (1, 120))
    assert short.prefix_hit_share == pytest.approx(WARM, abs=0.02)
    assert long.prefix_hit_share == pytest.approx(COLD, abs=0.02)
    assert short.output_tokens_per_s == 3 * 64 and long.max_request_rate < short.max_request_rate


def test_the_highest_rate_is_one_at_which_conversations_really_keep_up():
    most = speed(request_rate=1, think_s=1).max_request_rate
    below, above = (speed(request_rate=share * most, think_s=1) for share in (0.7, 1.3))
    assert 5 * below.ttft_ms < above.ttft_ms and above.saturated


@pytest.mark.slow
def test_every_command_takes_conversations(capsys):
    load = "Qwen3-32B --gpu H100 --input-len 1600 --output-len 64 --turns 4 --turn-len 320"

    rest = "--block-size 16 --json"

    def answer(command):
        assert main(f"{command} {load} --think-s 5 --shared-len 640 {rest}".split()) == 0
        return json.loads(capsys.readouterr().out)

    advised = answer("recommend --concurrency 40")
    plain, cache = (each["prefix_hit_share"] for each in advised["candidates"][:2])
    assert plain < cache == pytest.approx(WARM, abs=0.01)
    assert "such conversations warm, and an FP8 cache" in " ".join(advised["reasons"])
    assert answer("cost --gpu-per-hour 2 --concurrency 40")["variant"] == advised["variant"]
    fleet = answer("size --request-rate 30 --ttft-ms 900 --tpot-ms 60 -tp 1")
    assert "keeps each conversation on one replica" in " ".join(fleet["details"])


def test_with_a_window_the_hit_share_is_said_to_be_a_bound():
    assert "upper bound" in repr(workbench.speed("gpt-oss-20b", "H100", **TALK))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"turn_len": None}, "Give the new tokens"),
        ({"turns": 1}, "need `turns=`"),
        ({"shared_len": 2000}, "cannot be larger"),
        ({"prefix_share": 0.5}, "In place of `prefix_share=`"),
        ({"turns": 1000, "concurrency": 60_000}, "the limit is 200,000"),
        ({"trace_speed": 2}, "needs `trace=`"),
    ],
)
def test_a_load_that_makes_no_sense_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        speed(**change)


def as_published(shape, run):
    """Its conversations, each with as many turns as were sent."""
    sent = run["requests_by_turn"]
    turns = [sum(count > index for count in sent) for index in range(sent[0])]
    random.Random(0).shuffle(turns)
    common, output, rows = shape["shared_len"], shape["output_len"], []
    for index, count in enumerate(turns):
        keys, ends, prompt = ["common"], [common], shape["input_len"]
        for turn in range(count):
            keys, ends = [*keys, (index, turn)], [*ends, prompt + output]
            rows.append(Row(None, prompt, output, keys, ends, index))
            prompt += output + shape["turn_len"]
    pace = {"concurrency": run["conversations"], "think_s": shape["think_s"]}
    return Load.of_trace(trace_of("published", rows), **pace)


@pytest.mark.slow
def test_published_conversations_are_predicted():
    """No constant was fitted to these runs."""
    data = tomllib.loads((ROOT / "data/evidence/conversations.toml").read_text("utf-8"))
    hit_errors, errors, rates = [], [], {}
    for run in data["run"]:
        flags = data["flags"] | run.get("flags", {})
        flags["num_gpu_blocks_override"] = run["kv_tokens"] // flags["block_size"]
        setup = make_setup(data["model"], data["gpu"], vllm_version=data["vllm_version"], **flags)
        load = as_published(data["load"], run)
        found = predict_speed(build_roofline(plan_for(setup, load)), load)
        hit_errors.append(abs(found.prefix_hit_share - run["prefix_hit_share"]))
        errors.append(abs(found.output_tokens_per_s / run["output_tokens_per_s"] - 1))
        if run.get("paired"):
            rates[flags.get("kv_cache_dtype")] = (
                found.output_tokens_per_s,
                run["output_tokens_per_s"],
            )
    predicted, seen = (
        fp8 / plain - 1 for fp8, plain in zip(rates["fp8"], rates[None], strict=True)
    )
    print(f"\n{median(hit_errors):.3f}, {median(errors):.1%}; gain {predicted:.0%} for {seen:.0%}")
    assert median(hit_errors) < 0.08 and median(errors) < 0.15
    assert predicted == pytest.approx(seen, rel=0.25)
