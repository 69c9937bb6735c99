import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench import catalog
from workbench.api.memory import make_setup
from workbench.api.speed import speed
from workbench.cli import main
from workbench.core.dtypes import KV_DTYPES
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.variants import parse_variant
from workbench.performance.predict.comparison import compare_pairs
from workbench.performance.published import published_comparisons
from workbench.views.performance import charts

LLAMA = "Llama-3.1-8B-Instruct"
WITH_A_MODEL = [each for each in published_comparisons() if each.model]


def predicted(model=LLAMA, gpu="H100", **options):
    return speed(model, gpu, **{"input_len": 1000, "output_len": 128} | options)


def comparison_of(published):
    setup = make_setup(
        published.model, published.gpu, vllm_version=published.vllm_version, **published.flags
    )
    load = Load(published.input_len or 1000, published.output_len or 128)
    return compare_pairs(setup, load, skip_windows=True)


@pytest.mark.parametrize("published", [p for p in WITH_A_MODEL if p.lines], ids=lambda p: p.title)
def test_published_lines_are_met_within_5_percent(published):
    comparison = comparison_of(published)
    for line in published.lines:
        roofline = comparison.rooflines[comparison.label_of(line["variant"])]
        for tokens in (500, 20_000, 120_000):
            expected_ms = line["intercept_ms"] + line["slope_ms_per_token"] * tokens
            step_ms = 1000 * roofline.step(1, tokens).seconds
            assert step_ms == pytest.approx(expected_ms, rel=0.05)


def test_the_range_holds_every_published_break_even():
    cases = [(p, *each) for p in WITH_A_MODEL for each in p.break_even_tokens.items()]
    assert len(cases) == 5
    for published, variant, tokens in cases:
        comparison = comparison_of(published)
        low, high = comparison.break_even(comparison.label_of(variant)).interval_tokens
        assert low < tokens < high


def test_the_range_is_narrow_enough_to_tell_published_models_apart():
    """On the H100 the blog found 7,010 tokens for Llama, and 22,109 for gpt-oss."""
    llama, gpt_oss = (p for p in WITH_A_MODEL if p.gpu == "H100 SXM" and p.break_even_tokens)
    _, llama_high = comparison_of(llama).break_even("bf16/fp8").interval_tokens
    gpt_oss_low, _ = comparison_of(gpt_oss).break_even("mxfp4/fp8").interval_tokens
    assert llama_high < gpt_oss.break_even_tokens["bf16/fp8"]
    assert gpt_oss_low > llama.break_even_tokens["bf16/fp8"]


def test_launch_cost_explains_the_rtx_5090_reversal():
    def fp8_gain(concurrency, eager):
        load = {"input_len": 128, "concurrency": concurrency, "enforce_eager": eager}
        bf16, fp8 = (
            predicted("Qwen3-8B", "RTX 5090", quantization=q, **load) for q in (None, "fp8")
        )
        return fp8.output_tokens_per_s / bf16.output_tokens_per_s

    assert fp8_gain(8, eager=True) == pytest.approx(464 / 625, rel=0.05)
    assert fp8_gain(64, eager=True) == pytest.approx(3176 / 3058, rel=0.1)
    assert fp8_gain(8, eager=False) > 1.3


def test_a_full_cache_caps_the_batch_and_the_rest_wait():
    load = {"input_len": 8000, "output_len": 2000, "concurrency": 64}
    bf16, fp8 = predicted(**load), predicted(**load, kv_cache_dtype="fp8")
    assert bf16.limited_by_cache and not fp8.limited_by_cache
    assert bf16.running_requests < fp8.running_requests == 64
    assert bf16.ttft_ms > 3 * fp8.ttft_ms
    assert bf16.preemptions_per_request > fp8.preemptions_per_request == 0
    assert "Cache capacity limits this load" in bf16.warnings[0]


