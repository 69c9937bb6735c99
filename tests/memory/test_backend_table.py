"""The table of what each release accepts, and what plans make of it."""

import json
import os
import random
import subprocess
from itertools import product

import pytest

import workbench
from tests.support import ROOT
from workbench import catalog
from workbench.api import startups
from workbench.catalog.backend_table import (
    KEYS,
    TABLE_DIR,
    checked_releases,
    read_table,
    table_for,
)
from workbench.core import releases
from workbench.core.dtypes import KV_DTYPES, find_dtype
from workbench.core.flags import VllmFlags
from workbench.memory.backend_refusals import backend_refusal, ways_out
from workbench.memory.settings import select_backends

LLAMA, SPARSE, GEMMA4 = "Llama-3.1-8B-Instruct", "DeepSeek-V3.2", "gemma-4-31B-it"
DFLASH = {"method": "dflash", "model": "someone/draft", "num_speculative_tokens": 4}
# For one card and dtype: nine head sizes, Gemma 4's two, three latent shapes and two sparse ones.
LAYERS = 9 * 16 + 2 * 8 + 3 * 2 + 2 * 4


def faults_in(table):
    """Each bad or duplicate row, by its line in the file."""
    seen = set()
    for line, (values, row) in enumerate(table.rows(), 2):
        listed = row.backends + row.by_name
        keys = set(product(*values))
        dtypes = {*values[KEYS.index("kv_dtype")], *row.stored_as.values()}
        checks = {
            "has a key without values": not keys,
            "repeats an earlier row": not seen.isdisjoint(keys),
            "lists a backend twice": len(set(listed)) < len(listed),
            "has an unknown backend": not set(listed) <= set(table.limits),
            "tells of a backend that it lacks": not {*row.stopped, *row.stored_as} <= set(listed),
            "has an unknown dtype": not all(d == "auto" or find_dtype(d) for d in dtypes),
            # Any other cause is more likely the stand-in card's fault than vLLM's refusal.
            "stops for no dtype": not all("cache" in w.lower() for w in row.stopped.values()),
        }
        yield from (f"{table.release} line {line} {what}" for what, bad in checks.items() if bad)
        seen |= keys
    asked = [name for name in table.kv_dtypes if not getattr(find_dtype(name), "recipe", None)]
    if len(seen) != len(table.capabilities) * len(asked) * LAYERS:
        yield f"{table.release} lacks rows"


@pytest.mark.parametrize("release", checked_releases(), ids=str)
def test_every_row_is_sound(release):
    assert table_for(release).release == release
    assert list(faults_in(table_for(release))) == []


def test_a_bad_or_duplicate_row_is_named():
    head, first, *rest = (TABLE_DIR / "0.16.0.jsonl").read_text().splitlines()

    def faults(*lines):
        return list(faults_in(read_table("\n".join([head, *lines]))))

    assert faults(first, first, *rest) == ["0.16.0 line 3 repeats an earlier row"]
    misspelt = json.dumps([*json.loads(first)[: len(KEYS)], ["FLASH"], [], {}, {}])
    assert faults(misspelt, *rest) == ["0.16.0 line 2 has an unknown backend"]
    assert faults(*rest) == ["0.16.0 lacks rows"]


def test_every_minor_release_has_a_table():
    minors = {release.minor for release in checked_releases() if not release.patch}
    assert minors == set(range(16, releases.NEWEST.minor + 1))


def test_a_dtypes_one_backend_is_the_tables():
    for values, row in table_for(releases.NEWEST).rows():
        for name in values[KEYS.index("kv_dtype")]:
            if only := getattr(KV_DTYPES.get(name), "backend", None):
                assert all(only in backend for backend in row.backends), (name, row)


def planned(model, gpu, version, **flags):
    tp = {SPARSE: 8, "GLM-5.1-NVFP4": 8, GEMMA4: 4}.get(model, 1)
    options = {"max_model_len": 4096, "tensor_parallel_size": tp, **flags}
    return workbench.plan(model, gpu, vllm_version=version, **options)


FP8 = {"kv_cache_dtype": "fp8"}


