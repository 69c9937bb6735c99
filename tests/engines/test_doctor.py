"""What `doctor` finds, on made-up machines and in small environments built here."""

import errno
import json
import os
import sys
import venv
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import httpx

import workbench
from tests.engines.machines import NO_NVCC, WITH_NVCC, host
from tests.support import open_page
from workbench import catalog
from workbench.catalog.devices import GpuState
from workbench.cli import main
from workbench.core.errors import WorkbenchError
from workbench.engines import download
from workbench.engines.vllm.doctor import download_checks, machine_checks
from workbench.engines.vllm.host import Host
from workbench.engines.vllm.toolchain import read_toolchain

GIB = 2**30


def failures(checks):
    return {check.name: check for check in checks if check.ok is False}


@pytest.mark.parametrize(
    ("machine", "name", "remedy", "stops"),
    [
        (host(driver_cuda="12.8", nvcc_cuda="12.8"), "driver", "Update the NVIDIA driver", True),
        (Host(toolchain=WITH_NVCC), "driver", "nvidia-smi", True),
        (host(torch_device="cpu", torch_cuda=None), "driver", "CUDA build", False),
        (host(c_compiler=None), "c_compiler", "build-essential", True),
        (host(has_python_header=False), "python_headers", "python3-dev", True),
        (host(**NO_NVCC), "flashinfer", "CUDA_HOME", False),
        (host(has_cudart=False), "flashinfer", "CUDA_HOME", False),
        (host("RTX 5090", nvcc_cuda="12.6"), "flashinfer", "toolkit", False),
        (host("A100 80GB", nvcc_cuda="12.0"), "flashinfer", "toolkit", False),
        (host(nvcc_cuda="12.4"), "flashinfer", "toolkit", False),
        (host(driver_cuda="12.8", torch_cuda="12.8"), "flashinfer", "toolkit", False),
        (host(flashinfer_cubin="0.7.6", **NO_NVCC), "flashinfer", "download-kernels", False),
        (host(flashinfer_cubin="0.6.1"), "flashinfer", "download-kernels", False),
        (host(others_gib=40), "gpu_memory", "Stop the other process", False),
        (host(mig=True), "mig", "whole GPU", False),
    ],
)
def test_each_fault_fails_one_check_with_its_remedy(machine, name, remedy, stops):
    ((found, check),) = failures(machine_checks(machine)).items()
    assert (found, check.stops) == (name, stops) and remedy in check.remedy


@pytest.mark.parametrize(
    "machine",
    [
        host(),
        host("RTX 4090", others_gib=2, torch_cuda="13.2"),
        host(flashinfer_cubin="0.7.6", flashinfer_jit_cache="0.7.6", **NO_NVCC),
    ],
)
def test_a_ready_machine_passes_every_check(machine):
    checks = machine_checks(machine, catalog.load_model("Qwen3-8B"))
    assert {(check.ok, check.remedy) for check in checks} == {(True, None)}


def test_weights_are_held_against_free_memory():
    model = catalog.load_model("Qwen3-8B")
    crowded, small = (
        failures(machine_checks(machine, model))["gpu_memory"]
        for machine in (host("RTX 4090", others_gib=10), host("T4"))
    )
    assert "Stop the other" in crowded.remedy and "FP8 weights" in small.remedy