def test_experts_are_read_as_the_batch_reaches_them():
    def moved_gb(batch):
        prediction = predicted("Qwen3-30B-A3B", "H200")
        return prediction.comparison.rooflines["bf16/bf16"].step(batch, 1).moved_bytes / 1e9

    # About 3 billion of its 30.5 billion parameters serve one token.
    assert moved_gb(1) == pytest.approx(6.1, rel=0.03)
    assert moved_gb(512) == pytest.approx(60.4, rel=0.03)


def test_windows_and_recurrent_layers_do_not_add_to_the_slope():
    def bytes_per_token(model):
        prediction = predicted(model, "H200")
        roofline = prediction.comparison.rooflines[prediction.variant]
        return roofline.step(1, 9001).moved_bytes - roofline.step(1, 9000).moved_bytes

    assert bytes_per_token("gpt-oss-20b") == pytest.approx(12 * 8 * 64 * 2 * 2)
    assert bytes_per_token("Qwen3.6-27B") == pytest.approx(16 * 4 * 256 * 2 * 2)


def test_tensor_parallelism_helps_less_than_it_divides_and_least_over_pcie():
    def gain(gpu):
        return predicted(gpu=gpu).itl_ms / predicted(gpu=gpu, tensor_parallel_size=2).itl_ms

    assert 1 < gain("A100 80GB PCIe") < gain("A100 80GB SXM") < 2


def test_given_weights_set_the_bytes_of_a_step():
    heavy, light = (predicted(weights_gib=gib) for gib in (15, 7.5))
    heavy_bytes, light_bytes = (
        each.comparison.rooflines["bf16/bf16"].step(1, 1).moved_bytes for each in (heavy, light)
    )
    # A step reads all of Llama's 8.03 billion parameters but its embedding table.
    read_bytes = 7.5 * 2**30 * (1 - 128_256 * 4096 / 8.03e9)
    assert heavy_bytes - light_bytes == pytest.approx(read_bytes, rel=0.005)
    # No card reaches its peak, which is 3,350 GB/s here.
    at_peak_ms = read_bytes / 3350e6
    assert 1.02 * at_peak_ms < heavy.itl_ms - light.itl_ms < 1.25 * at_peak_ms


def test_speculation_pays_only_when_drafts_are_accepted():
    drafts = {"speculative_config": '{"method": "mtp", "num_speculative_tokens": 2}'}
    never, always = (predicted("Qwen3.6-27B", acceptance_rate=a, **drafts) for a in (0, 1))
    assert never.tpot_ms > predicted("Qwen3.6-27B").tpot_ms > always.tpot_ms
    assert always.tpot_ms == pytest.approx(always.itl_ms / 3, rel=0.02)


@pytest.mark.parametrize(
    ("method", "drafts"), [("ngram", False), ("ngram_gpu", False), ("mtp", True)]
)
def test_only_a_draft_layer_costs_time_to_draft(method, drafts):
    config = json.dumps({"method": method, "num_speculative_tokens": 3})
    drafting = predicted("Qwen3.6-27B", speculative_config=config)
    # Without a draft layer, a step only checks three more tokens.
    assert (drafting.itl_ms > 1.05 * predicted("Qwen3.6-27B").itl_ms) == drafts


@pytest.mark.parametrize("model", [LLAMA, "gpt-oss-20b", "Qwen3.6-27B-FP8"])
@pytest.mark.parametrize("kv_dtype", ["auto", *KV_DTYPES])
def test_run_takes_every_variant_that_speed_prints(model, kv_dtype):
    model = "nvidia/GLM-5.1-NVFP4" if kv_dtype.endswith("_mla") else model
    prediction = predicted(model, "B200", kv_cache_dtype=kv_dtype)
    assert f"Your set-up is {prediction.variant}." in repr(prediction)
    assert len(prediction.comparison.variants) == 2
    for name, variant in prediction.comparison.variants.items():
        assert parse_variant(name) == variant