@pytest.mark.parametrize(
    ("model", "gpu", "flags", "refuses", "cause", "starts"),
    [
        (SPARSE, "A100 80GB", {}, "0.36", "sparse attention on the", None),
        ("DeepSeek-V2-Lite", "H100", {"kv_cache_dtype": "fp8_e5m2"}, "0.36", "e5m2 cache", None),
        ("DeepSeek-V2-Lite", "L40S", FP8, "0.16", "latent attention with the fp8", "0.20"),
        (LLAMA, "L40S", FP8 | {"speculative_config": DFLASH}, "0.20", "non-causal draft", "0.36"),
        (LLAMA, "H100", {"speculative_config": DFLASH}, "0.19", "method of speculation", "0.20"),
        (
            GEMMA4,
            "H100",
            {"kv_cache_dtype": "int8_per_token_head"},
            "0.23",
            "16,512 and 33,280",
            "0.24",
        ),
        (LLAMA, "H100", {"attention_backend": "FLASH"}, "0.36", "backend named FLASH", None),
        (LLAMA, "A100 80GB", FP8 | {"attention_backend": "FLASH_ATTN"}, "0.36", "not take", None),
        (
            "gemma-3-27b-it",
            "A100 80GB",
            FP8 | {"language_model_only": True},
            "0.26",
            "no FP8 arithmetic",
            "0.27",
        ),
        (
            GEMMA4,
            "A100 80GB",
            FP8 | {"language_model_only": True, "attention_backend": "FLASHINFER"},
            "0.32",
            "no FP8 kernel for heads of 512",
            "0.33",
        ),
    ],
)
def test_a_release_refuses_what_its_code_does(model, gpu, flags, refuses, cause, starts):
    plan = planned(model, gpu, refuses, **flags)
    assert plan.verdict == "fails" and any(cause in note.text for note in plan.problems)
    if starts:
        assert planned(model, gpu, starts, **flags).verdict == "fits"


@pytest.mark.parametrize(("version", "codes"), [("0.23", ["e5m2"]), ("0.24", [])])
def test_an_e5m2_cache_with_compressed_tensors(version, codes, tmp_path):
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
    config = {
        **{"model_type": "llama", "hidden_size": 1024, "intermediate_size": 2048},
        **{"num_hidden_layers": 4, "num_attention_heads": 8, "vocab_size": 32000},
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "config_groups": {"all": {"targets": ["Linear"], "weights": weights}},
        },
    }
    (path := tmp_path / "config.json").write_text(json.dumps(config))
    plan = planned(str(path), "RTX 3090", version, kv_cache_dtype="fp8_e5m2", max_model_len=1024)
    assert [note.code for note in plan.refusals] == codes


def test_a_backend_may_take_more_when_it_is_named():
    unnamed, named = (
        planned("gemma-3-27b-it", "B200", "0.36", attention_backend=name)
        for name in (None, "FLASHINFER")
    )
    assert unnamed.settings.backend != "FLASHINFER" and named.verdict == "fits"


def test_the_cache_is_sized_in_the_dtype_that_vllm_rewrites_it_to():
    def stored(gpu, **flags):
        return planned(SPARSE, gpu, "0.36", **flags).settings.kv_dtype

    assert (stored("H200", **FP8), stored("B200", **FP8)) == ("fp8_ds_mla", "fp8")
    assert stored("B200", attention_backend="FLASHMLA_SPARSE", **FP8) == "fp8_ds_mla"
    assert (stored("H200"), stored("RTX PRO 6000")) == ("bfloat16", "fp8_ds_mla")


@pytest.mark.parametrize(
    ("gpu", "version", "key"),
    [
        ("H100", "0.36", None),
        ("H100", "0.15.1", "release"),
        ("H100", "0.36.9", "release"),
        ("H100", "0.99", "release"),
        ("MI300X", "0.36", "setup"),
    ],
)
def test_what_was_not_checked_says_so(gpu, version, key):
    said = [n.key for n in planned(LLAMA, gpu, version).warnings if n.code == "unchecked_backends"]
    assert said == [f"unchecked_backends.{key}"] * bool(key)


def test_a_log_of_sparse_attention_on_ampere_gets_no_fix():
    log = (
        "INFO 01-02 03:04:05 [api_server.py:1] vLLM API server version 0.25.0\n"
        "INFO 01-02 03:04:05 [utils.py:2] non-default args: {'model': 'deepseek-ai/DeepSeek-V3.2', "
        "'tensor_parallel_size': 8, 'pipeline_parallel_size': 2, 'kv_cache_dtype': 'fp8'}\n"
        "ERROR 01-02 03:04:09 [core.py:3] ValueError: No valid attention backend found for cuda\n"
    )
    review = startups.review_log(log, catalog.find_gpu("A100 80GB"), None, None)
    assert review.fixes == ()
    assert "No flag mends that" in review.startup.failure.remedy


def test_every_way_out_has_a_backend():
    chance, mended = random.Random(0), 0
    models = [catalog.load_model(name) for name in (LLAMA, SPARSE, GEMMA4, "gpt-oss-20b")]
    for _ in range(150):
        flags = {
            "kv_cache_dtype": chance.choice([None, "fp8", "fp8_e5m2"]),
            "attention_backend": chance.choice([None, "FLASH_ATTN", "FLASHINFER"]),
            "speculative_config": chance.choice([None, DFLASH]),
        }
        model, gpu = chance.choice(models), catalog.find_gpu(chance.choice(CARDS))
        version = chance.choice([each for each in checked_releases() if each.minor >= 20])
        selection = select_backends(model, gpu, VllmFlags(**flags), version)
        refused = backend_refusal(model, gpu, selection.flags, version)
        assert bool(refused and refused.text) == bool(selection.blocked)
        for way in ways_out(selection) if refused else ():
            assert not backend_refusal(model, gpu, VllmFlags(**flags | way), version)
            mended += 1
    assert mended > 30


