"""Trace files of each kind. All are made up here, in the published layouts."""

import json
import random

import pytest

import workbench
from workbench.api.load import read_trace
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.trace import routed
from workbench.performance.predict.reuse import best_hit_share


def lines(*records):
    return "\n".join(map(json.dumps, records))


def mooncake(at_ms, prompt, keys, output=10):
    return {"timestamp": at_ms, "input_length": prompt, "output_length": output, "hash_ids": keys}


def read(text, name="trace"):
    return read_trace(text.encode(), name)


def hit_tokens(trace):
    load = Load.of_trace(trace)
    return round(best_hit_share(load) * sum(each.prompt for each in trace.calls))


def test_mooncakes_hashes_give_prefixes_and_conversations():
    trace = read(
        lines(
            mooncake(0, 1100, [0, 1, 2]),
            mooncake(500, 1200, [0, 3, 4]),
            mooncake(2000, 1600, [0, 1, 5, 6]),
        )
    )
    assert [(each.at_s, each.conversation) for each in trace.calls] == [(0, 0), (0.5, 1), (2, 0)]
    assert (trace.request_rate, hit_tokens(trace)) == (1, 512 + 1024)


@pytest.mark.parametrize("seed", range(5))
def test_the_hits_of_a_trace_are_those_of_its_chained_hashes(seed):
    draw, prompts, seen, expected, records = random.Random(seed), [[]], set(), 0, []
    for index in range(200):
        keys = draw.choice(prompts)[: draw.randint(0, 9)] + draw.choices(range(3), k=2)
        prompts.append(keys)
        starts = [tuple(keys[: n + 1]) for n in range(len(keys))]
        expected += 16 * sum(each in seen for each in starts)
        seen.update(starts)
        # Bailian's hashes are of one block each, so the same one means nothing after another.
        records.append(mooncake(index, 16 * len(keys) + 1, keys) | {"chat_id": index})
    assert hit_tokens(read(lines(*records))) == expected


def test_bailians_parents_make_conversations_and_its_times_are_seconds():
    chats = [(7, -1), (8, -1), (9, 7), (10, 9)]
    trace = read(
        lines(*(mooncake(c, 20, [c, 0]) | {"chat_id": c, "parent_chat_id": p} for c, p in chats))
    )
    assert [len(each) for each in trace.conversations] == [3, 1] and trace.request_rate == 1


@pytest.mark.parametrize(("more", "last_s"), [({"tool_tokens": 1}, 13), ({}, 8)])
def test_wekas_sessions_share_nothing_and_subagents_count(more, last_s):
    def call(at_s, keys):
        return {"t": at_s, "type": "n", "in": 64 * len(keys) + 5, "out": 9, "hash_ids": keys}

    requests = [call(0, [1, 2]), {"t": 5, "type": "subagent", "requests": [call(8, [1, 2, 3])]}]
    session = {"block_size": 64, "hash_id_scope": "local", "requests": requests} | more
    trace = read(json.dumps([session, session], indent=1))
    assert (len(trace.calls), trace.calls[-1].at_s, hit_tokens(trace)) == (4, last_s, 2 * 128)


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.5000000,1374,44\n"
        "2023-11-16 18:15:49,20,5\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-12 00:00:02.5+00:00,20,5\n"
        "2024-05-12 00:00:00+00:00,1374,44\n",
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
        "5,A,1374,44,1418,API log\n6,A,99,0,99,API log\n7.5,A,20,5,25,API log\n",
        "\ufefftime;input_tokens;output_tokens\r\n0;1374,0;44\r\n\r\n2,5;20;5\r\n;;\r\n",
        "sep=,\nMonday's load\n\ntime,in,out\n0,1.374E+03,44\n2.5,20,5",
        'time_ms, Input Len, Output Len\n0, "1,374", 44\n2500, 20, 5',
        "timestamp\tprompt_tokens\tcompletion_tokens\n1700000000000\t1374\t44\n1700000002500\t20\t5",
    ],
)
def test_tables_of_times_and_lengths_read_alike(text):
    trace = read(text)
    assert [each[:3] for each in trace.calls] == [(0, 1374, 44), (2.5, 20, 5)]
    assert not trace.has_prefixes and bool(trace.remarks) == ("API log" in text)


