"""Speed under loads with a rate, a spread of lengths, a count or a shared prefix."""

import json
import math
from itertools import pairwise
from statistics import fmean, median, pstdev

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.api.measurements import stored_points
from workbench.api.memory import make_setup
from workbench.api.refit import refit_speed
from workbench.api.speed import speed
from workbench.cli import main
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.load import Load
from workbench.performance.analysis.own_timings import correction_for
from workbench.performance.evidence import speed_sources
from workbench.performance.predict import traffic
from workbench.performance.predict.constants import FITTED, WIDTHS
from workbench.performance.predict.fit import misses
from workbench.performance.predict.scheduler import Limits, Request
from workbench.performance.predict.simulation import Server, Simulation

LLAMA = "Llama-3.1-8B-Instruct"


def predicted(model=LLAMA, gpu="H100", **options):
    return speed(model, gpu, **{"input_len": 1000, "output_len": 128} | options)


def test_a_rate_has_no_cap_unless_one_is_given():
    assert Load(10, 10).concurrency == 1
    assert not Load(10, 10, request_rate=2).is_capped
    assert Load(10, 10, 4, request_rate=2).is_capped
    assert Load(10, 10, request_rate=math.inf, num_prompts=30) == Load(10, 10, 30, num_prompts=30)
    assert Load(10, 10, request_rate=math.inf) == Load(10, 10, 1000, num_prompts=1000)
    assert Load(10, 10, 8, request_rate=math.inf) == Load(10, 10, 8)


@pytest.mark.parametrize(
    "bad",
    [
        {"request_rate": 0},
        {"request_rate": math.nan},
        {"burstiness": 0},
        {"prefix_share": 1.5},
        {"num_prompts": 0},
        {"random_range_ratio": 1},
        {"length_cv": -1},
        {"length_cv": 1, "random_range_ratio": 0.5},
    ],
)
def test_a_bad_load_is_refused_by_its_flag(bad):
    with pytest.raises(InputError, match="--" + next(iter(bad)).replace("_", "-")):
        Load(10, 10, **bad)


def test_lengths_and_arrivals_have_the_stated_spread():
    load = Load(1000, 200, length_cv=1, request_rate=4, burstiness=0.25)
    lengths = [(e.prompt, e.output) for [e] in traffic.conversations(load, 2000, 0)]
    inputs = [prompt for prompt, _ in lengths]
    assert fmean(inputs) == pytest.approx(1000, rel=0.001)
    assert 850 < pstdev(inputs) < 1000  # the far tail is cut
    assert max(map(sum, lengths)) <= load.longest_len
    due_s = [each.at_s for [each] in traffic.conversations(load, 2000, 0)]
    gaps = [later - earlier for earlier, later in pairwise(due_s)]
    assert due_s[-1] == pytest.approx(500)
    assert pstdev(gaps) / fmean(gaps) == pytest.approx(2, rel=0.1)


def test_the_wait_at_one_seat_is_that_of_queueing_theory():
    """At half load, an M/D/1 queue waits half a service time on average."""
    due_s = [e.at_s for [e] in traffic.conversations(Load(1, 1, request_rate=0.05), 3000, 0)]
    requests = [Request(1, 10, sent_s=each) for each in due_s]
    Simulation(Server(Limits(64, 1, 100, 16), lambda *_: 1.0, False), requests, 3000).run()
    assert fmean(each.done_s - each.sent_s for each in requests) == pytest.approx(15, rel=0.05)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 60), st.integers(0, 200)), min_size=1),
    st.integers(11, 40),
    st.sampled_from([(1, 1), (2, 2), (3, 1)]),
    st.booleans(),
)
def test_skipping_quiet_steps_changes_no_time(lengths, blocks, pipeline, asynchronous):
    class Stepwise(Simulation):
        def _skip(self):
            pass

    def times(kind):
        requests = [Request(prompt, output, sent_s=due) for prompt, output, due in lengths]
        limits = Limits(32, 4, blocks, 16, lanes=pipeline[1])
        kind(Server(limits, lambda *_: 6.0, asynchronous, pipeline[0]), requests, 6).run()
        return [(each.first_token_s, each.done_s) for each in requests]

    assert times(Simulation) == times(Stepwise)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"input_len": 8000, "output_len": 16}, "compute"),
        ({"max_num_seqs": 8}, "max_num_seqs"),
        ({"kv_cache_memory_bytes": 2**31}, "cache"),
        ({"concurrency": 8}, "concurrency"),
    ],
)
def test_past_the_highest_rate_the_queue_grows(options, limit):
    most = predicted(request_rate=0.5, num_prompts=1, **options).max_request_rate
    under, over = (
        predicted(request_rate=share * most, num_prompts=200, **options) for share in (0.6, 1.5)
    )
    assert (under.saturated, over.saturated, over.limit) == (False, True, limit)
    assert over.output_tokens_per_s / over.comparison.load.output_len == pytest.approx(
        most, rel=0.1
    )
    assert "faster than they are served" in over.warnings[0]
    if limit != "concurrency":  # as in vLLM's benchmark, a wait in the client is not timed
        assert over.ttft_ms > 5 * under.ttft_ms


def test_a_shared_prefix_saves_prefill_and_blocks_only_with_prefix_caching():
    load = {"input_len": 16_000, "concurrency": 40}
    cold, warm = (predicted(**load, prefix_share=share) for share in (0, 0.9))
    assert warm.output_tokens_per_s > 3 * cold.output_tokens_per_s
    assert warm.running_requests == 40 > cold.capacity_requests
    off = predicted(**load, prefix_share=0.9, enable_prefix_caching=False)
    assert off.ttft_ms == cold.ttft_ms
    assert "Prefix caching is off" in " ".join(off.warnings)


