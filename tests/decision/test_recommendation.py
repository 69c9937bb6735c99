import json
import uuid
from datetime import UTC, datetime

import pytest

from tests.support import ROOT
from workbench import store
from workbench.api.advice import cost, recommend
from workbench.api.benchmarks import import_benchmark
from workbench.api.measurements import measurements
from workbench.cli import main
from workbench.performance.analysis.matching import ONE_GPU_ASSUMED

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
LONG = {"input_len": 20_000, "output_len": 2000, "concurrency": 32}
SHORT = {"input_len": 128, "output_len": 128, "concurrency": 8}
USE_BOTH = "Use FP8 weights and cache on 1 H100 SXM GPU"


def save_verdicts(verdicts, model=LLAMA, baseline="bf16/bf16", context_tokens=20_000, release=None):
    shared = {
        "experiment_id": uuid.uuid4().hex,
        "created_at": datetime.now(UTC),
        "origin": "measured" if release else "emulated",
    }
    runs = [
        shared
        | {"position": position, "variant": name, "verdict": verdict}
        | {"engine_version": release}
        for position, (name, verdict) in enumerate([(baseline, "within_margin"), *verdicts.items()])
    ]
    experiment = shared | {"kind": "quality", "model": model, "variants": [baseline, *verdicts]}
    token = {"experiment_id": shared["experiment_id"], "context_tokens": context_tokens}
    token |= {"prompt_index": 0, "position": 0, "token_id": 7, "text": "a"}
    for run in runs:
        run["run_id"] = f"{shared['experiment_id']}-{run['position']}"
    tokens = [token | {"run_id": run["run_id"]} for run in runs]
    store.save(
        shared["experiment_id"], {"experiments": [experiment], "runs": runs, "tokens": tokens}
    )


def save_speed(variant, tokens_per_s, labels=None, **changes):
    record = json.loads((ROOT / "tests/fixtures/speed/appended.json").read_text().splitlines()[0])
    record |= {"total_input_tokens": 512, "total_output_tokens": 512, "max_concurrency": 8}
    text = json.dumps(record | {"output_throughput": tokens_per_s} | changes)
    labels = {"model": LLAMA, "gpu": "H100", "variant": variant} | (labels or {})
    return import_benchmark(text, "a.json", **labels).experiment_id


def test_without_results_the_choice_is_provisional():
    found = recommend(LLAMA, "H100", **LONG)
    assert found.sentence.startswith(f"{USE_BOTH}, once a quality run")
    assert "--kv-cache-dtype fp8" in found.command and "--quantization fp8" in found.command


def test_each_gap_is_named_until_a_result_closes_it():
    remedies = {"quality": "kv-workbench run", "speed": "kv-workbench bench", "fit": "start-up log"}

    def gaps():
        found = recommend(LLAMA, "H100", vllm_version="0.35", **SHORT)
        assert found.variant == "fp8/bf16"
        return {name for name, words in remedies.items() if words in " ".join(found.unmeasured)}

    assert gaps() == {"quality", "speed", "fit"}
    save_verdicts({"fp8/bf16": "within_margin"}, release="0.35.0")
    assert gaps() == {"speed", "fit"}
    for variant, tokens_per_s in {"bf16/bf16": 1000, "fp8/bf16": 1500}.items():
        save_speed(variant, tokens_per_s)
    assert gaps() == {"fit"}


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
    assert "(fp8/fp8) is out: it includes FP8 cache (bf16/fp8)" in " ".join(found.reasons)


def test_nothing_is_recommended_when_only_degraded_variants_fit():
    save_verdicts({"fp8/bf16": "degraded"}, model="Qwen/Qwen3-14B")
    found = recommend("Qwen3-14B", "RTX 4090", **SHORT)
    assert (found.variant, found.command) == (None, None)


