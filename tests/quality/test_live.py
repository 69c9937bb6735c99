"""One turn of a conversation, run in this process."""

import json
from collections import Counter

import pytest

from tests.engines.machines import host, launcher, launches_of
from tests.engines.toy_server import MODEL, Toy, serving
from tests.engines.toy_streams import StreamingToy
from tests.stand_ins import save_tiny_model
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.progress import Progress
from workbench.engines.base import Needs
from workbench.engines.vllm.server import fit_together
from workbench.engines.warm.pool import EnginePool
from workbench.engines.warm.stage import Stage
from workbench.quality.live.difference import describe
from workbench.quality.live.record import Reading, Record, Reply
from workbench.quality.live.runner import TurnRunner
from workbench.quality.live.spec import LiveSpec
from workbench.views.live.live_view import notebook_html, turn_data


def take_turn(spec, pool=None, **hooks):
    stage = Stage(spec, (pool or EnginePool()).engine(spec), Progress())
    return TurnRunner(spec, stage, Progress(), **hooks).run()


def on_toys(*toys, **fields):
    with serving(*toys) as urls:
        spec = LiveSpec(**{"model": MODEL, "urls": urls, "message": "Hi", "max_tokens": 8} | fields)
        return spec, take_turn(spec)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("tiny"))
    return LiveSpec(model=str(folder), engine="torch", message="Hi", max_tokens=12), EnginePool()


def test_servers_split_where_their_distributions_do():
    spec, record = on_toys(StreamingToy(), StreamingToy(differs_at=5))
    baseline, other = record.replies
    assert (baseline.text[:4], other.text[:4]) == ("dzwu", "dzwv")
    assert other.split_from(baseline) == 3
    assert baseline.readings[1].flipped == [index == 3 for index in range(8)]
    assert [kl > 1 for kl in other.readings[1].kl_nats] == [index == 3 for index in range(8)]
    assert all(reply.ttft_ms > 0 and reply.output_tokens_per_s > 0 for reply in record.replies)
    split, cause, agreement = describe(record, spec.parsed_variants, sampled=False)
    assert split.text == "At token 4, FP8 cache wrote “v” where BF16 wrote “u”."
    assert cause.text == "That is a real change: BF16 gives the two 2% and 90%."
    assert (agreement.values["same"], agreement.values["total"]) == (7, 8)


@pytest.mark.parametrize(
    ("baseline", "variant", "kl_nats", "sampled", "cause", "agreeing"),
    [
        ([0.30, 0.31], [0.30, 0.31], 0.001, False, "near_tie", 0),
        ([0.31, 0.30], [0.30, 0.31], 0.001, False, "near_tie", 0),
        ([0.2, 0.6], [0.2, 0.6], 0.001, False, "baseline_noise", 0),
        ([0.6, 0.2], [0.6, 0.2], 0.001, False, "decoding", 0),
        ([0.6, 0.2], [0.2, 0.6], 0.4, False, "changed", 0),
        ([0.6, 0.2], [0.59, 0.21], 0.001, True, "sampling", 1),
        ([0.6, 0.2], [0.2, 0.6], 0.4, True, "sampled_apart", 0),
    ],
)
def test_the_explanation_fits_the_split(baseline, variant, kl_nats, sampled, cause, agreeing):
    """The baseline wrote token 1 and the variant token 2. The odds are of those two."""

    def reading(odds, **compared):
        return Reading(shares=odds[:1], top_ids=[[1, 2]], top_shares=[odds], **compared)

    flipped = (baseline[0] > baseline[1]) != (variant[0] > variant[1])
    readings = {0: reading(baseline), 1: reading(variant, kl_nats=[kl_nats], flipped=[flipped])}
    replies = [
        Reply(token_ids=[1], pieces=["a"], readings=readings),
        Reply(token_ids=[2], pieces=["b"]),
    ]
    _, why, agreement = describe(Record(replies=replies), LiveSpec().parsed_variants, sampled)
    assert (why.key, agreement.values["same"]) == (f"live.cause.{cause}", agreeing)
    assert "BF16" in why.text or sampled


def test_every_server_gets_the_same_context_and_seed():
    toys = StreamingToy(), StreamingToy()
    on_toys(*toys, system="S", history=[("a", "b")], forced=[120], temperature=0.7, seed=5)
    for toy in toys:
        assert toy.count("/v1/completions", prompt=list(b"SabHix"), temperature=0.7, seed=5) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, 'data: {"choices": [{"text": "a", "token_ids": [97]}]}\n\n'), "cut short"),
        ((200, 'data: {"choices": [{"text": "a"}]}\n\n'), "no token ids"),
        ((200, 'data: {"error": {"message": "engine died"}}\n\n'), "engine died"),
        ((500, '{"error": {"message": "out of memory"}}'), "500: out of memory"),
    ],
)
def test_a_broken_stream_is_named(answer, cause):
    broken = Toy(fault=lambda path, body, handler: body.get("stream") and handler.reply(*answer))
    with pytest.raises(WorkbenchError, match=cause):
        on_toys(StreamingToy(), broken)


