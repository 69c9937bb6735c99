"""Transcripts: one pass for all turns, the generated agent workload, and the expected time."""

import itertools
import json
import time

import numpy as np
import pytest

import workbench
from tests.engines.toy_server import MODEL, Toy, compare, serving
from tests.support import SMALL_MODEL
from workbench.api.quality import experiment, quality_spec
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.prompt import Prompt
from workbench.engines import hub
from workbench.engines.torch.engine import TorchEngine
from workbench.quality.analysis.tasks import is_correct
from workbench.quality.measure import passes
from workbench.quality.measure.chains import chains_of
from workbench.quality.measure.runner import run_quality
from workbench.quality.prompts.cases import build_cases
from workbench.quality.prompts.rendering import Renderer


def transcript(turns, topic="tea"):
    messages = []
    for number in range(turns):
        messages.append({"role": "user", "content": f"Fact {number} about {topic}?"})
        messages.append({"role": "assistant", "content": f"There are {number * 7} kinds."})
    return Prompt(messages=messages)


class Forgetful(Toy):
    """Its template shows only the last reply in full, as those that drop old reasoning do."""

    def answer(self, path, body):
        if path == "/tokenize" and "messages" in body:
            *earlier, last = body["messages"]
            body = {"prompt": "".join(m["content"][:6] for m in earlier) + last["content"]}
        return super().answer(path, body)


def replays(toy):
    """Those after the check of the server's endpoints."""
    return [body for _, body in toy.requests if body.get("prompt_logprobs")][1:]


def each_turn_alone(monkeypatch):
    monkeypatch.setattr(passes, "chains_of", lambda cases: [[i] for i in range(len(cases))])


def test_all_turns_are_scored_in_one_pass_with_the_figures_of_one_pass_each(monkeypatch):
    def run():
        toys = Toy(), Toy(logprob=lambda position, value: value * (1 + position / 500))
        return toys, compare(*toys, prompts=[transcript(6), "Alone", transcript(3, "rice")])

    toys, together = run()
    assert [len(replays(toy)) for toy in toys] == [2 * 2 + 1, 2 + 1]
    salts = [{body["cache_salt"] for body in replays(toy)} for toy in toys]
    assert [len(each) for each in salts] == [1, 1] and salts[0] != salts[1]
    written = toys[1].count("/v1/completions", cache_salt=salts[1].pop(), max_tokens=24)
    assert written == 10 + passes.SENT_AGAIN + passes.SENT_ALONE
    workbench.delete_experiment("toy")
    each_turn_alone(monkeypatch)
    toys, apart = run()
    assert len(replays(toys[1])) == 10
    columns = ["prompt_index", "context_tokens", "token_id", "kl_nats", "logprob_nats"]
    assert together.tokens["kl_nats"].max() > 0
    assert together.tokens[columns].equals(apart.tokens[columns])


@pytest.mark.slow
def test_the_torch_engine_gives_the_same_exact_kl_in_one_pass(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")
    variants, engine = ["fp32/fp32", "fp32/bf16"], TorchEngine(SMALL_MODEL)
    spec = quality_spec(SMALL_MODEL, [transcript(2)], variants, engine="torch", max_tokens=1)
    run_quality("together", spec, engine, Progress())
    each_turn_alone(monkeypatch)
    run_quality("apart", spec, engine, Progress())
    together, apart = (experiment(name).tokens for name in ("together", "apart"))
    assert np.allclose(together["logprob_nats"], apart["logprob_nats"], atol=0.1)
    assert 0 < together["kl_nats"].max() < 0.01


def test_a_template_that_rewrites_turns_gets_a_pass_for_each_and_says_so():
    toys = Forgetful(), Forgetful()
    result = compare(*toys, prompts=[transcript(3)])
    assert len(replays(toys[1])) == 3
    assert any("rewrites earlier turns, so 2 turns" in text for text in result.warnings)


def test_plain_prompts_share_no_cache():
    toy = Toy()
    compare(toy, Toy())
    assert len({body["cache_salt"] for body in replays(toy)}) == 16


@pytest.fixture(scope="module")
def agent_cases():
    tokenizer = hub.LocalTokenizer(SMALL_MODEL, hub.fetch(SMALL_MODEL, weights=False))

    def cases(options, limit_tokens=3000):
        spec = quality_spec(SMALL_MODEL, f"agent,{options}", None)
        return build_cases(spec, Renderer(tokenizer, True, None), limit_tokens)

    return cases


def test_the_agent_workload_fills_its_length_and_quotes_lines_at_their_depths(agent_cases):
    cases = agent_cases("lengths=max,depths=0+0.5+1")
    assert chains_of(cases) == [[0, 1, 2]]
    assert 2850 < cases[-1].length_tokens(192) <= 3000
    read = [m["content"] for m in cases[0].prompt.messages if m["role"] == "tool"]
    lines = list(itertools.chain.from_iterable(text.split("\n")[1:] for text in read))
    quoted = [case.prompt.expected["arguments"]["old"] for case in cases]
    places = [lines.index(line) / (len(lines) - 1) for line in quoted]
    assert places == pytest.approx([0, 0.5, 1], abs=0.02)
    for case, line in zip(cases, quoted, strict=True):
        assert line not in case.prompt.messages[-1]["content"]
        right = json.dumps(case.prompt.expected)
        assert is_correct(case.prompt, right)
        assert not is_correct(case.prompt, right.replace('"old": " ', '"old": "'))


def test_the_agent_workload_is_seeded_and_each_transcript_is_one_sample(agent_cases):
    first, again, other = (agent_cases(f"lengths=900,depths=0,count=2,seed={n}") for n in (1, 1, 2))
    assert first == again and first[0].token_ids != other[0].token_ids
    assert [case.cluster for case in first] == [0, 1]
    with pytest.raises(InputError, match="Agent length 4,096 is over the limit"):
        agent_cases("lengths=4096")
    with pytest.raises(InputError, match="Choose a greater length"):
        agent_cases("lengths=256")


@pytest.mark.slow
def test_a_long_run_says_its_expected_time_before_its_work_and_a_short_one_does_not():
    heard = []

    def hold_the_work(path, body, handler):
        if body.get("max_tokens") == 1000:
            deadline = time.monotonic() + 10
            while not heard and time.monotonic() < deadline:
                time.sleep(0.05)
            return handler.reply(400, "Enough.")
        return False

    def on_note(text):
        if text.startswith("Expect"):
            heard.append(text)

    prompts = [f"Prompt {number}" for number in range(25)]
    with serving(Toy(fault=hold_the_work), Toy()) as urls:
        options = {"urls": urls, "top_k": 2, "on_note": on_note}
        workbench.run(MODEL, prompts[:1], max_tokens=2, **options)
        assert heard == []
        with pytest.raises(InputError, match="Enough"):
            workbench.run(MODEL, prompts, max_tokens=1000, keep_warm=False, **options)
    (text,) = heard
    assert "writes up to 50,000" in text and "scaled from a sample on the baseline" in text
