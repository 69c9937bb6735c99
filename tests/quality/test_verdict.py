import numpy as np
import pandas as pd
import pytest

import workbench
from workbench.quality.analysis.figures import measure
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.recipe import choosing_count, prompts_to_hold_out
from workbench.quality.analysis.verdict import judge

MARGINS = Margins()


def figures(prompts=16, kl=0.002, flips=0, margin=2.0, loss=0.0, before=None, after=None, **more):
    """`flips` of each prompt's 64 tokens flip. `before` and `after` are the answers' scores."""
    random = np.random.default_rng(0)
    index = np.repeat(range(prompts), 64)
    tokens = pd.DataFrame(
        {
            "prompt_index": index,
            "kl_nats": kl * random.lognormal(-0.08, 0.4, prompts)[index],
            "flipped": np.tile(np.arange(64) < flips, prompts),
            "baseline_margin_nats": margin,
            "baseline_logprob_nats": -1.0,
            "logprob_nats": -1.0 - loss * random.uniform(0.9, 1.1, prompts)[index],
        }
    )

    def outputs(correct, collapses):
        kinds = [*collapses, *[None] * (prompts - len(collapses))]
        return pd.DataFrame({"prompt_index": range(prompts), "correct": correct, "collapse": kinds})

    rows = pd.DataFrame(
        {
            "prompt_index": range(prompts),
            "cluster": more.get("clusters", range(prompts)),
            "task": "sums",
        }
    )
    mine, baseline = outputs(after, more.get("collapses", [])), outputs(before, more.get("old", []))
    return measure(tokens, mine, baseline, rows, more.get("margins", MARGINS))


def verdict(exact=True, control=None, **options):
    control = control or figures(kl=1e-6)
    return judge(figures(**options), options.get("margins", MARGINS), exact, control)


@pytest.mark.parametrize(
    ("options", "name", "words"),
    [
        ({}, "within_margin", "is inside the margin of 0.01"),
        ({"kl": 0.05}, "degraded", "Mean KL"),
        ({"kl": 0.05, "margins": Margins(kl_nats=0.1)}, "within_margin", "margin of 0.1"),
        ({"kl": 0.0098}, "inconclusive", "straddles"),
        ({"flips": 6}, "degraded", "clear-flip rate of 9.4%"),
        ({"flips": 6, "margin": 0.1}, "within_margin", "clear-flip rate of 0.0%"),
        ({"prompts": 2, "kl": 1e-9}, "inconclusive", "about 10 more prompts"),
        ({"prompts": 1, "kl": 1e-9}, "inconclusive", "about 11 more prompts"),
        ({"prompts": 11}, "inconclusive", "about 1 more prompt."),
        ({"clusters": [0, 1] * 8}, "inconclusive", "2 prompts are too few"),
        ({"before": True, "after": [True] * 6 + [False] * 10}, "degraded", "from 16 to 6 right"),
        ({"before": True, "after": [True] * 15 + [False]}, "inconclusive", "may be chance"),
        (
            {"prompts": 20, "before": True, "after": [True] * 19 + [False]},
            "within_margin",
            "undecided: sums",
        ),
        ({"before": False, "after": False}, "within_margin", "uninformative"),
        ({"collapses": ["loop"] * 5}, "degraded", "5 of 16 outputs collapsed (loop)"),
        ({"collapses": ["loop"] * 5, "old": ["loop"] * 5}, "within_margin", "is inside"),
        ({"collapses": ["loop"]}, "within_margin", "1 of 16 outputs collapsed"),
        ({"prompts": 1, "collapses": ["one symbol"]}, "degraded", "one symbol"),
        ({"exact": False}, "within_margin", "proxy"),
        ({"exact": False, "kl": 0.05}, "degraded", "lower bound"),
        ({"exact": False, "loss": 0.05}, "inconclusive", "proxy"),
    ],
)
def test_rules(options, name, words):
    result = verdict(**options)
    assert result.name == name
    assert words in result.reason


def test_a_control_is_never_degraded_and_its_noise_is_not_blamed_on_a_variant():
    noisy = figures(kl=0.05)
    assert judge(noisy, MARGINS, True, None).name == "inconclusive"
    assert verdict(kl=0.05, control=noisy).name == "inconclusive"
    assert verdict(kl=0.5, control=noisy).name == "degraded"


def test_changes_are_counted_in_each_direction():
    (task,) = figures(
        prompts=4, before=[True, True, False, True], after=[False, False, True, True]
    ).tasks
    assert (task.right_to_wrong, task.wrong_to_right, task.right) == (2, 1, 2)


def test_the_prompts_asked_for_settle_it():
    first = verdict(kl=0.0115)
    assert first.name == "inconclusive"
    assert verdict(kl=0.0115, prompts=16 + 2 * first.more_prompts).name == "degraded"


def test_perplexity_ratio():
    assert figures(loss=0.1).perplexity_ratio.value == pytest.approx(np.exp(0.1), rel=0.01)


def test_a_control_whose_upper_bound_alone_is_over_asks_for_more_prompts():
    margins = Margins(flip_share=0.001)
    control, variant = workbench.experiment("demo").assess(margins)[:2]
    assert control.figures.clear_flips.value == 0 < margins.flip_share
    assert margins.flip_share < variant.figures.clear_flips.low < control.figures.clear_flips.high
    assert variant.verdict.name == "inconclusive"
    assert "differs from itself" not in variant.verdict.reason
    assert 0 < variant.verdict.more_prompts < 200


def test_a_diagnosis_asks_for_the_prompts_that_it_holds_out_too():
    two = figures(prompts=2, kl=1e-9)
    more = judge(two, MARGINS, True, two, prompts_to_hold_out).more_prompts
    assert more == 20
    assert 4 + more - choosing_count(4 + more) == MARGINS.min_prompts
