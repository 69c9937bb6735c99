import math

import pytest

from tests.support import SMALL_MODEL
from workbench.api.advice import cost
from workbench.api.caching import PriceOptions, api_caching, check_prefixes, price_presets
from workbench.api.speed import speed
from workbench.core.errors import InputError
from workbench.decision import prefix
from workbench.decision.api_caching import CachePrices
from workbench.decision.reloading import reload_cost

LLAMA = ("Llama-3.1-8B-Instruct", "H100")
LOAD = {"input_len": 3000, "output_len": 1000}
RULES = " ".join(f"Rule {number}: answer in plain words." for number in range(60))


def test_cost_is_the_price_of_every_gpu_over_the_throughput():
    options = LOAD | {"concurrency": 16, "tensor_parallel_size": 2}
    row = cost(*LLAMA, gpu_per_hour=3.6, busy_share=0.5, **options).iloc[0]
    tokens_per_s = speed(*LLAMA, **options).output_tokens_per_s
    assert row.per_million_output == pytest.approx(4000 / tokens_per_s)
    assert row.per_million_total == pytest.approx(1000 / tokens_per_s)


def test_users_are_limited_by_the_cache_or_by_their_pace():
    fit = cost(*LLAMA, gpu_per_hour=1, **LOAD).users_per_server
    assert fit[0] == int(speed(*LLAMA, **LOAD).capacity_requests)
    assert fit[1] == pytest.approx(2 * fit[0], abs=2)
    users = int(cost(*LLAMA, gpu_per_hour=1, min_tokens_per_s=80, **LOAD).users_per_server[0])
    at, beyond = (speed(*LLAMA, concurrency=n, **LOAD).tpot_ms for n in (users, users + 1))
    assert at <= 12.5 < beyond


def test_a_variant_that_does_not_fit_has_no_price():
    rows = cost("Qwen3-14B", "RTX 4090", gpu_per_hour=1, **LOAD)
    assert rows.per_million_output.isna().tolist() == [True, True, False, False]
    assert rows.users_per_server[0] == 0


def test_reloading_moves_the_prompts_cache():
    roofline = speed(*LLAMA, **LOAD).comparison.rooflines["bf16/bf16"]
    reload = reload_cost(roofline, 10_000, cpu_gb_s=25, ssd_gb_s=1)
    assert reload.from_ssd_ms == pytest.approx(1310.72)
    assert "CPU memory beats that (52 ms), and from the SSD loses" in reload.sentence("bf16/bf16")
    even = reload_cost(roofline, 10_000, cpu_gb_s=25, ssd_gb_s=reload.break_even_gb_s)
    assert even.from_ssd_ms == pytest.approx(even.recompute_ms)


def test_the_reuse_rate_at_which_caching_pays():
    presets = price_presets()
    storage = presets["Gemini 3.8 Flash"].break_even_requests_per_hour
    assert storage == pytest.approx(0.5 / (0.75 - 0.075), abs=1e-5)
    assert presets["GPT-5.6 Sol"].break_even_requests_per_hour == 0
    # A miss costs 0.25 more and a hit 0.9 less, so 0.25 / 1.15 of the requests must hit.
    premium = CachePrices(1, 0.1, write_per_million=1.25, expiry_minutes=5)
    assert premium.break_even_requests_per_hour == pytest.approx(-12 * math.log(0.9 / 1.15))
    assert CachePrices(1, 1).break_even_requests_per_hour is None


def test_expiry_and_the_minimum_length_change_the_bill():
    traffic = {"fresh_tokens": 0, "requests_per_hour": 2}
    bill = api_caching("GPT-5.6 Sol", prefix_tokens=1_000_000, **traffic)
    assert bill.uncached_per_hour == 10
    assert bill.cached_per_hour == pytest.approx(10 - 9 * (1 - math.exp(-1)))
    short = api_caching("GPT-5.6 Sol", prefix_tokens=1023, **traffic)
    assert short.cached_per_hour == short.uncached_per_hour
    with pytest.raises(InputError, match="cached_per_million"):
        api_caching("GPT-5.6 Sol", prefix_tokens=1, cached_per_million=-1, **traffic)


@pytest.mark.parametrize(
    ("fresh_tokens", "requests_per_hour", "cached", "uncached"),
    [(0, 2, "0.00231", "0.00300"), (1_000_000, 2, "1.50231", "1.50300"), (0, 2e4, "3.00", "30.00")],
)
def test_the_bill_shows_a_saving_of_less_than_a_cent(
    fresh_tokens, requests_per_hour, cached, uncached
):
    # 2,000 tokens at $0.075 a million for each request, and $1.005 a million to store them.
    storage = 1.005 if requests_per_hour == 2 else 0
    traffic = {"fresh_tokens": fresh_tokens, "requests_per_hour": requests_per_hour}
    bill = api_caching(
        "Gemini 3.8 Flash", prefix_tokens=2000, storage_per_million_hour=storage, **traffic
    )
    assert f"${cached} an hour with caching and ${uncached} without" in bill.sentence


@pytest.mark.parametrize(
    "bad", [{"requests_per_hour": math.nan}, {"fresh_tokens": "9"}, {"input_per_million": None}]
)
def test_a_bad_figure_is_refused_by_name(bad):
    usage = {"prefix_tokens": 2000, "fresh_tokens": 0, "requests_per_hour": 2}
    with pytest.raises(InputError, match=next(iter(bad))):
        api_caching("GPT-5.6 Sol", **usage | bad)


def test_every_price_is_a_typed_option():
    assert PriceOptions.__annotations__ == CachePrices.__annotations__


def test_only_whole_blocks_of_an_identical_start_hit():
    first = list(range(12))
    tokens = [first, [*first[:7], 99, *first[8:]], [99, *first[1:]], first, [*first, 12]]
    assert prefix.check_prefixes([""] * 5, tokens, 4).hit_tokens == [0, 4, 0, 8, 12]


def test_the_check_points_at_a_time_stamp():
    early = check_prefixes([f"It is 09:{m} now. {RULES} 질문 {m}" for m in (10, 11, 12)])
    assert early.hit_share == 0
    found = early.breaks[0]
    assert (found.before, found.other_text, found.text) == ("user: It is ", "09:10", "09:11")
    late = check_prefixes([f"{RULES} It is 09:{m} now. 질문 {m}" for m in (10, 11, 12)])
    assert late.hit_share == pytest.approx(2 / 3, abs=0.03)
    assert late.breaks == []


@pytest.mark.slow
def test_the_models_own_tokenizer_counts_its_chat_template():
    check = check_prefixes(["Hello", "Goodbye"], SMALL_MODEL)
    # The template adds a system prompt, which fills the first block of both.
    assert check.hit_tokens == [0, 16]
