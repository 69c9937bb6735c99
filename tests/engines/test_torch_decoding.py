"""Sampling, the shortcut after a replay, and several variants in one batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.engines.test_torch_models import LOAD, PROMPTS, ignore, tiny_model
from workbench.core.progress import Progress
from workbench.core.variants import FOUR_PAIRS, parse_variant
from workbench.engines.torch import network
from workbench.engines.torch.decoding import Sampler
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.torch.streaming import stream

SEEDS = [3, 4, 2**40]


@pytest.fixture(scope="module", params=["llama", "qwen3_next"])
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    tiny_model(folder, request.param)
    return TorchEngine(str(folder))


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")


def sampling(engine, name, temperature=1.0):
    needs = replace(LOAD, temperature=temperature, top_k=97)
    return engine.open(parse_variant(name), needs, Progress())


def tokens(texts):
    return [text.token_ids for text in texts]


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_samples_follow_the_tempered_distribution(temperature):
    logprobs = torch.tensor([0.6, 0.3, 0.08, 0.02]).log()
    picks = [Sampler(temperature, draw // 50).pick(logprobs, draw % 50) for draw in range(4000)]
    expected = (logprobs / temperature).softmax(0)
    np.testing.assert_allclose(np.bincount(picks, minlength=4) / 4000, expected, atol=0.025)


def test_a_sample_depends_on_its_seed_and_keeps_the_models_logprobs(engine):
    session = sampling(engine, "fp32/fp32", temperature=1.5)
    texts = session.generate(PROMPTS, 8, ignore, SEEDS)
    assert tokens(session.generate(PROMPTS[2:], 8, ignore, SEEDS[2:])) == tokens(texts[2:])
    assert tokens(session.generate(PROMPTS, 8, ignore, [7, 8, 9])) != tokens(texts)
    for greedy in session.generate(PROMPTS, 8, ignore):
        assert greedy.token_ids == greedy.top_ids[:, 0].tolist()
    for text, replayed in zip(texts, session.replay(PROMPTS, texts, ignore), strict=True):
        np.testing.assert_allclose(text.logprobs, replayed.logprobs, atol=2e-3)


@pytest.mark.parametrize("seeds", [None, SEEDS])
def test_decoding_from_the_first_flip_writes_the_same_text(engine, seeds):
    session = sampling(engine, "fp32/fp32")
    fresh = session.generate(PROMPTS, 12, ignore, seeds)
    session.needs = replace(session.needs, output_tokens=12)
    # One text that flips at once, one that flips late, and one that ends early.
    own = tokens(fresh)
    others = [[50, 51, 52], [*own[1][:9], 50, 51], own[2][:3]]
    session.replay(PROMPTS, [replace(fresh[0], token_ids=t, handle=None) for t in others], ignore)
    ticks = []
    resumed = session.generate(PROMPTS, 12, ticks.append, seeds)
    assert tokens(resumed) == own
    assert sum(ticks) == pytest.approx(len(PROMPTS))
    for first, second in zip(fresh, resumed, strict=True):
        np.testing.assert_allclose(first.logprobs, second.logprobs, atol=2e-3)


def test_variants_share_the_noise(engine):
    plain, close = (sampling(engine, name) for name in ("fp32/fp32", "fp32/fp16"))
    first, second = (tokens(each.generate(PROMPTS, 8, ignore, SEEDS)) for each in (plain, close))
    assert first == second


def test_side_by_side_writes_what_each_variant_writes_alone(engine):
    sessions = [sampling(engine, name) for name in FOUR_PAIRS]
    grown = [each for step in stream(sessions, PROMPTS[2], 6, seed=5) for each in step]
    for place, session in enumerate(sessions):
        [alone] = session.generate(PROMPTS[2:], 6, ignore, [5])
        own = [each for each in grown if each.place == place]
        assert [each.token_ids for each in own] == [[token_id] for token_id in alone.token_ids]
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [
            alone.finish_reason
        ]


@pytest.mark.parametrize("seeds", [None, SEEDS])
@pytest.mark.parametrize("replays_first", [False, True])
def test_variants_in_one_batch_get_the_results_that_they_get_alone(
    engine, monkeypatch, seeds, replays_first
):
    # Passes that end inside a variant's slots, and passes that hold two variants.
    monkeypatch.setitem(network._STEP_TOKENS, "cpu", 23)
    references = sampling(engine, "fp32/fp32").generate(PROMPTS, 8, ignore, seeds)
    sessions = [sampling(engine, "fp32/fp32") for _ in range(3)]
    for factor, session in enumerate(sessions, start=1):
        # A real rounding would turn float noise into a jump now and then.
        session.roundings = [lambda layer, q, k, v, factor=factor: (q * factor, k / 2, v / factor)]

    def results(session):
        ticks = []
        replayed = session.replay(PROMPTS, references, ticks.append) if replays_first else []
        written = session.generate(PROMPTS, 8, ticks.append, seeds)
        assert sum(ticks) == pytest.approx(len(replayed) + len(written))
        return replayed, written

    together, apart = results(sessions[0].joined(sessions[1:])), [*map(results, sessions)]
    assert len({text.logprobs[0] for text in together[1]}) == len(PROMPTS) * len(sessions)
    for part, ours in enumerate(together):
        for text, alone in zip(ours, (s for each in apart for s in each[part]), strict=True):
            assert (text.token_ids, text.finish_reason) == (alone.token_ids, alone.finish_reason)
            np.testing.assert_allclose(text.logprobs, alone.logprobs, atol=2e-3)
            if alone.kl_nats is not None:
                np.testing.assert_allclose(text.kl_nats, alone.kl_nats, atol=2e-3)
