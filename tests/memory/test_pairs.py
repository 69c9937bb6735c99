import pytest

from workbench import catalog
from workbench.api.memory import Plan, make_setup
from workbench.core.variants import parse_variant
from workbench.memory.pairs import baseline_of, pairs_of, to_compare, variant_of
from workbench.memory.what_if import four_pairs
from workbench.views.memory import charts

LLAMA = "Llama-3.1-8B-Instruct"
FLAGS = (
    {},
    {"kv_cache_dtype": "nvfp4"},
    {"kv_cache_dtype": "int8_per_token_head", "quantization": "awq"},
    {"kv_cache_dtype": "fp8_e4m3", "kv_cache_dtype_skip_layers": [1, "sliding_window"]},
    {"quantization": "fp8", "dtype": "float16"},
    {"quantization": "gguf"},
)


@pytest.mark.parametrize("gpu", ["T4", "H100"])
def test_every_variant_of_the_catalogue_parses_back_to_itself(gpu):
    for model in catalog.model_names():
        for flags in FLAGS:
            setup = make_setup(model, gpu, **flags)
            for variant in (variant_of(setup), baseline_of(setup), *pairs_of(setup, True)):
                assert parse_variant(variant.name) == variant, (model, flags)


@pytest.mark.parametrize(
    ("model", "gpu", "flags", "names"),
    [
        (LLAMA, "H100", {}, "bf16/bf16 bf16/fp8 fp8/bf16 fp8/fp8"),
        (LLAMA, "T4", {}, "fp16/fp16 fp16/fp8 fp8/fp16 fp8/fp8"),
        ("gpt-oss-20b", "H100", {}, "bf16/bf16 bf16/fp8 mxfp4/bf16 mxfp4/fp8"),
        (
            LLAMA,
            "H100",
            {"kv_cache_dtype": "fp8", "kv_cache_dtype_skip_layers": [0]},
            "bf16/bf16 bf16/fp8,skip=0 fp8/bf16 fp8/fp8,skip=0",
        ),
    ],
)
def test_each_charted_pair_is_named_for_what_its_plan_runs(model, gpu, flags, names):
    plans = four_pairs(make_setup(model, gpu, **flags))
    assert [pair.name for pair in plans] == names.split()
    assert [variant_of(plan.setup) for plan in plans.values()] == list(plans)
    starting = sum(plan.longest_context() > 0 for plan in plans.values())
    assert len(charts.cache_by_context(plans, 1).data) == 2 + starting
    assert len({line.line.color for line in charts.users_by_context(plans).data}) == starting


@pytest.mark.parametrize("flags", FLAGS)
def test_one_pair_is_the_planned_one(flags):
    setup = make_setup("Qwen3-8B", "RTX 4090", max_model_len=32768, **flags)
    (row,) = (p for p in four_pairs(setup).values() if variant_of(p.setup) == variant_of(setup))
    assert row.kv_pool_gib == Plan(setup).kv_pool_gib


def test_each_cache_is_charted_against_its_own_limit():
    setup = make_setup("Qwen3-8B", "RTX 4090", max_model_len=32768, kv_cache_dtype="fp8")
    limits = {line.name: line.y[0] for line in charts.cache_by_context(four_pairs(setup), 1).data}
    assert limits["Limit of FP8 cache, bf16/fp8"] == Plan(setup).kv_pool_gib
    assert limits["Limit of BF16, bf16/bf16"] != Plan(setup).kv_pool_gib


def test_a_plan_at_its_baseline_is_compared_with_an_fp8_cache():
    assert list(map(str, to_compare(make_setup(LLAMA, "T4")))) == ["fp16/fp16", "fp16/fp8"]
