"""Every argument that was released is still taken, though many hid behind `**options`."""

import importlib
import importlib.util
from dataclasses import replace

import pytest
from workbench.analysis.margins import Margins
from workbench.prompt import Prompt
from workbench.releases import Version

import workbench
from tests.released.support import BENCHMARK, LOG, PROMPTS, Queued, no_worker, restore
from tests.stand_ins import streaming_server
from tests.support import SMALL_MODEL, skip_outside_ci
from workbench.catalog import find_gpu, load_model

FLAGS = {
    "gpu_memory_utilization": 0.8,
    "max_model_len": 4096,
    "max_num_seqs": 7,
    "max_num_batched_tokens": 4096,
    "tensor_parallel_size": 2,
    "pipeline_parallel_size": 2,
    "dtype": "float16",
    "quantization": "fp8",
    "kv_cache_dtype": "fp8",
    "kv_cache_dtype_skip_layers": ["0", "1"],
    "kv_cache_memory_bytes": 2**32,
    "block_size": 32,
    "enforce_eager": True,
    "enable_prefix_caching": False,
    "speculative_config": '{"method": "ngram", "num_speculative_tokens": 2}',
    "language_model_only": True,
    "mamba_cache_dtype": "float32",
    "mamba_ssm_cache_dtype": "float32",
    "attention_backend": "FLASHINFER",
    "calculate_kv_scales": True,
    "enable_extensible_kv_cache": True,
    "num_gpu_blocks_override": 5000,
    "async_scheduling": True,
    "disable_hybrid_kv_cache_manager": True,
}
SETUP = {"gpu_memory_gib": 40, "vllm_version": "0.35.0", "weights_gib": 9}
RATES = {"bandwidth_gb_s": 1500, "bf16_tflops": 200}
LOAD = {"input_len": 1000, "output_len": 100}
MARGINS = {
    "kl_nats": 0.5,
    "flip_share": 0.25,
    "near_tie_nats": 0.75,
    "task_drop": 0.125,
    "confidence": 0.9,
    "min_prompts": 13,
}
ENGINE = {
    "variants": ["bf16/bf16", "bf16/fp8_e5m2"],
    "name": "named",
    "trust_remote_code": True,
    "timeout_s": 50,
}
QUALITY = {
    "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "prompts": PROMPTS,
    "max_tokens": 9,
    "top_k": 5,
    "chat_template": False,
    "thinking": False,
    "margins": MARGINS,
    "calibration": ["A text."],
    "workload": "mine",
}
SWEEPS = {
    "concurrencies": [3],
    "contexts": [300],
    "prefix_tokens": 200,
    "input_len": 50,
    "output_len": 60,
    "requests_per_client": 2,
    "repeats": 3,
    "starts": 2,
    "load_generator": "built-in",
    "gpu": "L4",
    "keep_warm": True,
}
VLLM = FLAGS | {"extra_args": ["--seed", "1"]}


def test_each_flag_reaches_a_plan_as_a_value_or_as_text():
    plain = workbench.plan("Qwen3-8B", "H100").command
    for name, value in FLAGS.items():
        text = " ".join(value) if isinstance(value, list) else str(value).lower()
        as_value, as_text = (workbench.plan("Qwen3-8B", "H100", **{name: v}) for v in (value, text))
        assert plain != as_value.command == as_text.command, name


@pytest.mark.parametrize(
    ("name", "needed", "options"),
    [
        ("plan", {}, {}),
        ("speed", LOAD, RATES | {"concurrency": 4}),
        ("recommend", LOAD, RATES | {"concurrency": 4, "priority": "ttft"}),
        (
            "cost",
            LOAD | {"gpu_per_hour": 2},
            RATES | {"concurrency": 4, "busy_share": 0.5, "min_tokens_per_s": 120},
        ),
    ],
)
def test_the_options_of_a_prediction(name, needed, options):
    def answer(**changes):
        setup = {"model": "Qwen3-8B", "gpu": "RTX 4090", "vllm_version": "0.20.1"}
        return str(getattr(workbench, name)(**setup | needed | changes).to_dict())

    plain = answer()
    for key, value in (SETUP | options).items():
        assert answer(**{key: value}) != plain, key
    assert answer(**FLAGS) != plain
    assert (
        answer(
            model=load_model("Qwen3-8B"), gpu=find_gpu("RTX 4090"), vllm_version=Version(0, 20, 1)
        )
        == plain
    )
    if name in ("speed", "recommend"):
        drafts = {"speculative_config": FLAGS["speculative_config"]}
        assert answer(**drafts, acceptance_rate=0.1) != answer(**drafts)
    with pytest.raises(workbench.InputError, match="start-up"):
        answer(measured_overhead=True)


