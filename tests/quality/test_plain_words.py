"""Verdicts say what happened before any statistic, and what programs read stays as it was."""

from dataclasses import replace

import pytest

import workbench
from tests.engines.toy_server import Toy, compare
from tests.made_up import save_comparison
from tests.quality.test_verdict import figures, verdict
from workbench.core.words import percent, with_code
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.plain_verdict import Subject, plain_verdict, too_few
from workbench.views.quality import quality_charts, quality_tables, quality_words
from workbench.views.quality.quality_text import comparison_text


def test_the_demo_reads_plainly_before_its_statistics():
    demo = workbench.experiment("demo")
    plain, statistics = comparison_text(demo).split("The statistics")
    assert plain.split("\n\n")[:1] == [
        "The FP8 cache passes: it picks the same next token as BF16 97% of the time.",
    ]
    assert plain.count("FP8 weights drift") == 1
    control, cache, *_ = demo.assess()
    assert quality_words.grounds(cache, control).startswith("The FP8 cache: it picks")
    assert "The score for arithmetic says nothing here, because BF16 also gets it wrong." in plain
    assert not any(word in plain for word in ("KL", "nats", "bf16/", "fail"))
    assert "FP8 weights drift past your margin (0.020 against 0.01)" in plain
    assert "Most published FP8 checkpoints lie between 0.005 and 0.023." in plain
    scale = {each.name: each.x for each in demo.charts()["Mean KL against the margin"].data}
    assert max(scale["FP8 checkpoints (published)"]) == 0.023 and "FP8 weights (fp8/bf16)" in scale
    row = demo.to_dict()["variants"][1]
    assert (row["label"], row["verdict"]) == ("bf16/fp8", "within_margin")
    assert row["reason"].startswith("Mean KL 0.0047") and row["reason"] in statistics
    assert demo.tasks()["Variant"][0] == "bf16/fp8"
    assert "2. FP8 cache (bf16/fp8)" in quality_tables.engine_table(demo)


def test_what_limits_a_pass_is_not_said_when_everything_fails():
    demo = workbench.experiment("demo")
    assert any("confirm a pass on vLLM" in text for text in quality_words.caveats(demo.assess()))
    failed = demo.assess(Margins(kl_nats=0.001))
    assert quality_words.caveats(failed) == ["This was emulated, and not measured on vLLM."]


def test_too_few_prompts_is_said_with_how_many_to_add():
    why = verdict(prompts=4).why
    assert too_few([why]) == "Four prompts are too few to judge. Add about eight more."
    waiting = workbench.experiment("demo").assess(Margins(kl_nats=1, flip_share=1, min_prompts=99))
    assert f"judge. Add about {99 - waiting[1].figures.prompts} more." in (
        quality_words.headline(waiting)
    )


@pytest.mark.parametrize(
    ("flips", "said"),
    [
        ([3], "At token 4, the FP8 cache wrote “f” where BF16 wrote “e”."),
        ([], "The FP8 cache wrote the same text as BF16."),
    ],
)
def test_one_prompt_is_described_and_not_judged(flips, said):
    result = workbench.experiment(save_comparison("some text", flips))
    text = comparison_text(result)
    assert text.startswith(f"{said}\n\nGiven the same text")
    assert f"{9 - len(flips)} of 9 times" in text
    assert "inconclusive" not in text + repr(result) + result._repr_html_()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"kl": 0.05, "exact": False}, "drift past your margin (at least 0.044 against 0.01)"),
        ({"flips": 6}, "they change a clear choice of token 9.4% of the time, where 2% is allowed"),
        ({"before": True, "after": [True] * 6 + [False] * 10}, "6 of 16 right in sums, where BF16"),
        ({"kl": 0.05, "flips": 2, "prompts": 4}, "where 2% is allowed, though that may be chance"),
        ({"collapses": ["loop"] * 5}, "fail: 5 of 16 outputs broke down (loop)"),
        ({"collapses": ["loop"]}, "where those of BF16 did not, which may be chance"),
        ({"kl": 0.0115}, "are too close to call: they pick the same next token as BF16 99.9%"),
        ({"kl": float("nan")}, "they return probabilities that are missing or not numbers"),
        ({"kl": 0.05, "control": figures(kl=0.05)}, "because BF16 differs from itself"),
    ],
)
def test_each_cause_has_plain_words(options, said):
    who, baseline = Subject.named("fp8/bf16"), Subject.named("bf16/bf16")
    assert said in plain_verdict(verdict(**options).why, who, baseline, 0.999)


def test_identical_short_replies_ask_for_longer_ones():
    assessments = compare(Toy(), Toy(), max_tokens=4).assess()
    assert (
        "no clear difference was seen, but 64 tokens are too few"
        in (quality_words.findings(assessments)[0])
    )


def test_names_and_percentages():
    assert with_code("bf16/fp8 (run 2)") == "FP8 cache (bf16/fp8) (run 2)"
    assert with_code("A/B test") == Subject.named("A/B test").opening == "A/B test"
    assert [percent(x) for x in (0.969, 0.9996, 1, 0.002)] == ["97%", "99.96%", "100%", "0.2%"]
    assert "99.9% intervals" in quality_tables.statistics_key(Margins(confidence=0.999))


@pytest.mark.parametrize(("task", "title"), [("tool_call", "Edits right"), ("needle", "Needles")])
def test_a_heat_map_is_named_for_what_it_counts(task, title):
    demo = workbench.experiment("demo")
    prompts = demo.prompts.assign(task=task, needle_depth=0.5, needle_context_tokens=64)
    charts = quality_charts.needle_charts(replace(demo, prompts=prompts))
    assert charts and all(name.startswith(title) for name in charts)
