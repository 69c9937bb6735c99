"""The manual's keywords are taken and take effect, and its attributes are there."""

import importlib.util

import pytest

import workbench
from tests.released.support import BENCHMARK, LOG, PROMPTS, Queued, no_worker, restore
from tests.stand_ins import streaming_server
from tests.support import SMALL_MODEL, skip_outside_ci
from workbench import Margins, Note, Prompt, Version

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
# A job's variants set these, so its command has no flag for them.
OF_VARIANTS = ("dtype", "quantization", "kv_cache_dtype", "calculate_kv_scales")
VLLM = {name: value for name, value in FLAGS.items() if not name.startswith(OF_VARIANTS)}
VLLM |= {"vllm_args": "--seed 1"}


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
    setup = workbench.plan("Qwen3-8B", "RTX 4090").setup
    assert answer(model=setup.model, gpu=setup.gpu, vllm_version=Version(0, 20, 1)) == plain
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
        ("diagnose", {"prompts": ["Hi"]}, ENGINE | QUALITY),
        ("measure_speed", {"model": SMALL_MODEL}, ENGINE | SWEEPS | VLLM),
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


def test_the_options_of_stored_results(home):
    ids = restore(home)
    [row] = workbench.list_experiments(search="quality 한글", tags=["kept"]).to_dict("records")
    assert row["name"] == "quality"
    assert workbench.experiment("demo").summary(**MARGINS)["verdict"][3] == "within_margin"
    assert (
        "0.5 (0.02 at launch)"
        in workbench.report(ids["quality"], "L4", margins=Margins(**MARGINS)).markdown()
    )


def test_the_labels_of_an_import():
    labels = {
        "model": "Qwen/Qwen3-4B",
        "gpu": "L4",
        "variant": "bf16/fp8",
        "vllm_version": "0.30.0",
    }
    imported = workbench.import_file(BENCHMARK, **labels, gpu_count="2")["experiment_id"]
    point = workbench.measurements(imported).to_dict()["points"][0]
    columns = ("model", "device", "variant", "engine_version", "gpu_count")
    assert [point[name] for name in columns] == [*labels.values(), 2]
    assert workbench.import_file(LOG, **labels)["kind"] == "log"


def test_the_attributes_of_a_prediction(tmp_path):
    (file := tmp_path / "serve.yaml").write_text("model: Qwen/Qwen3-8B\nmax-model-len: 16384\n")
    deployment = workbench.read_deployment(file)
    plan = workbench.plan(deployment, "RTX 4090", kv_cache_dtype="fp8")
    assert plan.verdict == plan.to_dict()["verdict"] and plan.command.startswith("vllm serve")
    assert len(plan.max_concurrency_range) == 2 and sum(plan.breakdown_gib.values()) > 0
    assert "kv-cache-dtype" in deployment.diff(plan.setup.flags)
    note = plan.warnings[0]
    assert isinstance(note, Note) and note.code and note.text and isinstance(note.values, dict)

    speed = workbench.speed("Qwen3-8B", "H100", **LOAD, request_rate=5, length_cv=1)
    assert speed.p95_ttft_ms > 0 and speed.max_request_rate > 0
    targets = {"request_rate": 1, "ttft_ms": 2000, "tpot_ms": 50}
    fleet = workbench.size("Qwen3-8B", prices={"H100": 2.50}, **LOAD, **targets)
    assert fleet.chart("ttft").data and fleet.chart("tpot").data
    gauges = {"num_requests_running": 40, "num_requests_waiting": 12, "kv_cache_usage_perc": 0.98}
    for kind, tokens in [("prompt", 8000), ("generation", 400)]:
        gauges |= {f"request_{kind}_tokens_count": 10, f"request_{kind}_tokens_sum": 10 * tokens}
    lines = [f'vllm:{name}{{model_name="Qwen/Qwen3-8B"}} {gauges[name]}\n' for name in gauges]
    (metrics := tmp_path / "metrics.txt").write_text("".join(lines))
    load = workbench.inspect(metrics, "H100").load
    assert (load.input_len, load.output_len) == (8000, 400)


def test_the_attributes_of_an_experiment():
    demo = workbench.experiment("demo")
    assert {"prompt_index", "position", "text", "kl_nats", "flipped"} <= set(demo.tokens)
    assert {"name", "origin", "mean_kl", "top1_agreement", "verdict"} <= set(demo.summary())
    assert isinstance(demo.token_view(), workbench.TokenView)
    assert isinstance(demo.tool_failures(), workbench.ToolFailures)
    assert demo.charts()["Mean KL against the margin"].data
    assert demo.passes() is demo.passes(fail_unless_within_margin=True) is False
    assert "<html" in workbench.report("demo").html()