@pytest.fixture
def queued(home):
    """What a call would hand to the worker."""

    def request(function, **options):
        with no_worker(home) as job, pytest.raises(Queued):
            function(**options)
        return job["spec"], job["state"]["keep_warm"]

    return request


@pytest.mark.parametrize(
    ("name", "needed", "options"),
    [
        (
            "run",
            {"engine": "vllm", "prompts": ["Hi"]},
            ENGINE | QUALITY | VLLM | {"engine": "torch"},
        ),
        ("run", {"engine": "torch", "prompts": ["Hi"]}, {"kind": "diagnosis"}),
        (
            "diagnose",
            {"engine": "torch", "prompts": ["Hi"], "urls": [], "extra_args": []},
            ENGINE | QUALITY | FLAGS,
        ),
        (
            "measure_speed",
            {"model": SMALL_MODEL, "engine": "vllm", "progress_bar": False},
            ENGINE | SWEEPS | VLLM,
        ),
    ],
)
def test_each_option_of_a_job_reaches_its_request(name, needed, options, queued):
    function = getattr(workbench, name)
    plain = queued(function, **needed)
    assert queued(function, **needed) == plain
    for key, value in options.items():
        assert queued(function, **needed | {key: value}) != plain, key


@pytest.mark.parametrize("name", ["run", "measure_speed"])
def test_a_job_takes_urls_and_one_variant_as_text(name, queued):
    with streaming_server() as server:
        options = {"model": SMALL_MODEL, "variants": "bf16/fp8", "urls": [server.url]}
        assert server.url in str(queued(getattr(workbench, name), **options))


def test_a_run_takes_prompts_and_margins_as_objects(queued):
    fields = {"tools": None, "task": "arithmetic", "expected": "2", "language": "en", "label": "a"}
    prompt = Prompt(messages=[{"role": "user", "content": "1 + 1?"}], **fields)
    assert Prompt.from_text("1 + 1?", **fields) == prompt
    as_objects = {"prompts": [Prompt.from_text("Hi")], "margins": Margins(**MARGINS)}
    as_plain = {"prompts": ["Hi"], "margins": MARGINS}
    assert queued(workbench.run, **as_objects) == queued(workbench.run, **as_plain)
    sets = [
        "quick",
        "writing",
        "arithmetic",
        "code",
        "tools",
        "english",
        "korean",
        "all",
        "needles,lengths=256",
    ]
    assert len({str(queued(workbench.run, prompts=name)) for name in sets}) == len(sets)


def test_every_released_variant_is_taken(queued):
    options = "scales=dataset,granularity=head scales=0.5 scales=random scales=none query=fp8"
    options += " skip=0+sliding_window only=keys only=values"
    variants = [
        "bf16/bf16",
        "fp8/bf16",
        "fp8/fp8",
        "bf16/fp8_e5m2",
        "bf16/int8",
        "fp16/fp16",
        "fp32/fp32",
    ]
    variants += ["bfloat16/fp8_e4m3", *(f"bf16/fp8,{option}" for option in options.split())]
    spec, _ = queued(workbench.run, prompts=["Hi"], variants=variants, engine="torch")
    assert spec["variants"] == variants


@pytest.mark.slow
def test_the_options_of_a_calibration(queued, tmp_path):
    if not importlib.util.find_spec("llmcompressor"):
        skip_outside_ci("calibration needs llm-compressor")
    needed = {"model": SMALL_MODEL, "folder": tmp_path / "scaled"}
    plain = queued(workbench.calibrate, **needed)
    for change in ({"prompts": ["Hi"]}, {"granularity": "head"}, {"trust_remote_code": True}):
        assert queued(workbench.calibrate, **needed | change) != plain