def test_other_models_recipes_and_baselines_do_not_count():
    save_verdicts({"fp8/fp8": "degraded"}, model="meta-llama/Llama-3.1-8B")
    save_verdicts({"fp8/fp8,scales=0.005": "degraded"})
    save_verdicts({"fp8/fp8": "within_margin"}, baseline="fp8/bf16")
    assert recommend(LLAMA, "H100", **LONG).sentence.startswith(f"{USE_BOTH}, once")
    save_verdicts({"fp8/fp8": "within_margin"})
    found = recommend(LLAMA, "H100", **LONG)
    assert found.sentence.startswith(f"{USE_BOTH}: its throughput")
    assert "emulated FP8" in found.unmeasured[0]


def test_results_under_the_same_load_replace_the_prediction():
    save_speed("fp8/bf16", 900)
    save_speed("bf16/bf16", 5000, enforce_eager="true")
    assert set(recommend(LLAMA, "H100", **SHORT).to_frame().speed_origin) == {"predicted"}
    save_speed("bf16/bf16", 1000)
    save_speed("fp8/fp8", 950)
    found = recommend(LLAMA, "H100", **SHORT)
    assert found.variant == "bf16/bf16"
    origins = found.to_frame().speed_origin.tolist()
    assert origins == ["imported", "predicted", "imported", "imported"]