def test_a_reply_gets_the_room_that_is_left_and_no_room_is_refused():
    _, record = on_toys(StreamingToy(), StreamingToy(), message="x" * 3000)
    assert "3,000 tokens long" in record.error and not record.has_text
    _, record = on_toys(StreamingToy(), StreamingToy(), message="x" * 2044)
    assert len(record.replies[0].token_ids) == 3


def test_torch_streams_what_a_comparison_would_write(tiny):
    spec, pool = tiny
    lengths = []
    record = take_turn(
        spec, pool, publish=lambda now: lengths.append([len(r.token_ids) for r in now.replies])
    )
    assert lengths[:3] == [[1, 1], [2, 2], [3, 3]]
    engine = pool.engine(spec)
    tokenizer, _ = engine.prepare(spec.parsed_variants, Progress())
    prompt = tokenizer.encode_chat(spec.prompt.messages, add_generation_prompt=True)
    for variant, reply in zip(spec.parsed_variants, record.replies, strict=True):
        session = engine.open(variant, Needs(99, top_k=2), Progress())
        assert reply.token_ids == session.generate([prompt], 12, lambda _: None)[0].token_ids
        assert reply.ttft_ms is reply.output_tokens_per_s is None
    assert record.exact_kl and min(record.replies[0].readings[1].kl_nats) > 0


def test_twins_sample_alike_and_stop_keeps_what_was_written(tiny):
    spec, pool = tiny
    twins = spec.changed(variants=["bf16/bf16"] * 2, temperature=1)
    first, second = (take_turn(twins.changed(seed=seed), pool).replies for seed in (1, 2))
    assert first[0].token_ids == first[1].token_ids != second[0].token_ids
    seen = []
    record = take_turn(spec, pool, publish=seen.append, stop_requested=lambda: len(seen) >= 3)
    assert [(len(r.token_ids), r.finish_reason) for r in record.replies] == [(3, "stopped")] * 2
    assert len(record.replies[0].readings[1].kl_nats) == 3


def test_variants_that_do_not_fit_together_take_turns_and_say_so(tiny):
    spec = tiny[0].changed(variants=["bf16/bf16", "fp32/fp32"], order=[0, 1])
    record = take_turn(spec)
    assert record.takes_turns and all(len(reply.token_ids) == 12 for reply in record.replies)
    shown = turn_data(spec, record, False, 0, {}, "")
    assert "take turns" in shown["remarks"][1] and len(shown["columns"][1]["readings"]) == 2
    needs = Needs(4096, top_k=20)
    assert fit_together(launches_of(launcher(host("H100")), needs))
    assert not fit_together(launches_of(launcher(host("L4")), needs))


def test_a_blind_turn_looks_the_same_whichever_column_is_the_baseline():
    spec, record = on_toys(StreamingToy(), StreamingToy(differs_at=5), blind=True, order=[0, 1])
    swapped = record.model_copy(update={"replies": record.replies[::-1]})
    one = turn_data(spec, record, True, 0, Counter(), "")
    assert one == turn_data(spec.changed(order=[1, 0]), swapped, True, 0, Counter(), "")
    assert not any(word in json.dumps(one).lower() for word in ("bf16", "fp8", "baseline"))
    ahead = Record(replies=[record.replies[0], Reply(token_ids=[100], pieces=["d"])])
    assert [c["text"] for c in turn_data(spec, ahead, True, 0, {}, "")["columns"]] == ["d", "d"]


def test_a_split_inside_a_character_names_the_characters():
    replies = [
        Reply(token_ids=[1, 2], pieces=["", "하"]),
        Reply(token_ids=[3, 4], pieces=["", "늘"]),
    ]
    [note] = describe(Record(replies=replies), LiveSpec().parsed_variants, sampled=False)
    assert note.text == "At token 1, FP8 cache wrote “늘” where BF16 wrote “하”."


def test_text_cannot_leave_a_notebooks_script():
    spec = LiveSpec(message="</script><img>", order=[0, 1])
    page = notebook_html(turn_data(spec, Record.empty(2), False, 0, {}, ""))
    assert page.count("&lt;/script") == 1 and "&lt;img" not in page


@pytest.mark.parametrize("count", [1, 5])
def test_two_to_four_variants(count):
    with pytest.raises(InputError, match=f"2 to 4 variants, not {count}"):
        LiveSpec.checked(variants=["bf16/bf16"] * count)
