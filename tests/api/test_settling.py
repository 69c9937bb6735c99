"""`recommend --measure`, with this machine's card and its jobs stood in for."""

import json

import pytest

import workbench
from tests.performance.test_replay import EVENTS, TALK
from tests.performance.test_speed_runner import serve as serve
from workbench import catalog
from workbench.api import finding_out, settling
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.releases import NEWEST
from workbench.engines.warm.pool import EnginePool
from workbench.performance.measure.runner import run_speed


@pytest.fixture
def with_an_h100(monkeypatch):
    monkeypatch.setattr(catalog, "detect_gpus", lambda: (catalog.find_gpu("H100"),))
    monkeypatch.setattr(settling, "require_launcher", lambda: (["vllm", "serve"], NEWEST))
    for module in (finding_out, settling):
        monkeypatch.setattr(module, "default_engine", lambda: "vllm")


def test_it_says_how_long_then_tests_this_load_and_decides_again(with_an_h100, serve, monkeypatch):
    events = []

    def timed(spec, keep_warm):
        events.append(spec)
        urls = [serve(events=EVENTS).url for _ in spec.variants]
        attached = {"repeats": 1, "urls": urls, "gpu": "H100", "load_generator": "built-in"}
        run_speed("timed", spec.model_copy(update=attached), EnginePool(), Progress())
        return "timed"

    monkeypatch.setattr(settling, "run_job", timed)
    monkeypatch.setattr(settling, "run_announced", lambda spec, *_: events.append(spec) or "judged")
    asked = TALK | {"concurrency": 2, "max_num_seqs": 48}
    answer = workbench.recommend("Qwen3-8B", "H100", measure=True, on_note=events.append, **asked)
    quality, speed = events[-2:]
    assert "Testing takes about" in events[0] and quality.engine == "vllm"
    assert (speed.traffic.turns, speed.concurrencies, speed.flags.max_num_seqs) == (3, [2], 48)
    assert {each.timed.origin for each in answer.candidates} == {"measured"}
    assert [each["experiment_id"] for each in answer.to_dict()["tests"]] == ["judged", "timed"]
    assert [s.check.kind for s in settling.settling(answer, answer.best).steps] == ["quality"]


def test_quality_is_tested_at_the_loads_length_or_on_the_users_prompts(with_an_h100, tmp_path):
    answer = workbench.recommend("Qwen3-8B", "H100", input_len=9000, output_len=50, concurrency=4)
    short, long, _ = settling.settling(answer, answer.best).specs
    assert short.prompts and long.needles[0].lengths == [9000]
    (own := tmp_path / "own.jsonl").write_text('{"prompt": "Hello"}\n')
    assert settling.settling(answer, answer.best, own).specs[0].workload == "own.jsonl"


def test_a_page_launches_only_what_a_form_may(with_an_h100):
    load = {"input_len": 90, "output_len": 9}
    answer = workbench.recommend("Qwen3-8B", "H100", unplanned_args="--enable-lora", **load)
    with pytest.raises(InputError, match="--enable-lora"):
        settling.settling(answer, answer.best)


def test_a_machine_that_can_run_neither_test_says_so(monkeypatch, capsys):
    monkeypatch.setattr(catalog, "detect_gpus", lambda: ())
    words = "recommend Qwen3-235B-A22B-FP8 --gpu H200 -tp 4 --input-len 90 --output-len 9 --measure"
    assert main([*words.split(), "--json"]) == 0
    printed = capsys.readouterr()
    assert "can run none of the tests" in printed.err and "cannot time it" in printed.err
    answer = json.loads(printed.out)
    assert [(t["experiment_id"], bool(t["obstacle"])) for t in answer["tests"]] == [
        (None, True)
    ] * 2
    assert {each["speed_origin"] for each in answer["candidates"]} == {"predicted"}
