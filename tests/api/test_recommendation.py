import json
import uuid
from datetime import UTC, datetime

import pytest

from tests.support import ROOT
from workbench import store
from workbench.api.benchmarks import import_benchmark
from workbench.api.recommendation import recommend
from workbench.cli import main

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
LONG = {"input_len": 20_000, "output_len": 2000, "concurrency": 32}
SHORT = {"input_len": 128, "output_len": 128, "concurrency": 8}


def save_verdicts(verdicts, model=LLAMA, baseline="bf16/bf16"):
    shared = {
        "experiment_id": uuid.uuid4().hex,
        "created_at": datetime.now(UTC),
        "origin": "emulated",
    }
    runs = [
        shared | {"run_id": name, "position": position, "variant": name, "verdict": verdict}
        for position, (name, verdict) in enumerate([(baseline, "within_margin"), *verdicts.items()])
    ]
    experiment = shared | {"kind": "quality", "model": model, "variants": [baseline, *verdicts]}
    store.save(shared["experiment_id"], {"experiments": [experiment], "runs": runs})


def save_speed(variant, tokens_per_s, **changes):
    record = json.loads((ROOT / "tests/fixtures/speed/appended.json").read_text().splitlines()[0])
    record |= {"total_input_tokens": 512, "total_output_tokens": 512, "max_concurrency": 8}
    text = json.dumps(record | {"output_throughput": tokens_per_s} | changes)
    import_benchmark(text, "a.json", model=LLAMA, gpu="H100", variant=variant)


def test_without_results_the_choice_is_provisional():
    found = recommend(LLAMA, "H100", **LONG)
    assert found.sentence.startswith("Use fp8/fp8, once a quality run")
    assert "--kv-cache-dtype fp8" in found.command and "--quantization fp8" in found.command
    assert [gap.split()[0] for gap in found.unmeasured] == ["The", "Speed", "Cache"]


def test_a_cache_that_gains_little_stays_16_bit():
    assert recommend(LLAMA, "H100", **SHORT).variant == "fp8/bf16"


def test_the_priority_changes_the_answer():
    eager = SHORT | {"enforce_eager": True}
    chosen = [recommend("Qwen3-8B", "RTX 5090", priority=p, **eager) for p in ("tpot", "ttft")]
    assert [each.variant for each in chosen] == ["bf16/bf16", "fp8/bf16"]
    assert "eager-mode" in " ".join(chosen[0].reasons)


def test_a_degraded_variant_is_never_recommended_nor_one_that_includes_it():
    save_verdicts({"bf16/fp8_e4m3": "degraded"})
    save_verdicts({"bf16/fp8": "within_margin"})
    found = recommend("llama-3.1-8b-instruct", "H100", **LONG)
    assert found.variant == "fp8/bf16"
    assert "fp8/fp8 is out: it includes bf16/fp8, which was degraded" in " ".join(found.reasons)


def test_nothing_is_recommended_when_only_degraded_variants_fit():
    save_verdicts({"fp8/bf16": "degraded"}, model="Qwen/Qwen3-14B")
    found = recommend("Qwen3-14B", "RTX 4090", **SHORT)
    assert (found.variant, found.command) == (None, None)


def test_other_models_recipes_and_baselines_do_not_count():
    save_verdicts({"fp8/fp8": "degraded"}, model="meta-llama/Llama-3.1-8B")
    save_verdicts({"fp8/fp8,scales=0.005": "degraded"})
    save_verdicts({"fp8/fp8": "within_margin"}, baseline="fp8/bf16")
    assert recommend(LLAMA, "H100", **LONG).sentence.startswith("Use fp8/fp8, once")
    save_verdicts({"fp8/fp8": "within_margin"})
    found = recommend(LLAMA, "H100", **LONG)
    assert found.sentence.startswith("Use fp8/fp8: its throughput")
    assert "emulated FP8" in found.unmeasured[0]


def test_results_under_the_same_load_replace_the_prediction():
    save_speed("fp8/bf16", 900)
    save_speed("bf16/bf16", 5000, enforce_eager="true")
    assert {row["speed_origin"] for row in recommend(LLAMA, "H100", **SHORT).table} == {"predicted"}
    save_speed("bf16/bf16", 1000)
    save_speed("fp8/fp8", 950)
    found = recommend(LLAMA, "H100", **SHORT)
    assert found.variant == "bf16/bf16"
    origins = [row["speed_origin"] for row in found.table]
    assert origins == ["imported", "predicted", "imported", "imported"]


@pytest.mark.parametrize(
    ("model", "variants"),
    [("Qwen3.6-27B-FP8", ["fp8/bf16", "fp8/fp8"]), ("gpt-oss-20b", ["bf16/bf16", "bf16/fp8"])],
)
def test_a_quantized_checkpoint_varies_its_cache_alone(model, variants, capsys):
    load = ["--input-len", "8000", "--output-len", "500", "--json"]
    assert main(["recommend", model, "--gpu", "H100", *load]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert [row["variant"] for row in answer["candidates"]] == variants
    assert "--quantization" not in answer["command"]


def test_a_plain_cache_is_not_offered_where_the_checkpoint_overrules_it():
    old, new = (
        recommend("GLM-5.1-NVFP4", "B200", tensor_parallel_size=8, vllm_version=version, **SHORT)
        for version in ("0.20.1", "0.35.0")
    )
    assert (old.variant, new.variant) == ("bf16/fp8", "bf16/bf16")
    assert "the checkpoint forces an FP8 cache" in " ".join(old.reasons)


def test_the_known_traps_of_the_choice_are_among_its_reasons():
    found = recommend("Qwen2.5-7B-Instruct", "H100", **LONG)
    assert found.variant == "fp8/fp8"
    assert "collapse" in " ".join(found.reasons)