def test_sql_reads_the_table():
    found = workbench.sql(
        "SELECT release, backends FROM backends WHERE attention = 'sparse' AND 8.0 IN capabilities "
        "AND 128 IN nope_dims AND 'auto' IN kv_dtypes AND non_causal IS NOT TRUE"
    )
    assert list(found["release"]) == list(map(str, checked_releases()))
    assert not any(map(len, found["backends"]))


def test_no_fleet_has_a_card_without_a_backend():
    load = {"input_len": 1000, "output_len": 100, "request_rate": 0.1}
    goal = {"ttft_ms": 20_000, "tpot_ms": 500}
    sparse, dense = (
        workbench.size(m, "A100 80GB", **load, **goal) for m in (SPARSE, "DeepSeek-R1")
    )
    assert dense.options and not sparse.options
    assert "no attention backend for sparse attention" in json.dumps(sparse.to_dict())


def run_in_vllm(python, *arguments, questions=None):
    done = subprocess.run(
        [python, *arguments],
        input=json.dumps(questions),
        capture_output=True,
        text=True,
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"},
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_the_table_is_what_the_installed_release_answers(official_vllm, tmp_path):
    run_in_vllm(official_vllm, ROOT / "scripts/ask_release.py", tmp_path / "table.jsonl")
    fresh = read_table((tmp_path / "table.jsonl").read_text())
    shipped = table_for(fresh.release)
    assert (shipped.kv_dtypes, shipped.limits) == (fresh.kv_dtypes, fresh.limits)
    assert shipped.lines == fresh.lines


# What vLLM's selector is told of each model, stated apart from the catalogue.
SHAPES = {
    LLAMA: {"type": "llama", "head_size": 128},
    "SmolLM2-135M-Instruct": {"type": "llama", "head_size": 64},
    "gpt-oss-20b": {"type": "gpt_oss", "head_size": 64, "sinks": True, "windows": True},
    "gemma-3-27b-it": {"type": "gemma3", "head_size": 128, "images": True, "windows": True},
}
# For INT4, Triton's constructor also puts the rotation's signs on the GPU.
WITHOUT_A_DEVICE = """
import runpy, sys, torch
from unittest.mock import MagicMock
sys.modules["vllm.v1.attention.ops.int4_per_token_head"] = MagicMock()
torch.accelerator.current_device_index = lambda: 0
runpy.run_path(sys.argv[1])
"""
CARDS = ("RTX 3090", "RTX 4090", "H100", "B200", "RTX 5090")


@pytest.mark.slow
def test_plans_get_the_backend_that_vllm_gives_their_command(official_vllm):
    """By another way than the script's: through the parser, and the call that a layer makes."""
    # These models have no latent cache, though FlashInfer passes any name that starts with nvfp4.
    others = (name for name, row in KV_DTYPES.items() if not row.sparse_latent)
    names = [name for name in others if not (KV_DTYPES[name].plain or KV_DTYPES[name].recipe)]
    backends = (None, "FLASH_ATTN", "FLASHINFER", "TRITON_ATTN")
    ours, questions = {}, []
    for case in product(SHAPES, CARDS, ["auto", *names], backends):
        model, gpu = catalog.load_model(case[0]), catalog.find_gpu(case[1])
        name, backend = case[2:]
        flags = VllmFlags(kv_cache_dtype=name, attention_backend=backend)
        given = model, gpu, flags, releases.NEWEST
        ours[case] = None if backend_refusal(*given) else select_backends(*given).backend
        words = ["serve", "model", "--dtype", "bfloat16", "--kv-cache-dtype", name]
        words += ["--gpu-memory-utilization", "0.9"]
        questions.append(
            {
                "words": words + (["--attention-backend", backend] if backend else []),
                "model": SHAPES[case[0]],
                "capability": divmod(round(gpu.compute_capability * 10), 10),
                "total_gib": 80,
                "others_gib": 0,
                "nvcc_on_path": True,
                "environment": {},
            }
        )
    oracle = ROOT / "tests/engines/launch_oracle.py"
    said = run_in_vllm(official_vllm, "-c", WITHOUT_A_DEVICE, oracle, questions=questions)
    answers = dict(zip(ours, json.loads(said.splitlines()[-1]), strict=True))
    apart = {
        case: answer for case, answer in answers.items() if answer.get("backend") != ours[case]
    }
    assert not apart, "\n".join(f"{case}: {answer}"[:300] for case, answer in apart.items())
    assert ours[LLAMA, "RTX 3090", "nvfp4", None] == "FLASHINFER"