def test_numbered_turns_build_on_each_other():
    trace = read(
        "session,turn,prompt_tokens,output_tokens,think_s\na,0,160,9,0\na,1,400,9,3\nb,0,160,9,0"
    )
    assert (trace.request_rate, hit_tokens(trace), trace.calls[1].pause_s) == (None, 160, 3)


def test_transcripts_share_their_system_prompt_and_their_own_turns():
    def chat(topic):
        said = [
            ("system", "Rules. " * 200),
            *[("user", topic * 50), ("assistant", "So. " * 50)] * 2,
        ]
        return {"messages": [{"role": role, "content": text} for role, text in said]}

    trace = read(lines(chat("a b "), chat("c d ")), "chats.jsonl")
    first, second, other, _ = trace.calls
    assert [len(each) for each in trace.conversations] == [2, 2] and not trace.request_rate
    assert second.prompt > first.prompt + first.output and other.text[0][1] > 300
    assert best_hit_share(Load.of_trace(trace)) > 0.6


GOOD = json.dumps(mooncake(0, 600, [0, 1]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{GOOD}\n\n{GOOD[:-9]}", "line 3 is not valid JSON"),
        (f"{GOOD}\n{json.dumps(mooncake(0, -5, []))}", "line 2: input_length must be"),
        (f"{GOOD}\n{json.dumps(mooncake(None, 5, []))}", "line 2: timestamp must be"),
        (f"{GOOD}\n{json.dumps(mooncake(0, 600, [*range(38)]))}", "line 2 has 38 hash_ids"),
        (f"{GOOD}\n{json.dumps(mooncake(0, 600, [[0], 1]))}", "line 2: hash_ids must be"),
        (f"{GOOD}\n7", "line 2 is not a JSON object"),
        ("time,input,output\n0,5,5\nsoon,5,5", "line 3: the time 'soon'"),
        ("time,input,output\n0,5,5\n1,many,5", "line 3: the prompt's length"),
        ("time,input,output\n0,1,200,5", "line 2 has 4 cells"),
        ("time,input,output\n", "no requests"),
        ("Why is the sky blue?", "is not a trace"),
    ],
)
def test_a_bad_row_is_named_by_its_line(text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_a_trace_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("workbench.performance.traces.strands.MAX_TRACE_REQUESTS", 3)
    with pytest.raises(InputError, match="more than the limit of 3 requests"):
        read("time,input,output\n" + "0,5,5\n" * 4)


def test_a_trace_replaces_the_load_and_says_what_it_lacks(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text("time,input,output\n" + "".join(f"{n},500,20\n" for n in range(50)))
    slow, fast = (workbench.speed("Qwen3-8B", "H100", trace=path, trace_speed=x) for x in (1, 4))
    assert slow.to_dict()["prefix_hit_share"] is None and "hit share is unknown" in repr(slow)
    assert fast.output_tokens_per_s == pytest.approx(4 * slow.output_tokens_per_s, rel=0.03)
    with pytest.raises(InputError, match="gives the load, so leave out `input_len=`"):
        workbench.speed("Qwen3-8B", "H100", trace=path, input_len=9)
    fleet = workbench.size("Qwen3-8B", "L4", trace=path, trace_speed=40, ttft_ms=500, tpot_ms=200)
    assert fleet.best.gpus > 1


def test_routing_keeps_each_conversation_whole_on_one_replica():
    rows = "".join(f"{n},{n % 7},50,5\n" for n in range(70))
    trace = routed(read(f"time,session,input,output\n{rows}"), 3)
    replicas = {(each.conversation, each.at_s // trace.span_s) for each in trace.calls}
    assert (len(trace.calls), len(replicas), trace.request_rate) == (70, 7, 1 / 3)
    assert len(trace.first_shares(5)) == 30
