"""Published scores speak for the right model and change, and are never a pass."""

from tests.decision.test_known_faults import answer
from workbench import catalog
from workbench.catalog.evidence_scores import published_scores
from workbench.core.variants import parse_variant
from workbench.decision import records
from workbench.decision.evidence import Evidence
from workbench.decision.published import ScoreGroup


def published(model, variant, baseline="bf16/bf16", tokens=2000):
    pair = map(parse_variant, (variant, baseline))
    return Evidence().published(catalog.load_model(model), *pair, tokens)


def test_a_score_is_shown_with_its_source_and_proves_nothing():
    found, pairs = answer("Qwen3.5-27B", "H200")
    row = records.candidate(found.decision, pairs["bf16/fp8"])
    assert {(e["model"], e["same_model"], e["cache"]) for e in row["published"]} == {
        ("Qwen/Qwen3.5-27B", True, "fp8")
    }
    assert row["quality"] is None and not pairs["bf16/fp8"].proven
    assert "once a quality run" in found.sentence and not pairs["bf16/bf16"].published
    assert "4 tasks from 1 source, median change" in str(found)
    assert row["published"][0]["source"] in found.html() and "data-chart" in found.html()


def test_a_family_stands_in_and_is_named():
    found = published("Qwen3-32B", "fp8/bf16")
    assert not found.same_model and "its family (Qwen3-8B)" in found.sentences[0]
    assert not published("Mixtral-8x7B-v0.1", "bf16/fp8")


def test_a_relatives_collapse_is_not_held_against_a_sound_model():
    assert not published("Qwen2.5-72B", "bf16/fp8")
    assert published("Qwen2.5-7B-Instruct", "bf16/fp8").groups[0].worst_change == -88.5


def test_checkpoints_and_long_contexts_are_kept_apart_and_the_load_picks_the_first():
    short, long = (published("Llama-3.3-70B-Instruct", "fp8/bf16", tokens=n) for n in (900, 50000))
    assert [(g.tested, g.long_context) for g in short.groups] == [
        ("a prequantized checkpoint", False),
        ("FP8 weights", True),
    ]
    assert long.groups == short.groups[::-1]


def test_a_quantized_checkpoint_gets_the_scores_of_its_cache_alone():
    found = published("Qwen3-235B-A22B-FP8", "fp8/fp8", "fp8/bf16")
    assert found.same_model and {row.weights for row in found.scores} == {"unchanged"}


def test_halves_that_were_scored_apart_say_so():
    assert all(" alone: " in text for text in published("Qwen3-8B", "fp8/fp8").sentences)


def test_the_familys_scores_for_both_come_before_this_models_for_one_half():
    assert published("Qwen3-30B-A3B", "fp8/bf16").same_model
    both = published("Qwen3-30B-A3B", "fp8/fp8")
    assert not (both.same_model or both.in_halves) and {row.cache for row in both.scores} == {"fp8"}
    assert published("Qwen2.5-72B", "fp8/fp8").in_halves


def test_each_source_has_one_vote():
    first = published_scores()[0]._replace(baseline_score=50)
    changes = [("a", -9)] * 5 + [("b", 1), ("c", 2)]
    group = ScoreGroup(tuple(first._replace(study=s, score=50 + change) for s, change in changes))
    assert group.figures == "1 task from 3 sources, median change +1.0 points, worst −9.0"
