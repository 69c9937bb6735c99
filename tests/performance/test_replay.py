"""`bench` with conversations and traces, against a server on loopback that keeps its requests."""

import json
import shlex
import time
from itertools import combinations

import pytest

import workbench
from tests.performance.test_speed_runner import serve as serve
from workbench.api import finding_out
from workbench.api.load import make_load
from workbench.api.measurements import measurements, speed_spec
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.progress import Progress
from workbench.core.scores import common_prefix_length
from workbench.engines.vllm.client import Client
from workbench.engines.warm.pool import EnginePool
from workbench.performance.measure import load_generator, timed_trace
from workbench.performance.measure.load_monitor import load_figures
from workbench.performance.measure.replay import Replay
from workbench.performance.measure.runner import run_speed

TALK = {"input_len": 40, "output_len": 4, "turns": 3, "turn_len": 5, "shared_len": 16}
REPLY = [7, 8, 9, 10]
EVENTS = [
    f"data: {json.dumps(chunk)}\n\n".encode()
    for chunk in (
        *({"choices": [{"text": "a", "token_ids": [token]}]} for token in REPLY),
        {"choices": [], "usage": {"prompt_tokens": 49, "completion_tokens": 4}},
    )
]


def play(server, load):
    scripts = Replay("served", load).scripts()
    return load_generator.play(Client(server.url), scripts, load.concurrency, lambda: None)


def bench(name, servers, **options):
    options = {"gpu": "H100", "repeats": 1, "load_generator": "built-in"} | options
    spec = speed_spec(model="Qwen3-8B", urls=[each.url for each in servers], **options)
    run_speed(name, spec, EnginePool(), Progress())
    return measurements(name)


@pytest.fixture
def trace(tmp_path):
    rows = [(0, 1100, [1, 2, 3]), (100, 1300, [1, 2, 4]), (200, 600, [1, 5]), (300, 100, [6])]
    keys = ("timestamp", "input_length", "hash_ids")
    lines = (json.dumps(dict(zip(keys, row, strict=True), output_length=4)) for row in rows)
    (path := tmp_path / "trace.jsonl").write_text("\n".join(lines))
    return path


def test_each_turn_is_the_last_with_its_reply_and_a_finished_conversation_is_replaced(serve):
    server = serve(events=EVENTS)
    point = play(server, Load(**TALK, think_s=0.05, num_prompts=6))
    prompts = [body["prompt"] for body in server.bodies]
    assert [*map(len, prompts)] == [40, 49, 58] * 2
    for turn in (0, 1, 3, 4):
        assert prompts[turn + 1][:-5] == prompts[turn] + REPLY
    assert common_prefix_length(prompts[0], prompts[3]) == 16
    assert point["completed_requests"] == 6 and point["duration_s"] >= 4 * 0.05


def test_every_sending_has_the_same_prompts_and_a_cold_cache(serve):
    first, second = serve(events=EVENTS), serve(events=EVENTS)
    for server in (first, second):
        play(server, Load(**TALK, num_prompts=3, length_cv=0.5))
    assert [b["prompt"] for b in first.bodies] == [b["prompt"] for b in second.bodies]
    ones, others = ({body["cache_salt"] for body in each.bodies} for each in (first, second))
    assert len(ones) == len(others) == 1 and ones != others


def test_a_trace_shares_what_its_hashes_say_through_either_client(serve, trace, tmp_path):
    server, load = serve(events=EVENTS), make_load({"trace": trace, "trace_speed": 2})
    started = time.monotonic()
    play(server, load)
    assert time.monotonic() - started >= 0.15
    prompts = [body["prompt"] for body in server.bodies]
    shared = [common_prefix_length(*pair) for pair in combinations(prompts, 2)]
    assert [*map(len, prompts)] == [1100, 1300, 600, 100] and shared == [1024, 512, 0, 512, 0, 0]

    assert timed_trace.chunk_tokens(load) == 512
    timed_trace.write_trace(load, 512, written := tmp_path / "for-vllm.jsonl")
    rows = [*map(json.loads, written.read_text().splitlines())]
    pairs = combinations([row["hash_ids"] for row in rows], 2)
    assert [512 * common_prefix_length(*pair) for pair in pairs] == shared
    assert [row["timestamp"] for row in rows] == pytest.approx([0, 0.05, 0.1, 0.15])
    assert timed_trace.chunk_tokens(Load(**TALK)) is None


