import numpy as np
import pytest

from workbench.core.words import continued
from workbench.performance.analysis.latency import Timing, summarize
from workbench.performance.analysis.latency_fit import break_even, fit_line
from workbench.performance.analysis.speed_findings import cautions, findings
from workbench.performance.break_even import Tradeoff

CONTEXTS = np.array([1000, 4000, 16000, 32000] * 2)
# The vLLM blog's fits for Llama-3.1-8B on an H100, which cross at 7,000 tokens.
BF16, FP8 = (6.44, 4.37e-5), (6.58, 2.37e-5)


def noisy_line(truth, random, noise_ms, starts=1, start_noise_ms=0.0):
    x = np.tile(CONTEXTS, starts)
    start = np.repeat(range(starts), len(CONTEXTS))
    offsets = random.normal(0, start_noise_ms, starts)[start]
    y = truth[0] + truth[1] * x + offsets + random.normal(0, noise_ms, len(x))
    return fit_line(x, y, start)


def test_failed_requests_are_counted_and_left_out():
    timings = [Timing(10, 5, 0.1, [0.02, 0.06]), Timing(10, 1, 0.3), Timing(error="boom")]
    point = summarize(timings, duration_s=2)
    assert (point["completed_requests"], point["failed_requests"]) == (2, 1)
    assert point["first_error"] == "boom"
    assert point["output_tokens_per_s"] == 3
    assert point["ttft_p50_ms"] == pytest.approx(200)
    # Two chunks held four tokens, and a one-token output has no TPOT.
    assert (point["itl_p50_ms"], point["tpot_p50_ms"]) == pytest.approx((40, 20))


@pytest.mark.parametrize(("starts", "start_noise_ms"), [(1, 0), (4, 0.02)])
def test_the_interval_covers_the_true_break_even_at_its_stated_rate(starts, start_noise_ms):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        lines = [noisy_line(truth, random, 0.02, starts, start_noise_ms) for truth in (BF16, FP8)]
        low, high = break_even(*lines).interval_tokens
        covered.append((low or 0) <= 7000 <= (high or np.inf))
    assert 0.92 <= np.mean(covered) <= 0.985


def test_lines_that_do_not_cross_have_no_break_even():
    random = np.random.default_rng(0)
    found = break_even(noisy_line(BF16, random, 0.01), noisy_line((4.6, 4.37e-5), random, 0.01))
    assert found.note("fp8/bf16", "bf16/bf16").text == (
        "FP8 weights decode faster than BF16 at every context from 1,000 to 32,000 tokens "
        "(break-even: none in this range)."
    )


@pytest.mark.parametrize(
    ("ttft", "itl", "words"),
    [
        (0, -0.05, "makes the gap between tokens 5.0% shorter, with no change in the wait for"),
        (-0.1, 0, "makes the wait for the first token 10.0% shorter, with no change in the gap"),
        (0, 0, "leaves the wait for the first token and the gap between tokens as they are."),
    ],
)
def test_no_change_is_said_plainly_and_a_cache_has_its_article(ttft, itl, words):
    change = Tradeoff(100, 100 * (1 + ttft), 10, 10 * (1 + itl)).note("bf16/fp8")
    assert change.text.startswith(f"An FP8 cache {words}")
    assert continued(change).startswith(f"an FP8 cache {words}")


def test_noise_alone_rarely_gives_a_break_even():
    random = np.random.default_rng(0)
    found = [break_even(*(noisy_line(BF16, random, 0.1) for _ in "ab")) for _ in range(200)]
    assert np.mean([each.faster_at_end is None for each in found]) > 0.85


def test_two_points_give_a_crossing_but_no_interval():
    lines = [fit_line([0, 20000], [a, a + b * 20000]) for a, b in (BF16, FP8)]
    found = break_even(*lines)
    assert (found.tokens, found.interval_tokens) == (pytest.approx(7000), None)
    assert fit_line([5, 5], [1, 2]) is None


@pytest.mark.parametrize(
    ("ttft_ms", "itl_ms", "tokens"), [(130, 9.5, 61), (130, 10.5, None), (90, 9.5, 0)]
)
def test_the_output_length_that_repays_a_slower_prefill(ttft_ms, itl_ms, tokens):
    assert Tradeoff(100, ttft_ms, 10, itl_ms).payback_output_tokens == tokens


def point(variant, **figures):
    return {
        "variant": variant,
        "variant_name": variant,
        "origin": "measured",
        "run_id": variant,
        "start_index": 0,
        "sweep": "concurrency",
        "input_tokens": 8192,
        "output_tokens": 128,
        "concurrency": 64,
        "request_rate_per_s": None,
        "completed_requests": 8,
        "failed_requests": 0,
        "first_error": None,
        "output_tokens_per_s": 100,
        "ttft_p50_ms": 100,
        "itl_p50_ms": 10,
        "preemptions": 0,
        "peak_cache_use": 0.23,
        "peak_waiting_requests": 5,
        "kv_pool_tokens": 1000,
    } | figures


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({}, "did not limit bf16/bf16: at most 23.0%"),
        ({"preemptions": 3}, "limited bf16/bf16 at 8,192 tokens in and concurrency 64"),
        ({"peak_cache_use": 0.99}, "Cache capacity limited"),
        ({"peak_cache_use": 0.7}, "may have limited"),
        ({"peak_cache_use": None, "preemptions": None}, "is unknown"),
    ],
)
def test_whether_capacity_limited_a_load(figures, words):
    assert words in findings([point("bf16/bf16", **figures)])[-1].text


def test_a_measured_fp8_cache_is_explained():
    fp8 = point(
        "bf16/fp8", ttft_p50_ms=130, itl_p50_ms=9.5, kv_pool_tokens=2000, enforce_eager=True
    )
    points = [point("bf16/bf16"), fp8]
    text = " ".join(note.text for note in findings(points))
    assert "first token 30.0% longer, and the gap between tokens 5.0% shorter" in text
    assert "A reply of 61 tokens or more makes up" in text
    assert "buys capacity (2.0 times the tokens here). Speed follows only when" in text
    assert "eager-mode" in cautions(points)[0].text
    assert cautions(points[:1]) == []


def test_stray_prefix_hits_and_a_busy_client_are_flagged():
    stray, busy = cautions([point("bf16/bf16", prefix_hit_share=0.4, client_cpu_share=0.97)])
    assert "40% of prompt tokens hit" in stray.text
    assert "out of CPU" in busy.text