@pytest.mark.parametrize(
    ("model", "gpu", "options", "names"),
    [
        ("Qwen3-0.6B", "T4", {}, ["fp16/fp16", "fp16/fp8"]),
        ("gpt-oss-20b", "H100", {}, ["mxfp4/bf16", "mxfp4/fp8"]),
        (
            "gpt-oss-20b",
            "H100",
            {"kv_cache_dtype": "fp8", "kv_cache_dtype_skip_layers": ["sliding_window"]},
            ["mxfp4/bf16", "mxfp4/fp8,skip=sliding_window"],
        ),
    ],
)
def test_variants_are_named_by_what_vllm_serves(model, gpu, options, names):
    assert list(predicted(model, gpu, **options).to_frame()["variant"]) == names
    pairs = compare_pairs(make_setup(model, gpu), Load(1000, 128))
    assert pairs.baseline == names[0]


def test_published_lines_for_gpt_oss_are_drawn_beside_their_predictions():
    published = next(p for p in WITH_A_MODEL if p.lines and "gpt-oss" in p.model)
    for chart in (charts.context_figure, charts.bandwidth_figure):
        names = {trace.name for trace in chart(comparison_of(published), [], published.lines).data}
        served = "MXFP4 weights and FP8 cache"
        assert {f"{served}, predicted", f"{served}, published fit"} <= names


def test_head_size_256_slows_prefill_on_hopper_only():
    load = {"input_len": 100_000, "kv_cache_dtype": "fp8"}
    hopper, blackwell = (predicted("Qwen3.6-27B-FP8", gpu, **load) for gpu in ("H100", "B200"))
    assert "head size 256" in " ".join(hopper.warnings)
    assert "tokens or more makes up for the later start" in hopper.answers[1]
    assert "head size 256" not in " ".join(blackwell.warnings)
    assert blackwell.comparison.tradeoff("fp8/fp8").payback_output_tokens == 0


def test_someone_who_expects_speed_is_told_of_capacity_and_eager_mode():
    text = " ".join(predicted(gpu="A100", kv_cache_dtype="fp8", enforce_eager=True).warnings)
    assert "buys capacity (2.0 times the requests)" in text
    assert "eager-mode timings" in text
    assert "buys capacity" not in " ".join(predicted(input_len=100_000).warnings)


def test_unknown_rates_are_asked_for_or_named():
    with pytest.raises(InputError, match="--bandwidth-gb-s"):
        predicted(gpu="My card", gpu_memory_gib=48)
    custom = predicted(gpu="My card", gpu_memory_gib=48, bandwidth_gb_s=1000)
    assert 15 < custom.itl_ms < 20
    assert "compute rate, which is unknown" in custom.warnings[-1]


@settings(max_examples=25)
@given(
    st.sampled_from(catalog.model_names()),
    st.sampled_from(catalog.gpu_names()),
    st.integers(1, 200_000),
    st.integers(1, 5000),
    st.integers(1, 2000),
    st.sampled_from([{}, {"tensor_parallel_size": 2}, {"pipeline_parallel_size": 2}]),
)
@pytest.mark.slow
def test_every_prediction_is_finite_and_under_the_peak(model, gpu, inputs, outputs, clients, flags):
    comparison = compare_pairs(make_setup(model, gpu, **flags), Load(inputs, outputs, clients))
    for each in comparison.speeds.values():
        figures = (each.itl_ms, each.ttft_ms, each.tpot_ms, each.output_tokens_per_s)
        assert all(0 < figure < math.inf for figure in figures)
        assert each.achieved_bandwidth_gb_s < comparison.setup.gpu.bandwidth_gb_s
        assert each.running_requests <= clients


def test_the_command(capsys):
    words = ["speed", LLAMA, "--gpu", "h100", "--output-len", "128", "--json", "--input-len"]
    assert main([*words, "32000", "--kv-cache-dtype", "fp8"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["origin"], answer["variant"]) == ("predicted", "bf16/fp8")
    assert answer["itl_ms"] == pytest.approx(6.58 + 2.37e-5 * 32000, rel=0.04)
    total_ms = answer["ttft_ms"] + 127 * answer["itl_ms"]
    assert answer["output_tokens_per_s"] == pytest.approx(128_000 / total_ms)
    assert main([*words, "0"]) == 2
    assert "--input-len" in capsys.readouterr().err