@pytest.mark.parametrize(
    ("model", "variants"),
    [("Qwen3.6-27B-FP8", ["fp8/bf16", "fp8/fp8"]), ("gpt-oss-20b", ["mxfp4/bf16", "mxfp4/fp8"])],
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
    assert (old.variant, new.variant) == ("nvfp4/fp8", "nvfp4/bf16")
    assert "the checkpoint forces an FP8 cache" in " ".join(old.reasons)


def test_a_cache_that_is_known_to_collapse_is_not_chosen():
    found = recommend("Qwen2.5-7B-Instruct", "H100", **LONG)
    assert found.variant == "fp8/bf16"
    assert "collapse" in " ".join(found.reasons)


def test_a_pass_holds_for_its_own_context_and_release():
    save_verdicts({"fp8/fp8": "within_margin"}, context_tokens=300, release="0.30.0")
    found = recommend(LLAMA, "H100", vllm_version="0.35", **LONG)
    assert found.sentence.startswith(
        f"{USE_BOTH}, once a quality run at 22,000 tokens and on vLLM 0.35.0 has passed it"
    )
    assert "300 tokens" in found.unmeasured[0] and "vLLM 0.30.0" in found.unmeasured[1]
    save_verdicts({"fp8/fp8": "within_margin"}, release="0.35.0")
    save_verdicts({"fp8/fp8": "within_margin"}, context_tokens=300, release="0.35.0")
    assert recommend(LLAMA, "H100", vllm_version="0.35", **LONG).sentence.startswith(f"{USE_BOTH}:")
    save_verdicts({"fp8/fp8": "degraded"}, context_tokens=300, release="0.30.0")
    assert recommend(LLAMA, "H100", vllm_version="0.35", **LONG).variant == "fp8/fp8"
    assert recommend(LLAMA, "H100", vllm_version="0.30", **LONG).variant != "fp8/fp8"


def test_a_short_pass_does_not_clear_a_degraded_half_at_long_context():
    save_verdicts({"bf16/fp8": "degraded"})
    save_verdicts({"fp8/fp8": "within_margin"}, context_tokens=300)
    assert recommend(LLAMA, "H100", **LONG).variant == "fp8/bf16"


@pytest.mark.parametrize(("model", "kept"), [(LLAMA, False), ("Qwen3.6-27B-FP8", True)])
def test_a_command_speculates_only_with_mtp_layers(model, kept):
    mtp = '{"method": "mtp", "num_speculative_tokens": 2}'
    command = recommend(model, "H100", speculative_config=mtp, **SHORT).command
    assert ("--speculative-config" in command) == kept


@pytest.mark.parametrize(
    "declared", [{"labels": {"gpu_count": "4"}}, {"gpu_count": "4"}, {"num_gpus": 4}]
)
def test_timings_are_priced_at_the_declared_number_of_gpus(declared):
    save_speed("bf16/bf16", 1000, **declared)
    one, four = (
        cost(LLAMA, "H100", gpu_per_hour=3.6, tensor_parallel_size=size, **SHORT) for size in (1, 4)
    )
    assert set(one.origin) == {"predicted"}
    assert four[four.origin == "imported"].per_million_output.tolist() == pytest.approx([4])


def test_an_undeclared_gpu_count_is_said_to_be_assumed(capsys):
    assert ONE_GPU_ASSUMED.text in measurements(save_speed("bf16/bf16", 1000)).cautions
    save_speed("fp8/bf16", 2000)
    assert ONE_GPU_ASSUMED.text in recommend(LLAMA, "H100", **SHORT).unmeasured
    priced = cost(LLAMA, "H100", gpu_per_hour=1, **SHORT)
    assert [ONE_GPU_ASSUMED.text in each for each in priced.caveats] == [
        *priced.origin.eq("imported")
    ]
    command = ["import", str(ROOT / "tests/fixtures/speed/appended.json"), "--gpu", "H100"]
    assert main([*command, "--gpu-count", "0"]) != 0
    assert main([*command, "--gpu-count", "2"]) == 0
    assert "on 2 × H100" in capsys.readouterr().out


def test_online_fp8_timings_do_not_pass_for_a_checkpoints():
    save_speed("fp8/bf16", 1000, {"model": "Qwen/Qwen3-30B-A3B"})
    assert recommend("Qwen3-30B-A3B-FP8", "H100", **SHORT).candidates[0].timed.origin == "predicted"
    save_speed("fp8/bf16", 700, {"model": "Qwen/Qwen3-30B-A3B-FP8"})
    assert (
        recommend("Qwen3-30B-A3B-FP8", "H100", **SHORT).candidates[0].timed.output_tokens_per_s
        == 700
    )


def test_releases_are_not_repeats():
    rates = {"0.20.0": 1000, "0.35.0": 2000}
    ids = [save_speed("bf16/bf16", rate, {"vllm_version": v}) for v, rate in rates.items()]
    assert {row["variant"]: row["repeats"] for row in measurements(ids).summary} == {
        "bf16/bf16 (vLLM 0.20.0)": 1,
        "bf16/bf16 (vLLM 0.35.0)": 1,
    }
    for version, rate in rates.items():
        found = recommend(LLAMA, "H100", vllm_version=version, **SHORT)
        assert found.candidates[0].timed.output_tokens_per_s == rate


def test_a_verdict_counts_for_the_weights_that_the_checkpoint_serves():
    save_verdicts({"bf16/fp8": "degraded"}, model="openai/gpt-oss-20b")
    found = recommend("gpt-oss-20b", "H100", **LONG)
    assert found.variant == "mxfp4/bf16"
    assert found.candidates[1].ruled_out.key == "ruled_out.degraded"


def test_a_folder_that_is_named_like_the_model_does_not_count():
    save_verdicts({"fp8/fp8": "degraded"}, model="/tuned/Llama-3.1-8B-Instruct")
    assert recommend(LLAMA, "H100", **LONG).variant == "fp8/fp8"


def test_it_shows_as_a_table_and_in_a_notebook():
    save_verdicts({"bf16/fp8": "degraded"})
    found = recommend(LLAMA, "H100", **LONG)
    frame = found.to_frame().set_index("variant")
    assert frame.index[frame["ruled_out"].notna()].tolist() == ["bf16/fp8", "fp8/fp8"]
    html = found._repr_html_()
    assert html.count("<tr>") == 5 and "Outside your margins" in html
    assert repr(found).startswith(found.sentence) and repr(found).endswith(found.command)