def test_prices_override_a_preset():
    usage = {"prefix_tokens": 8000, "fresh_tokens": 500, "requests_per_hour": 6}
    prices = {"input_per_million": 9, "cached_per_million": 0.01, "write_per_million": 11}
    prices |= {"storage_per_million_hour": 3, "minimum_tokens": 9000, "expiry_minutes": 1}
    plain = workbench.api_caching("GPT-5.6 Sol", **usage)
    for key, value in prices.items():
        assert workbench.api_caching("GPT-5.6 Sol", **usage, **{key: value}) != plain, key


def test_the_options_of_stored_results(home):
    ids = restore(home)
    [row] = workbench.list_experiments(search="quality 한글", tags=["kept"]).to_dict("records")
    scalars = "experiment_id created_at kind name model engine origin device workload verdict"
    equals = {key: row[key] for key in [*scalars.split(), "finished_runs", "note", "is_demo"]}
    assert workbench.list_experiments(**equals)["name"].tolist() == ["quality"]
    assert len(workbench.list_experiments(True, kind=["quality", "diagnosis"])) == 3
    assert workbench.experiment("demo").summary(**MARGINS)["verdict"][3] == "within_margin"
    assert (
        "0.5 (0.02 at launch)"
        in workbench.report(ids["quality"], "L4", Margins(**MARGINS)).markdown()
    )
    assert set(workbench.measurements([ids["speed"], ids["imported"]]).points["origin"]) == {
        "measured",
        "imported",
    }


def test_the_labels_of_an_import():
    labels = {
        "model": "Qwen/Qwen3-4B",
        "gpu": "L4",
        "variant": "bf16/fp8",
        "vllm_version": "0.30.0",
    }
    imported = workbench.import_file(BENCHMARK, **labels, gpu_count="2")["experiment_id"]
    point = workbench.measurements(imported).rows[0]
    columns = ("model", "device", "variant", "engine_version", "gpu_count")
    assert [point[name] for name in columns] == [*labels.values(), 2]
    assert workbench.import_file(LOG, **labels)["kind"] == "log"


def test_types_stay_at_their_import_paths(home):
    ids = restore(home)
    plan, experiment = workbench.plan("Qwen3-32B", "L4"), workbench.experiment(ids["quality"])
    usage = {"prefix_tokens": 1, "fresh_tokens": 1, "requests_per_hour": 1}
    instances = {
        "prompt.Prompt": workbench.read_prompts(PROMPTS)[0],
        "analysis.margins.Margins": experiment.margins,
        "catalog.Model": plan.setup.model,
        "catalog.model.Model": plan.setup.model,
        "catalog.Gpu": plan.setup.gpu,
        "catalog.gpus.Gpu": plan.setup.gpu,
        "releases.Version": plan.setup.version,
        "flags.VllmFlags": plan.setup.flags,
        "errors.InputError": workbench.InputError(),
        "errors.WorkbenchError": workbench.InputError(),
        "planning.plan.Plan": plan,
        "api.speed.SpeedPrediction": workbench.speed("Qwen3-8B", "H100", **LOAD),
        "planning.recommendation.Recommendation": workbench.recommend("Qwen3-8B", "H100", **LOAD),
        "planning.api_caching.CachingBill": workbench.api_caching("GPT-5.6 Sol", **usage),
        "planning.prefix.PrefixCheck": workbench.check_prefixes(["a", Prompt.from_text("b")]),
        "api.experiment.Experiment": experiment,
        "views.token_view.TokenView": experiment.token_view(),
        "api.measurements.SpeedResult": workbench.measurements(ids["speed"]),
        "analysis.run_pairs.RunPair": workbench.compare_runs(*experiment.runs["run_id"]),
        "views.report.Report": workbench.report(ids["imported"]),
        "api.files.Imported": workbench.import_file(LOG),
    }
    for path, instance in instances.items():
        module, _, name = f"workbench.{path}".rpartition(".")
        assert isinstance(instance, getattr(importlib.import_module(module), name)), path
    # Importing a module must not hide the function that shares its name.
    assert all(callable(getattr(workbench, name)) for name in workbench.__all__)
    assert (
        workbench.plan(plan.setup.model, replace(plan.setup.gpu, memory_gib=99)).verdict == "fits"
    )
