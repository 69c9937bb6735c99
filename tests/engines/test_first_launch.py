"""A launch suits the machine as it is, or is refused before the download."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.engines.machines import NO_NVCC, OLD_NVCC, QUALITY, TIMING, host, launcher, launches_of
from workbench import catalog
from workbench.catalog.devices import GpuState
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.progress import Progress
from workbench.core.releases import NEWEST
from workbench.engines import download
from workbench.engines.base import Needs
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm import engine, server
from workbench.engines.vllm.objections import objections
from workbench.engines.vllm.session import scoring_of
from workbench.memory.logs.startup_log import Startup
from workbench.performance.measure.runner import _loads, _room_for
from workbench.performance.measure.spec import SpeedSpec


def pinned(made, load=QUALITY):
    return [launch.flags.attention_backend for launch in launches_of(made, load)]


def refusal(made, load=QUALITY):
    return "\n".join(objections(made, load))


@pytest.mark.parametrize("gpu", ["RTX 4090", "RTX 5090", "L4"])
def test_without_nvcc_the_fp8_cache_runs_on_triton_and_says_so(gpu):
    assert pinned(launcher(host(gpu))) == ["FLASHINFER"] * 2
    made = launcher(host(gpu, **NO_NVCC))
    assert pinned(made) == ["TRITON_ATTN"] * 2
    assert pinned(made, TIMING) == [None, "TRITON_ATTN"]
    assert refusal(made) == refusal(made, TIMING) == ""
    timed = launches_of(made, TIMING)
    plain, fp8 = map(made.backend_note, made.spec.parsed_variants, timed)
    assert plain is None
    assert "ran on TRITON_ATTN" in fp8 and "would choose FLASHINFER" in fp8 and "nvcc" in fp8
    assert timed[0].environment["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


def test_a_toolkit_is_hidden_only_where_vllm_would_fail_to_build_with_it():
    def hidden(machine, load=QUALITY):
        return ["CUDA_HOME" in each.environment for each in launches_of(launcher(machine), load)]

    assert hidden(host(**OLD_NVCC)) == hidden(host("L4", has_cudart=False)) == [True, True]
    assert hidden(host()) == hidden(host(**NO_NVCC)) == [False, False]
    # Without ninja vLLM leaves FlashInfer alone, and DeepGEMM can still use the toolkit.
    assert hidden(host(has_ninja=False)) == [False, False]
    # The FP8 cache is refused here, and --launch-anyway is to try that toolkit.
    assert hidden(host("A100 80GB", **OLD_NVCC), TIMING) == [True, False]


def test_a_model_split_over_unlike_cards_is_planned_for_the_smallest():
    cards = tuple(map(catalog.find_gpu, ["L40S", "L4"]))
    mixed = replace(host(), gpus=cards, others_gib=(0, 0))
    split = {"model": "Qwen/Qwen3-32B", "extra_args": ["-tp", "2"]}
    assert "bf16/bf16 cannot start" in refusal(launcher(mixed, **split))
    assert refusal(launcher(replace(mixed, gpus=cards[:1] * 2), **split)) == ""


def test_without_nvcc_blackwell_uses_flash_attention_and_hopper_needs_nothing():
    assert pinned(launcher(host("B200", **NO_NVCC)), TIMING) == ["FLASH_ATTN"] * 2
    assert pinned(launcher(host("H100", **NO_NVCC))) == [None] * 2
    latent = launcher(host("B200", **NO_NVCC), model="deepseek-ai/DeepSeek-V2-Lite")
    assert pinned(latent) == ["CUTLASS_MLA"] * 2


def test_where_no_backend_can_run_the_remedy_is_given():
    words = refusal(launcher(host("A100 80GB", **NO_NVCC)))
    assert "bf16/fp8 cannot start" in words and "CUDA_HOME" in words
    assert words.endswith("can start here: bf16/bf16, fp8/bf16.")
    assert refusal(launcher(host("A100 80GB"))) == ""
    chosen = launcher(host("L4", **NO_NVCC), extra_args=["--attention_backend=flashinfer"])
    assert "leave --attention-backend out" in refusal(chosen)


@pytest.mark.parametrize("release", ["0.29", "0.35"])
@pytest.mark.parametrize("load", [QUALITY, TIMING])
def test_a_desktop_holding_2_gib_does_not_stop_qwen3_8b_on_a_4090(release, load):
    made = launcher(host("RTX 4090", others_gib=2), release=release)
    assert refusal(made, load) == ""
    for launch in launches_of(made, load):
        settings, total_gib = made.plan(launch).settings, made.host.gpu.memory_gib
        # vLLM's own check, after a CUDA context of half a GiB.
        assert settings.extensible or settings.utilization * total_gib < total_gib - 2.5


@pytest.mark.parametrize(("others_gib", "staying"), [(0, 2), (0.3, 2), (2, 2), (20, 2), (35, 1)])
def test_variants_stay_up_together_while_the_free_memory_allows(others_gib, staying, monkeypatch):
    monkeypatch.setattr(server, "_has_room", lambda launch: True)
    alive = {"process": SimpleNamespace(running=True), "stop": lambda: None}
    monkeypatch.setattr(server, "Server", lambda made, _: SimpleNamespace(launch=made, **alive))
    launches, warm = launches_of(launcher(host(others_gib=others_gib))), server.WarmServers()
    for launch in launches:
        warm.get(launch, Progress())
    assert (len(warm.servers), server.fit_together(launches)) == (staying, staying == 2)


def test_a_warm_server_goes_when_another_program_has_taken_the_room(monkeypatch):
    used = [20.0]
    monkeypatch.setattr(catalog, "detect_gpus", lambda: [catalog.find_gpu("H100")])
    monkeypatch.setattr(catalog, "gpu_states", lambda: [GpuState(used[0])])
    alive = {"process": SimpleNamespace(running=True), "stop": lambda: None}
    monkeypatch.setattr(server, "Server", lambda made, _: SimpleNamespace(launch=made, **alive))
    first, second, third = launches_of(launcher(host(), ["bf16/bf16", "bf16/fp8", "fp8/fp8"]))
    warm = server.WarmServers()
    assert warm.others_gib((0.0,)) == (0.0,)
    warm.get(first, Progress())
    warm.get(second, Progress())
    assert len(warm.servers) == 2 and warm.others_gib((45.0,)) == (0.0,)
    used[0] = 70.0
    warm.get(third, Progress())
    assert [each.launch for each in warm.servers] == [third]


@pytest.mark.parametrize(
    "chosen",
    [
        {"flags": VllmFlags(enable_extensible_kv_cache=True)},
        {"extra_args": ["--enable-extensible-kv-cache"]},
    ],
)
def test_the_extensible_cache_is_the_users_choice_of_memory(chosen):
    for launch in launches_of(launcher(host(), **chosen)):
        line = " ".join(launch.command(1))
        assert "--enable-extensible-kv-cache" in line and "memory" not in line


def test_a_model_that_does_not_fit_is_refused_with_what_does():
    words = refusal(launcher(host("L40S"), model="Qwen/Qwen3-32B"))
    assert "bf16/bf16 cannot start" in words and "bf16/fp8 cannot start" in words
    assert "--tensor-parallel-size 2" in words and words.endswith("fp8/bf16, fp8/fp8.")
    assert refusal(launcher(host("L40S"), model="Qwen/Qwen3-32B", extra_args=["-tp", "2"])) == ""
    assert "Other programs hold 8.0 GiB" in refusal(launcher(host("RTX 4090", others_gib=8)))
    assert "Requests of up to" in refusal(launcher(host("L4")), Needs(40_000, 8, top_k=20))


def test_what_the_planner_cannot_follow_is_left_to_vllm():
    offloaded = {"model": "Qwen/Qwen3-32B", "extra_args": ["--cpu-offload-gb", "40"]}
    assert refusal(launcher(host("L40S"), **offloaded)) == ""
    for launch in launches_of(launcher(host("A100 80GB", mig=True))):
        assert "memory" not in " ".join(launch.command(1))


def test_a_text_comparison_leaves_the_vision_tower_out():
    made = launcher(host(), model="google/gemma-3-27b-it")
    assert all(launch.flags.language_model_only for launch in launches_of(made))
    assert not any(launch.flags.language_model_only for launch in launches_of(made, TIMING))
    assert not any(launch.flags.language_model_only for launch in launches_of(launcher(host())))


@pytest.mark.parametrize("known", [True, False])
def test_older_releases_are_left_room_for_prompt_logprobs(known):
    made = launcher(host("L4"), release="0.29")
    made = made if known else replace(made, model=None)
    flags = launches_of(made, Needs(12_000, 8, top_k=20))[0].all_flags
    logits_gib = (flags.max_num_batched_tokens or 2048) * 151_936 * 10 / 2**30
    spare_gib = (1 - (flags.gpu_memory_utilization or 0.92)) * made.host.gpu.memory_gib
    assert spare_gib > logits_gib + 0.5


def test_truncation_is_refused_by_name():
    with pytest.raises(InputError, match=r"bf16/fp8,rounding=truncate: .*torch engine"):
        launches_of(launcher(host(), ["bf16/fp8,rounding=truncate"]))


@pytest.fixture
def engine_on(monkeypatch):
    """A VllmEngine on a made-up machine. It gets no further than asking for the weights."""

    def fetch(model, weights, remote_code):
        raise ConnectionError("weights" if weights else "tokenizer")

    def make(machine, spec):
        monkeypatch.setattr(engine, "read_host", lambda program: machine)
        return engine.VllmEngine(spec, server.WarmServers())

    monkeypatch.setattr(engine, "require_launcher", lambda: (["vllm", "serve"], NEWEST))
    monkeypatch.setattr(download, "fetch", fetch)
    monkeypatch.setattr(download, "missing_bytes", lambda model: 0)
    return make


def resolved(made):
    """What is recorded of the last variant, from a server whose log names nothing."""
    variant = made.spec.parsed_variants[-1]
    client = SimpleNamespace(cache_config=dict, version=str, served={})
    launch = made.launcher.launch(variant, QUALITY)
    started = {"startup": Startup(), "command": "", "startup_log": ""}
    return made._resolved(variant, SimpleNamespace(launch=launch, client=client, **started))


def test_a_later_variant_is_refused_before_the_baselines_download(engine_on):
    spec, bare = EngineSpec(model="Qwen/Qwen3-8B"), host("A100 80GB", **NO_NVCC)
    with pytest.raises(InputError, match=r"(?s)bf16/fp8 cannot start.*--launch-anyway"):
        engine_on(bare, spec).open(spec.parsed_variants[0], QUALITY, Progress())
    forced = engine_on(bare, EngineSpec(model="Qwen/Qwen3-8B", launch_anyway=True))
    with pytest.raises(ConnectionError, match="weights"):
        forced.open(spec.parsed_variants[0], QUALITY, Progress())


def test_the_machine_is_checked_before_anything_is_downloaded(engine_on):
    spec, bare = EngineSpec(model="Qwen/Qwen3-8B"), host(c_compiler=None)
    with pytest.raises(InputError, match=r"(?s)build-essential.*--launch-anyway"):
        engine_on(bare, spec).prepare(spec.parsed_variants, Progress())
    forced = engine_on(bare, EngineSpec(model="Qwen/Qwen3-8B", launch_anyway=True))
    with pytest.raises(ConnectionError, match="tokenizer"):
        forced.prepare(spec.parsed_variants, Progress())


def test_a_cpu_build_runs_on_the_cpu_even_beside_a_gpu(engine_on):
    made = engine_on(host(torch_device="cpu", torch_cuda=None), EngineSpec())
    assert made.device == catalog.cpu_name()
    assert pinned(made.launcher) == [None, None]
    assert resolved(made).backend == "CPU_ATTN"


def test_a_run_keeps_its_model_and_the_note_on_its_backend(engine_on):
    run = resolved(engine_on(host("L4", **NO_NVCC), EngineSpec(model="Qwen/Qwen3-8B")))
    assert (run.served_model, run.backend) == ("Qwen/Qwen3-8B", "TRITON_ATTN")
    assert any("would choose FLASHINFER" in warning for warning in run.warnings)


def test_the_default_sweep_is_capped_by_the_plan(engine_on):
    spec = SpeedSpec(model="Qwen/Qwen3-8B")
    small = engine_on(host("L4"), spec)
    uncapped = launches_of(small.launcher, _room_for(spec.loads(40_960), 40_960))[0]
    assert small.launcher.plan(uncapped).max_concurrency < 1
    loads, notes = _loads(spec, small, 40_960)
    assert 16_000 < loads[-1].load.input_len < 24_000 and "shortened" in notes[0].text
    for launch in launches_of(small.launcher, _room_for(loads, 40_960)):
        assert small.launcher.plan(launch).surely_fits
    assert _loads(spec, engine_on(host("H100"), spec), 40_960) == (spec.loads(None), [])
    chosen = SpeedSpec(model="Qwen/Qwen3-8B", contexts=[32_000])
    assert _loads(chosen, small, 40_960) == (chosen.loads(None), [])


@pytest.mark.parametrize(
    ("cards", "request_fields", "refused"),
    [
        (1, {"flags": VllmFlags(tensor_parallel_size=2)}, True),
        (2, {"extra_args": ["-tp", "2", "--pipeline_parallel_size=2"]}, True),
        (1, {"extra_args": ["-tp", "2", "--nnodes", "1"]}, True),
        (1, {"extra_args": ["-tp", "2", "--distributed-executor-backend", "mp"]}, True),
        (2, {"extra_args": ["-tp", "2"]}, False),
        (1, {"extra_args": ["-tp", "2", "--distributed_executor_backend=ray"]}, False),
        (1, {"extra_args": ["-tp", "2", "--nnodes", "2"]}, False),
        (1, {"extra_args": ["-tp", "2"], "launch_anyway": True}, False),
    ],
)
def test_too_few_gpus_are_refused_before_the_download(engine_on, cards, request_fields, refused):
    spec, machine = EngineSpec(model="Qwen/Qwen3-8B", **request_fields), host()
    made = engine_on(replace(machine, gpus=machine.gpus * cards), spec)
    error = (
        (InputError, f"GPUs, and this machine shows {cards}")
        if refused
        else (ConnectionError, "tokenizer")
    )
    with pytest.raises(error[0], match=error[1]):
        made.prepare(spec.parsed_variants, Progress())


def test_only_a_comparison_is_warned_about_its_scoring():
    latent = catalog.load_model("deepseek-ai/DeepSeek-V2-Lite")
    assert scoring_of(latent)[1] and scoring_of(None)[1]
    assert scoring_of(latent, timing=True) == ("decode", ())
