import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from workbench.core.scores import Scores
from workbench.quality.analysis.accumulation import accumulation_errors
from workbench.quality.analysis.curves import kl_by_depth, survival
from workbench.quality.analysis.divergence import decoded_overlap, first_divergence, kl_lower_bound


def scores(logprobs, token_ids, k):
    top = np.argsort(-logprobs, axis=1)[:, :k]
    chosen = logprobs[np.arange(len(token_ids)), token_ids]
    return Scores(list(token_ids), chosen, top, np.take_along_axis(logprobs, top, 1))


@pytest.mark.parametrize("noise", [0.01, 0.3, 5])
def test_top_k_kl_is_a_lower_bound_that_becomes_exact(noise):
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (300, 60))
    p, q = log_softmax(logits, 1), log_softmax(logits + random.normal(0, noise, logits.shape), 1)
    exact = (np.exp(p) * (p - q)).sum(1)
    for text in (p.argmax(1), random.integers(60, size=300)):
        bounds = {k: kl_lower_bound(scores(p, text, k), scores(q, text, k)) for k in (2, 20, 60)}
        assert (bounds[2] <= exact + 1e-5).all()
        assert (bounds[20] <= exact + 1e-5).all()
        assert 0 < bounds[2].mean() < bounds[20].mean()
        np.testing.assert_allclose(bounds[60], exact, atol=1e-5)


def test_lists_with_nothing_in_common_still_show_the_damage():
    p, q = np.log([[0.9, 0.08, 0.01, 0.01]]), np.log([[0.01, 0.01, 0.08, 0.9]])
    assert kl_lower_bound(scores(p, [0], 2), scores(q, [0], 2))[0] > 3


def test_decoded_texts_are_compared_up_to_their_split_and_no_further():
    p = log_softmax(np.eye(4)[[0, 1, 2, 3]] * 2 + [0.1, 0.2, 0.3, 0.4], 1)
    q = log_softmax(np.eye(4)[[0, 3, 2, 3]] * 2 + [0.1, 0.2, 0.3, 0.4], 1)
    overlap = decoded_overlap(scores(p, [0, 1, 2, 3], 2), scores(q, [0, 3, 2, 3], 2))
    assert overlap.token_ids == [0, 1]
    assert overlap.top_ids[:, 0].tolist() == [0, 3]
    assert overlap.logprobs[0] == pytest.approx(q[0, 0])
    assert np.isnan(overlap.logprobs[1])


def test_first_divergence():
    assert first_divergence([1, 2], [1, 2]) is None
    assert first_divergence([1, 2], [3, 2]) == 0
    assert first_divergence([1, 2, 3], [1, 2]) == 2


def test_an_output_that_ends_unsplit_is_censored():
    outputs = pd.DataFrame(
        {"first_divergence": [0, None, 2, None], "token_ids": [[1] * 4, [1] * 2, [1] * 4, [1] * 4]}
    )
    assert survival(outputs)["identical_share"].tolist() == [1, 0.75, 0.75, 0.375, 0.375]


def test_kl_is_binned_by_doublings_of_the_context():
    tokens = pd.DataFrame(
        {"prompt_index": [0, 1, 1], "context_tokens": [70, 90, 3000], "kl_nats": [0.1, 0.3, 2.0]}
    )
    bins = kl_by_depth(tokens, pd.DataFrame({"prompt_index": [0, 1], "cluster": [0, 1]}), 0.95)
    assert bins["kl_nats"].tolist() == pytest.approx([0.2, 2.0])
    assert bins["high"].isna().tolist() == [False, True]


def test_a_short_accumulator_fails_at_128k_and_two_levels_do_not():
    errors = accumulation_errors().set_index("context_tokens")
    assert errors.loc[1024, "one_level_error"] < 0.005
    assert errors.loc[131_072, "one_level_error"] > 0.05
    assert errors["two_level_error"].max() < 0.001
    assert accumulation_errors(bits=52)["one_level_error"].max() < 1e-9
