"""What is known to break is never advised, and everything that describes a server names it."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import workbench
from tests.decision.test_verdict_scope import EMULATED, row
from workbench import catalog
from workbench.api import inspection, startups
from workbench.api.answer import Answer
from workbench.api.memory import checked_plan, make_setup
from workbench.catalog.evidence_faults import read_faults
from workbench.core import paths
from workbench.core.goal import Goal
from workbench.core.load import Load
from workbench.core.variants import parse_variant
from workbench.decision import records
from workbench.decision.checks import quality_check
from workbench.decision.evidence import Evidence
from workbench.decision.question import Arm, Question
from workbench.decision.verdicts import Quality
from workbench.memory.faults import Circumstances, findings
from workbench.performance.traffic.snapshot import EngineState, Snapshot
from workbench.performance.traffic.traffic import Traffic
from workbench.views.decision import report_advice

QWEN, R1, GEMMA = "Qwen/Qwen2.5-7B-Instruct", "deepseek-ai/DeepSeek-R1", "gemma-4-26B-A4B"
FP8 = {"kv_cache_dtype": "fp8"}
LOAD = Load(1500, 200, 16)
STATISTICS = (
    "INFO 03-01 10:00:10 [loggers.py:1] Engine 000: Avg prompt throughput: 10.0 tokens/s, Avg "
    "generation throughput: 5.0 tokens/s, Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: "
    "1.0%, Prefix cache hit rate: 0.0%\n"
)
LOG = f"""INFO 03-01 10:00:00 [api_server.py:1] vLLM API server version 0.16.0
INFO 03-01 10:00:00 [utils.py:1] non-default args: {{'model': '{R1}', \
'tensor_parallel_size': 8, 'kv_cache_dtype': 'fp8'}}
"""


def ruling_out(model, gpu, version, **flags):
    plan = workbench.plan(model, gpu, vllm_version=version, **flags)
    return [each["fault_id"] for each in plan.to_dict()["known_faults"] if each["rules_out"]]


def answer(model, gpu, version="0.35.0", load=LOAD, goal=None, evidence=None, **flags):
    setup = make_setup(model, gpu, vllm_version=version, **flags)
    found = Answer.to(Question((setup,), load, goal or Goal()), evidence or Evidence())
    return found, {each.name: each for each in found.decision.evaluations}


@pytest.mark.parametrize(
    ("model", "gpu", "version", "flags", "fault"),
    [
        (QWEN, "L4", "0.35", FP8, "qwen2-key-bias"),
        (QWEN, "L4", "0.35", {}, None),
        ("Qwen2.5-72B", "H200", "0.35", FP8, None),
        (R1, "H200", "0.17", FP8, "flashmla-graphs"),
        (R1, "H200", "0.19", FP8, None),
        (R1, "H200", "0.14", FP8, None),
        (R1, "B200", "0.17", FP8, None),
        (R1, "H200", "0.17", FP8 | {"enforce_eager": True}, None),
        (R1, "H200", "0.18", FP8 | {"attention_backend": "TRITON_MLA"}, None),
        ("Llama-3.1-8B-Instruct", "H100", "0.11.0", FP8, "fa3-accumulation"),
        ("Llama-3.1-8B-Instruct", "H100", "0.11.0", FP8 | {"max_model_len": 32768}, None),
        ("Qwen3.6-27B-FP8", "B200", "0.18.0", {}, "qwen35-deepgemm"),
        ("Qwen3.6-27B", "B200", "0.18.0", {}, None),
        (GEMMA, "H100", "0.21", {"kv_cache_dtype": "int8_per_token_head"}, "gemma4-per-head"),
        (GEMMA, "H100", "0.35", {"kv_cache_dtype": "int8_per_token_head"}, None),
    ],
)
def test_a_fault_holds_within_its_scope_alone(model, gpu, version, flags, fault):
    assert ruling_out(model, gpu, version, **flags) == [fault] * bool(fault)


def test_a_fine_tune_is_known_by_its_config(tmp_path):
    config = {"model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584}
    config |= {"num_attention_heads": 28, "num_key_value_heads": 4, "intermediate_size": 18944}
    config |= {"vocab_size": 152064, "max_position_embeddings": 32768}
    (path := tmp_path / "support-bot.json").write_text(json.dumps(config))
    assert ruling_out(path, "H100", "0.35", **FP8) == ["qwen2-key-bias"]


def test_a_report_is_in_the_headline_and_later_only_a_hint():
    then, later = (
        workbench.plan("DeepSeek-V4-Flash", "RTX PRO 6000", tensor_parallel_size=4, vllm_version=v)
        for v in ("0.28", "0.30")
    )
    assert "reported not to start" in then.headline and "DeepGEMM" not in later.headline
    assert [(each.reach, each.row["confirmed"]) for each in later.known_faults] == [
        ("later", False)
    ]


def test_no_suggestion_has_a_confirmed_fault():
    for flags in ({}, FP8):
        plan = workbench.plan(QWEN, "RTX 4080", **flags)
        assert plan.suggestions and not any(s.setup.flags.kv_cache_dtype for s in plan.suggestions)
    plan = workbench.plan(GEMMA, "A100", vllm_version="0.23", max_model_len=8192, **FP8)
    assert plan.verdict == "fails" and plan.suggestions
    assert not any("FLASHINFER" in each.command for each in plan.suggestions)


def test_a_confirmed_fault_rules_out_and_the_answer_names_what_avoids_it():
    found, pairs = answer("DeepSeek-V2-Lite", "H100", "0.18.1")
    assert "fp8" not in found.variant.split("/")[1]
    assert "vLLM 0.19.0" in pairs["bf16/fp8"].ruled_out.text
    assert any("TRITON_MLA backend avoids" in text for text in found.reasons)
    assert "pull/35175" in found.html()
    check = quality_check(found.decision, found.best)
    assert "bf16/fp8" in check.variants and "--max-tokens 256" in check.commands


def test_a_fleet_is_not_sized_with_a_confirmed_fault():
    load, goal = Load(1500, 200, request_rate=1), Goal(ttft_ms=2000, tpot_ms=50)
    found, _ = answer(QWEN, "H100", load=load, goal=goal)
    assert {each.variant.kv for each in found.decision.options} == {"bf16"}
    assert all(each["known_faults"][0]["confirmed"] for each in records.left_out(found.decision))


def test_the_run_that_would_settle_it_goes_past_the_faults_length():
    load = Load(80000, 12000, 1)
    found, pairs = answer("Llama-3.1-8B-Instruct", "H100", "0.11.0", load)
    check = quality_check(found.decision, found.best)
    assert pairs["bf16/fp8"].fault and check.prompt_set == "needles"
    assert 90000 < check.prompt_tokens < check.flags.max_model_len


@pytest.mark.parametrize(
    ("changes", "outranks"),
    [
        ({}, True),
        (EMULATED, False),
        ({"engine_version": "0.19.0"}, False),
        ({"enforce_eager": True}, False),
        ({"reply_tokens": 32}, False),
        ({"context_tokens": 100}, False),
        ({"verdict": "inconclusive"}, False),
    ],
)
def test_only_a_measured_pass_that_would_have_shown_the_fault_outranks_it(changes, outranks):
    model = "deepseek-ai/DeepSeek-V2-Lite"
    own = {"model": model, "served_model": model, "engine_version": "0.18.1", "backend": "FLASHMLA"}
    evidence = Evidence(verdicts=[row(**own | changes)])
    _, pairs = answer(model, "H100", "0.18.1", evidence=evidence)
    assert (pairs["bf16/fp8"].ruled_out is None) == outranks
    paths.home().mkdir(parents=True, exist_ok=True)
    paths.startups_mark().touch()
    setup = make_setup(model, "H100", vllm_version="0.18.1", max_model_len=2048, **FP8)
    assert ("But this" not in checked_plan(setup, lambda: evidence).headline) == outranks


def test_a_single_report_loses_a_close_call_and_no_other():
    report = read_faults(
        '[x]\nkind = "wrong_output"\ncertainty = "single_report"\nstatus = "open"\n'
        'symptom = "It mumbled."\nsource = "https://example.org/1"\ncaches = ["fp8"]'
    )
    chosen = []
    for load in (Load(2000, 500, 16), Load(20000, 500, 64)):
        free, _ = answer("Qwen3-8B", "H100", load=load, evidence=Evidence(faults=()))
        found, _ = answer("Qwen3-8B", "H100", load=load, evidence=Evidence(faults=report))
        assert free.variant == "fp8/fp8" and any("It mumbled." in text for text in found.reasons)
        chosen.append(found.variant)
    assert chosen == ["fp8/bf16", "fp8/fp8"]


def test_a_report_does_not_allow_a_move_on_an_emulated_pass_against_a_fault():
    setup = make_setup(QWEN, "H100", **FP8)
    passed = Quality("within_margin", "emulated", "x", "bf16/fp8", 500, None, None, None)
    tested = Circumstances(setup.model, setup.flags, tokens=500)
    arms = (
        Arm("bf16/bf16", parse_variant("bf16/bf16")),
        Arm("bf16/fp8", parse_variant("bf16/fp8"), quality=passed, tested=tested),
    )
    decision = Answer.to(Question((), None, arms=arms), Evidence()).decision
    assert "a known fault rules out" in report_advice.advice(decision, {}, QWEN, False).sentence
    assert "GSM8K" in report_advice.risk(decision, {})


def test_a_log_and_an_inspection_name_the_faults_of_their_server():
    [fault] = startups.import_log(LOG, gpu="H200")["known_faults"]
    assert fault["confirmed"] and "50 tokens" in fault["summary"]
    traffic = inspection.traffic_in(LOG + STATISTICS, "log")
    assert inspection.inspection_of("log", traffic, "H200").to_dict()["known_faults"] == [fault]
    assert not inspection.inspection_of("log", traffic, "B200").known_faults
    eager = inspection.traffic_in(LOG.replace("8, ", "8, 'enforce_eager': True, ") + STATISTICS, "")
    assert not inspection.inspection_of("log", eager, "H200").known_faults
    [unsure] = inspection.inspection_of("log", traffic).to_dict()["known_faults"]
    assert not unsure["confirmed"] and "if the GPU is Hopper" in unsure["summary"]


def test_an_inspection_warns_before_an_fp8_cache_and_assumes_no_release():
    seen = Snapshot((EngineState(1, 0, 0.5),), model=QWEN, kv_cache_dtype="auto")
    found = inspection.inspection_of("metrics", Traffic([seen]))
    assert not found.known_faults and found.fp8_cache[0].key == "known_fault.qwen2-key-bias"
    seen = replace(seen, model=R1, kv_cache_dtype="fp8")
    [fault] = inspection.inspection_of("metrics", Traffic([seen]), "H200").known_faults
    assert fault.reach == "possible" and "older than 0.19.0" in fault.note.text


def test_speed_names_the_fault_of_the_cache_that_it_weighs():
    assert "GSM8K" in str(workbench.speed(QWEN, "H100", input_len=500, output_len=50).to_dict())


def test_a_plan_reads_the_faults_without_the_stores_libraries():
    program = (
        f"import sys, workbench; plan = workbench.plan({QWEN!r}, 'L4', kv_cache_dtype='fp8');"
        "assert plan.to_dict()['known_faults'] and not {'duckdb', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_model_of_the_catalogue_has_a_fault_in_16_bits_on_the_newest_release():
    for name in catalog.model_names():
        server = Circumstances.of(make_setup(name, "H100"), 8192)
        assert not any(each.warns for each in findings(server)), name
