"""`compare --fail-on-slower`, and a tag over time."""

import json
import random
import re
import shlex
from datetime import datetime

import pytest

import workbench
from tests.support import ROOT, open_page
from workbench import store
from workbench.api.trend import trend
from workbench.cli import build_parser, main
from workbench.decision.speed_gate import speed_gate
from workbench.views.trend import release_changes

FIGURES = {"output_tokens_per_s": 1000.0, "ttft_p50_ms": 200.0, "tpot_p50_ms": 20.0}


def point(concurrency=8, **changes):
    load = {"sweep": "concurrency", "input_tokens": 128, "output_tokens": 64}
    load |= {"concurrency": concurrency, "request_rate_per_s": None}
    counts = {"completed_requests": 32, "failed_requests": 0, "start_index": 0, "repeat_index": 0}
    return load | counts | FIGURES | {"load_generator": "built-in"} | changes


def save(name, points, day=1, release="0.35.0", tags=()):
    ids, when = {"experiment_id": name, "run_id": f"{name}-0"}, datetime(2026, 1, day)
    facts = {"experiment_id": name, "created_at": when, "origin": "measured"}
    experiment = {"kind": "speed", "model": "Qwen/Qwen3-8B", "engine": "vllm", "tags": list(tags)}
    run = {"position": 0, "variant": "bf16/fp8", "engine_version": release}
    tables = {"experiments": [facts | experiment], "runs": [facts | ids | run]}
    store.save(name, tables | {"speed_points": [each | ids for each in points]})
    return ids["run_id"]


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ([point()], 0),
        ([point(output_tokens_per_s=900.0, ttft_p50_ms=220.0)], 0),
        ([point(output_tokens_per_s=2000.0, ttft_p50_ms=50.0)], 0),
        ([point(output_tokens_per_s=890.0)], 3),
        ([point(ttft_p50_ms=225.0)], 3),
        ([point(tpot_p50_ms=23.0)], 3),
        ([point(16)], 2),
        ([point(), point(16)], 2),
        ([point(input_tokens=256)], 2),
        ([point(completed_requests=320)], 2),
        ([point(failed_requests=1)], 2),
        ([point(ttft_p50_ms=None)], 2),
    ],
    ids=range(12),
)
def test_the_exit_status(second, status, capsys):
    runs = save("first", [point()]), save("second", second)
    assert main(["compare", *runs, "--fail-on-slower", "10%", "--json"]) == status
    gate = json.loads(capsys.readouterr().out)["speed_gate"]
    assert (gate["passes"], gate["refused"]) == (status == 0, status == 2)


def test_a_limit_must_be_clear_and_outputs_are_no_timings(capsys):
    runs = save("first", [point()]), save("second", [point(tpot_p50_ms=21.0)])
    assert main(["compare", *runs, "--fail-on-slower", "0.1"]) == 0
    assert main(["compare", *runs, "--fail-on-slower", "0"]) == 3
    for unclear in ("10", "nan", "inf%", "", "fast"):
        assert main(["compare", *runs, "--fail-on-slower", unclear]) == 2
        assert "10% or as 0.1" in capsys.readouterr().err
    assert not workbench.compare_runs(runs[0], runs[0]).speed_gate(0.1).passes
    assert not workbench.compare_runs(runs[0], "demo-1").speed_gate(0.1).passes


@pytest.mark.parametrize(("loads", "repeats"), [(1, 2), (1, 5), (7, 2)])
def test_noise_alone_rarely_fails_and_a_real_slowdown_is_caught(loads, repeats):
    chooser = random.Random(0)

    def run(noise, slower=1.0):
        def figures():
            noisy = {k: v * chooser.lognormvariate(0, noise) for k, v in FIGURES.items()}
            return noisy | {"tpot_p50_ms": noisy["tpot_p50_ms"] * slower}

        return [point(load + 1, **figures()) for load in range(loads) for _ in range(repeats)]

    def failures(noise, slower):
        return sum(not speed_gate(run(noise), run(noise, slower), 0.1).passes for _ in range(100))

    # The test is at 5%, and a count of 100 trials has its own spread.
    assert failures(0.2, 1.0) <= 10
    assert failures(0.02, 1.25) >= 95


def test_the_manuals_nightly_job_is_short_and_its_commands_parse():
    job = re.search(r"(?s)#!/bin/bash.*?```", (ROOT / "docs/ci.md").read_text("utf-8"))[0]
    commands = [shlex.split(line) for line in re.findall(r"\bkv ([^|;\n]+)", job)]
    assert job.count("\n") <= 10 and len(commands) == 5
    assert [*map(build_parser().parse_args, commands)][-1].fail_on_slower == "10%"


def test_one_lucky_start_is_not_many_repeats():
    def run(*gaps_ms):
        starts = enumerate(gaps_ms)
        return [point(start_index=n, tpot_p50_ms=ms) for n, ms in starts for _ in range(20)]

    gate = speed_gate(run(20.0, 26.0), run(23.0, 30.0), 0.1)
    assert gate.passes and "may be noise" in gate.summary


def test_a_tag_is_followed_over_time_with_its_releases():
    for day, release in enumerate(["0.34.0", "0.34.0", "0.35.0"], 1):
        points = [point(tpot_p50_ms=20.0 + day, input_tokens=127 + day), point(64)]
        save(f"night{day}", points, day, release, ["nightly"])
    save("other", [point()], 4)
    light, _ = trend("nightly").speed.values()
    assert [each.value for each in light["tpot_p50_ms"]] == [21, 22, 23]
    changes = [(at.day, name) for at, name in release_changes(light["tpot_p50_ms"])]
    assert changes == [(1, "vLLM 0.34.0"), (3, "vLLM 0.35.0")]
    assert len(open_page("results", results="Over time").get("plotly_chart")) == 3

    workbench.label_experiment("night1", name="Renamed")
    workbench.label_experiment("night2", tags=[])
    assert list(workbench.list_experiments(tags=["nightly"]).experiment_id) == ["night3", "night1"]