def test_clients_beyond_the_seats_only_wait():
    few, many = (predicted(concurrency=clients, max_num_seqs=8) for clients in (16, 1600))
    assert many.output_tokens_per_s == pytest.approx(few.output_tokens_per_s, rel=0.03)
    cycle_s = (many.ttft_ms + 127 * many.tpot_ms) / 1000
    assert 1600 * 128 / cycle_s == pytest.approx(many.output_tokens_per_s, rel=0.01)


def test_data_parallel_engines_share_the_load():
    one, two = predicted(concurrency=8), predicted(concurrency=16, data_parallel_size=2)
    assert two.tpot_ms == one.tpot_ms
    assert two.output_tokens_per_s == pytest.approx(2 * one.output_tokens_per_s)


def test_ranges_widen_where_evidence_is_thin_and_say_why():
    usual, thin = predicted(), predicted("Qwen3-30B-A3B", "MI300X")
    assert usual.ranges["tpot_ms"][1] / usual.tpot_ms < thin.ranges["tpot_ms"][1] / thin.tpot_ms
    assert "wider than usual" in thin.warnings[-1]
    assert "wider than usual" not in " ".join(usual.warnings)


def test_the_command_takes_a_rate_and_gives_percentiles_with_ranges(capsys):
    words = ["speed", LLAMA, "--gpu", "h100", "--input-len", "900", "--output-len", "90", "--json"]
    assert main([*words, "--request-rate", "12", "--length-cv", "1", "--num-prompts", "300"]) == 0
    answer = json.loads(capsys.readouterr().out)
    for name in ("ttft_ms", "tpot_ms"):
        assert answer[name] < answer[f"p95_{name}"] < answer[f"p99_{name}"]
        for key in (name, f"mean_{name}", f"p95_{name}", f"p99_{name}", "output_tokens_per_s"):
            assert answer["ranges"][key][0] < answer[key] < answer["ranges"][key][1]
    assert answer["output_tokens_per_s"] == pytest.approx(12 * 90, rel=0.1)


def test_a_prompt_file_gives_the_lengths(tmp_path, monkeypatch):
    def no_tokenizer(model, prompts):
        raise WorkbenchError("offline")

    path = tmp_path / "prompts.jsonl"
    path.write_text("".join(json.dumps({"prompt": "word " * n}) + "\n" for n in [50] * 8 + [9000]))
    tokenize = "workbench.quality.prompts.token_counter.tokenize"
    monkeypatch.setattr(tokenize, lambda model, prompts: [[0] * 60] * 8 + [[0] * 9030])
    counted = predicted(input_len=None, prompts=path)
    assert counted.p95_ttft_ms == pytest.approx(predicted(input_len=9030).ttft_ms)
    assert counted.ttft_ms == pytest.approx(predicted(input_len=60).ttft_ms)
    monkeypatch.setattr(tokenize, no_tokenizer)
    assert "lengths are estimates" in " ".join(predicted(input_len=None, prompts=path).warnings)
    with pytest.raises(InputError, match="not both"):
        predicted(prompts=path)


def test_own_timings_correct_the_prediction_for_that_card(tmp_path, capsys):
    load = {"input_len": 4000, "output_len": 128, "concurrency": 2, "num_prompts": 8}
    plain = predicted(**load)
    result = {
        "model_id": "meta-llama/Llama-3.1-8B-Instruct",
        "backend": "vllm",
        "num_prompts": 8,
        "completed": 8,
        "max_concurrency": 2,
        "request_rate": "inf",
        "duration": 6.0,
        "total_input_tokens": 32_000,
        "total_output_tokens": 1024,
        "output_throughput": 170.0,
        "median_ttft_ms": 1.5 * plain.ttft_ms,
        "median_tpot_ms": 1.3 * plain.tpot_ms,
        "median_itl_ms": 1.3 * plain.itl_ms,
    }
    path = tmp_path / "result.json"
    path.write_text(json.dumps(result))
    assert main(["import", str(path), "--gpu", "H100", "--variant", "bf16/bf16"]) == 0
    mine = predicted(**load)
    assert mine.itl_ms == pytest.approx(result["median_itl_ms"], rel=0.01)
    assert mine.ttft_ms == pytest.approx(result["median_ttft_ms"], rel=0.02)
    assert "Corrected by your own timings of 1 load" in " ".join(mine.warnings)
    assert predicted(**load, own_timings=False).itl_ms == plain.itl_ms
    assert correction_for(make_setup("Qwen3-8B", "H100"), stored_points()).decode == pytest.approx(
        1.3, rel=0.01
    )
    assert correction_for(make_setup(LLAMA, "L40S"), stored_points()) is None


@pytest.mark.slow
def test_the_shipped_constants_fit_the_shipped_evidence():
    runs = [run for source in speed_sources() if not source.doubt for run in source.runs]
    found = misses([run for run in runs if not run.load.request_rate], FITTED)
    for kind, most in {"decode": 0.06, "ttft": 0.2, "throughput": 0.06, "ratio": 0.03}.items():
        assert median(abs(miss.log_error) for miss in found if miss.kind == kind) < most


@pytest.mark.slow
def test_a_refit_gives_the_shipped_constants_and_ranges():
    refit = refit_speed()
    assert vars(refit.fit.constants) == pytest.approx(vars(FITTED), rel=0.08)
    assert refit.fit.widths == pytest.approx(WIDTHS, rel=0.1)
    inside, figures = refit.fit.held
    assert 0.75 < inside / figures < 0.9
    assert refit.to_dict()["left_out"]["all"]["decode"]["median_error"] < 0.08
    assert "vllm-blog" in repr(refit)
