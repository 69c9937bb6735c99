"""By simulation: intervals cover the truth at their stated rate, though tokens come in clusters."""

import math

import numpy as np
import pytest

from workbench.quality.analysis.intervals import mean_interval, paired_drop_interval, share_interval

TRIALS = 600
# Two and a half standard errors of a 95% rate over that many trials.
LOWEST_RATE = 0.95 - 2.5 * math.sqrt(0.95 * 0.05 / TRIALS)


def coverage(draw, truth):
    random = np.random.default_rng(1)
    rate = np.mean([low <= truth <= high for _, low, high in (draw(random) for _ in range(TRIALS))])
    print(f"coverage {rate:.3f}")
    return rate


def skewed_kl(random, prompts):
    """Mean 0.01. Prompts differ by a factor of about two, and a few tokens hold most of the KL."""
    counts = random.integers(16, 65, prompts)
    levels = 0.01 * random.lognormal(-(0.6**2) / 2, 0.6, prompts)
    return levels * random.gamma(0.3 * counts, 1 / 0.3), counts


@pytest.mark.parametrize("prompts", [12, 24, 100])
def test_mean_kl_is_covered(prompts):
    rate = coverage(lambda random: mean_interval(*skewed_kl(random, prompts), 0.95), 0.01)
    assert LOWEST_RATE <= rate <= 0.985


@pytest.mark.parametrize(("prompts", "share"), [(12, 0.002), (12, 0.02), (50, 0.02), (12, 0.3)])
def test_a_flip_rate_is_covered(prompts, share):
    def draw(random):
        counts = random.integers(16, 65, prompts)
        rates = random.beta(2, 2 / share - 2, prompts)
        return share_interval(random.binomial(counts, rates), counts, 0.95)

    assert coverage(draw, share) >= LOWEST_RATE


@pytest.mark.parametrize(
    ("count", "lost", "gained"), [(12, 0.2, 0.05), (24, 0.05, 0), (200, 0.1, 0.05)]
)
def test_a_task_drop_is_covered(count, lost, gained):
    def draw(random):
        down, up, _ = random.multinomial(count, [lost, gained, 1 - lost - gained])
        return paired_drop_interval(down, up, count, 0.95)

    assert coverage(draw, lost - gained) >= LOWEST_RATE


def test_more_tokens_from_the_same_prompts_do_not_narrow_a_mean():
    totals, counts = skewed_kl(np.random.default_rng(0), 12)
    once = mean_interval(totals, counts, 0.95)
    assert mean_interval(totals * 100, counts * 100, 0.95) == pytest.approx(once)
    assert mean_interval(totals, counts, 0.95) == once


def test_one_prompt_has_an_unknown_interval():
    for interval in (mean_interval([3], [6], 0.95), share_interval([3], [6], 0.95)):
        assert interval.value == 0.5
        assert not interval.bounded


def test_seeing_no_flips_does_not_mean_there_are_none():
    assert 0.004 < share_interval([0] * 12, [64] * 12, 0.95).high < 0.01
