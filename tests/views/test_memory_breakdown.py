import pytest

from workbench.api.memory import make_setup
from workbench.memory.plan import Plan
from workbench.memory.what_if import four_pairs
from workbench.views.memory.breakdown import breakdown, requests_per_slice
from workbench.views.memory.plan_text import plan_lines


def planned(gpu="H100", **flags):
    return Plan(make_setup("Qwen3-8B", gpu, vllm_version="0.35.0", **flags))


@pytest.mark.parametrize(("tokens", "size"), [(32768, 1), (1024, 20)])
def test_an_fp8_cache_has_twice_the_slices_and_the_plan_is_marked(tokens, size):
    plan = planned(max_model_len=tokens, kv_cache_dtype="fp8")
    plans = four_pairs(plan.setup)
    chart = breakdown(plans, plan)
    cuts = [shape.path.count("M") for shape in chart.layout.shapes if shape.type == "path"]
    assert requests_per_slice(plans.values()) == size
    assert cuts == [each.max_concurrency // size for each in plans.values()]
    assert cuts[1] == pytest.approx(2 * cuts[0], abs=1)
    assert ["Your plan" in label for label in chart.data[0].y] == [False, True, False, False]


def test_a_small_doubt_is_shown_only_where_the_answer_is_close():
    roomy, close = (planned("RTX 4090", max_model_len=tokens) for tokens in (4096, 36000))
    assert "is estimated" not in " ".join(plan_lines(roomy))
    assert "is estimated" in " ".join(plan_lines(close))
    assert any("is estimated" in text for text in roomy.to_dict()["warnings"])