def test_the_drivers_account_of_a_card(monkeypatch):
    for name, value in {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=24 * GIB, reserved=GIB, free=21 * GIB),
        "nvmlDeviceGetMigMode": (1, 1),
    }.items():
        monkeypatch.setattr(f"pynvml.{name}", lambda *args, value=value, **kwargs: value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert catalog.gpu_states() == [GpuState(used_gib=2, mig=True)]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def other_python(tmp_path, monkeypatch):
    """An environment with only the files that are looked for, on a PATH without tools."""
    root = tmp_path / "env"
    venv.create(root, symlinks=True)
    (packages,) = root.glob("lib/python*/site-packages")
    script(packages / "vllm/__init__.py", "raise SystemExit('too slow to import')")
    script(packages / "torch/__init__.py", "raise SystemExit('too slow to import')")
    script(packages / "torch/version.py", "cuda = '12.9'")
    script(packages / "flashinfer_python-0.5.dist-info/METADATA", "Version: 0.5")
    script(root / "bin/vllm", f"#!{root}/bin/python\n")
    for name in ("CC", "CXX", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    return root


def test_the_environment_looked_at_is_vllms_own(other_python, tmp_path):
    gpu, program = catalog.find_gpu("L4"), [str(other_python / "bin/vllm"), "serve"]
    bare = read_toolchain(program)
    assert (bare.has_vllm, bare.torch_cuda, bare.flashinfer) == (True, "12.9", "0.5")
    assert bare.c_compiler is None and "nvcc" in bare.flashinfer_obstacle(gpu)
    assert read_toolchain([str(other_python / "bin/python"), "-m", "vllm.x", "--model"]) == bare

    script(tmp_path / "cuda/bin/nvcc", "#!/bin/sh\necho 'tools, release 12.9, V12.9.41'")
    for tool in ("gcc", "c++", "ninja"):
        script(other_python / "bin" / tool, "#!/bin/sh\n")
    # As with the nvcc that pip installs.
    assert "libcudart" in read_toolchain(program).flashinfer_obstacle(gpu)
    script(tmp_path / "cuda/lib64/libcudart.so", "")
    whole = read_toolchain(program)
    assert whole.c_compiler and whole.flashinfer_obstacle(gpu) is None

    # As nvcc 12.6 words it.
    refusal = "host_config.h:143:2: error: #error -- unsupported GNU version! gcc versions later "
    refusal += "than 13 are not supported! The nvcc flag can be used to override this check."
    version = "[ $1 = --version ] && echo 'release 12.6, V12.6.85' && exit"
    script(tmp_path / "cuda/bin/nvcc", f"#!/bin/sh\n{version}\necho '{refusal}' >&2; exit 1")
    assert read_toolchain(program).flashinfer_obstacle(gpu).endswith("13 are not supported)")


def test_a_wrapper_that_hides_its_python_is_unknown_and_not_run(tmp_path):
    script(tmp_path / "bin/vllm", f"#!/bin/sh\ntouch {tmp_path}/ran")
    assert read_toolchain([str(tmp_path / "bin/vllm"), "serve"]) is None
    assert not (tmp_path / "ran").exists()
    checks = machine_checks(Host((catalog.find_gpu("L4"),)))
    assert [check.name for check in checks if check.ok is not None] == ["mig"]


@pytest.fixture
def hub_answers(monkeypatch):
    def answer(result):
        def snapshot_download(*arguments, **options):
            if isinstance(result, Exception):
                raise result
            return result

        monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)

    monkeypatch.setattr(download, "free_disk_bytes", lambda: 10 * GIB)
    return answer


def test_the_disk_must_hold_what_is_not_downloaded_yet(hub_answers):
    shard, cached = (SimpleNamespace(file_size=8 * GIB, will_download=new) for new in (True, False))
    hub_answers([shard, cached])
    assert failures(download_checks("some/model")) == {}
    hub_answers([shard, shard])
    disk = failures(download_checks("some/model"))["disk"]
    assert disk.stops and "16.0 GiB" in disk.detail and "HF_HOME" in disk.remedy
    hub_answers(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    with pytest.raises(WorkbenchError, match="disk filled up"):
        download.fetch("some/model", weights=True)


def test_a_gated_model_stops_a_launch_and_a_silent_hub_does_not(hub_answers):
    response = httpx.Response(401, request=httpx.Request("HEAD", "http://127.0.0.1/"))
    hub_answers(hub_errors.GatedRepoError("gated", response=response))
    access = failures(download_checks("some/model"))["model_access"]
    assert access.stops and "HF_TOKEN" in access.remedy
    hub_answers(httpx.ConnectError("no route"))
    assert [check.ok for check in download_checks("some/model")] == [True, None]


def test_the_command_exits_0_with_failures(other_python, monkeypatch, capsys):
    monkeypatch.setenv("KV_WORKBENCH_VLLM_COMMAND", f"{other_python}/bin/vllm serve")
    assert main(["doctor", "--json"]) == 0
    checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["c_compiler"]["ok"] is False and "CC" in checks["c_compiler"]["remedy"]
    assert (checks["vllm"]["ok"], checks["model_access"]["ok"]) == (True, None)
    assert "FAILED c_compiler" in repr(workbench.doctor())


def test_our_own_warm_engine_is_no_failure(monkeypatch):
    monkeypatch.setattr("workbench.api.doctor.read_host", lambda program: host(others_gib=40))
    assert "gpu_memory" in failures(workbench.doctor().checks)
    monkeypatch.setattr("workbench.jobs.warm_engines", lambda: ["a model in vLLM"])
    assert "gpu_memory" not in failures(workbench.doctor().checks)


def test_the_run_page_shows_the_checks_and_offers_the_override(other_python, monkeypatch):
    from workbench.ui.common import checkup

    monkeypatch.setenv("KV_WORKBENCH_VLLM_COMMAND", f"{sys.executable} -m vllm.x --model")
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    checkup._machine_checkup.clear()
    app = open_page("run", engine="vllm")
    checkup._machine_checkup.clear()
    assert any("`apt install build-essential`" in text.value for text in app.markdown)
    assert "Launch anyway" in [box.label for box in app.checkbox]


def test_the_torch_engine_says_why_it_is_on_the_cpu(monkeypatch):
    import torch

    from workbench.engines.torch.support import fallback_warning

    monkeypatch.setattr(catalog, "driver_fault", lambda: None)
    monkeypatch.setattr(catalog, "detect_gpus", list)
    assert fallback_warning(torch.device("cpu")) is None
    monkeypatch.setattr(catalog, "detect_gpus", lambda: [catalog.find_gpu("L4")])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert "Update the NVIDIA driver" in fallback_warning(torch.device("cpu"))
    assert fallback_warning(torch.device("cuda")) is None