def test_a_prompt_is_counted_once_however_often_it_was_looked_up():
    after = {"prefix_cache_queries_total": 500, "prefix_cache_hits_total": 100}
    assert load_figures(dict.fromkeys(after, 0), [], after)["prefix_hit_share"] == 0.2
    after |= {"prompt_tokens_total": 100, "prompt_tokens_cached_total": 60}
    assert load_figures(dict.fromkeys(after, 0), [], after)["prefix_hit_share"] == 0.6


def test_a_timing_of_conversations_settles_that_load_and_no_other(serve):
    servers = [serve(events=EVENTS), serve(events=EVENTS)]
    result = bench("talk", servers, concurrency=2, requests_per_client=1, **TALK)
    assert [row["completed_requests"] for row in result.rows] == [6, 6]
    assert all(row["predicted_tpot_p50_ms"] > 0 for row in result.rows)
    assert "in brackets predicted" in repr(result)
    drawn = {t.name for figure in result.figures() for t in figure.data if "markers" in t.mode}
    assert {"FP8 cache, measured", "FP8 cache, predicted"} <= drawn

    def origin(**load):
        answer = workbench.recommend("Qwen3-8B", "H100", **{"concurrency": 2} | load)
        return answer.candidates[1].timed.origin

    assert origin(**TALK) == "measured"
    others = [TALK | {"think_s": 5}, TALK | {"concurrency": 4}, {"input_len": 49, "output_len": 4}]
    assert {origin(**load) for load in others} == {"predicted"}

    bench("plain", servers, concurrency=2, requests_per_client=3, input_len=49, output_len=4)
    assert workbench.compare_runs("talk-0", "plain-0").speed_gate("900%").refusal


def test_a_timed_trace_is_known_again_under_another_name(serve, trace):
    bench("trace", [serve(events=EVENTS), serve(events=EVENTS)], trace=trace, trace_speed=4)
    renamed = trace.rename(trace.with_name("renamed.jsonl"))
    for speed, origin in {4: "measured", 1: "predicted"}.items():
        answer = workbench.recommend("Qwen3-8B", "H100", trace=renamed, trace_speed=speed)
        assert answer.candidates[1].timed.origin == origin


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"turns": 3}, "turn.len"),
        ({"concurrency": 2, "concurrencies": [2]}, "not both"),
        ({"trace_speed": 2}, "needs"),
        ({"request_rate": 1e5}, "limit is 200,000"),
    ],
)
def test_a_load_that_cannot_be_sent_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        speed_spec(model="Qwen3-8B", **options)


@pytest.mark.parametrize("kind", ["talk", "rate", "trace"])
def test_the_command_for_another_machine_sends_the_decisions_own_load(kind, trace, monkeypatch):
    def submit(spec, *_):
        raise StopIteration(spec)

    monkeypatch.setattr("workbench.jobs.submit", submit)
    monkeypatch.chdir(trace.parent)
    options = {
        "talk": TALK | {"concurrency": 3, "think_s": 2.5},
        "rate": {"input_len": 50, "output_len": 9, "request_rate": 3, "prefix_share": 0.5},
        "trace": {"trace": trace, "trace_speed": 0.5},
    }[kind]
    answer = workbench.recommend("Qwen3-8B", "H100", **options)
    check = finding_out.speed_check(answer.decision, answer.best)
    with pytest.raises(StopIteration) as stopped:
        main(shlex.split(check.commands.splitlines()[0])[1:])
    asked = speed_spec(model="Qwen3-8B", load=make_load(options))
    assert (sent := stopped.value.value).traffic == asked.traffic
    assert (sent.concurrencies, sent.contexts) == (asked.concurrencies, [])
