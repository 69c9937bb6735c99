"""On unlike cards, the one that is planned for is the one that is run on."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.engines.machines import host, launcher, launches_of
from tests.support import skip_outside_ci
from workbench.catalog import cuda_order, detect_gpus
from workbench.core.progress import Progress
from workbench.engines.vllm import server
from workbench.jobs import kinds
from workbench.quality.live.spec import LiveSpec

ON_THE_BUS = ["Tesla T4", "NVIDIA L4", "NVIDIA L40S"]
# Three cards, which it numbers backwards, and only one where some are hidden.
LIBCUDA = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = getenv("CUDA_VISIBLE_DEVICES") ? 1 : 3; return 0; }
int cuDeviceGet(int *device, int number) { *device = 2 - number; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0, 16); uuid[15] = device; return 0; }
"""
each_order = pytest.mark.parametrize(
    ("chosen", "used"), [("", "PCI_BUS_ID"), ("FASTEST_FIRST", "FASTEST_FIRST")]
)


@pytest.fixture
def detected(monkeypatch, tmp_path):
    if not (compiler := shutil.which("cc")):
        skip_outside_ci("the stand-in for CUDA needs a C compiler")
    build = [compiler, "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setattr(cuda_order, "uuids", cuda_order.uuids.__wrapped__)
    for name, answer in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": int,
        "nvmlDeviceGetName": ON_THE_BUS.__getitem__,
        "nvmlDeviceGetUUID": "GPU-00000000-0000-0000-0000-{:012}".format,
        "nvmlDeviceGetMemoryInfo": lambda *_, **__: SimpleNamespace(total=2**34, reserved=0),
        "nvmlDeviceGetCudaComputeCapability": lambda _: (8, 9),
    }.items():
        monkeypatch.setattr(f"pynvml.{name}", answer)

    def names(**variables):
        for name in ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return [gpu.name for gpu in detect_gpus.__wrapped__()]

    return names


def test_cards_are_detected_in_the_order_that_cuda_will_use(detected):
    assert detected() == detected(CUDA_DEVICE_ORDER="PCI_BUS_ID") == ["Tesla T4", "L4", "L40S"]
    assert detected(CUDA_VISIBLE_DEVICES="2,0") == ["L40S", "Tesla T4"]
    assert detected(CUDA_DEVICE_ORDER="FASTEST_FIRST") == ["L40S", "L4", "Tesla T4"]
    assert detected(CUDA_DEVICE_ORDER="FASTEST_FIRST", CUDA_VISIBLE_DEVICES="2") == ["Tesla T4"]


@each_order
def test_a_server_gets_that_order(chosen, used, monkeypatch):
    def start(command, environment):
        raise ChildProcessError(environment["CUDA_DEVICE_ORDER"])

    monkeypatch.setenv("CUDA_DEVICE_ORDER", chosen)
    monkeypatch.setattr(server, "GuardedProcess", start)
    with pytest.raises(ChildProcessError, match=used):
        server.Server(launches_of(launcher(host()))[0], Progress())


@each_order
def test_the_worker_has_it_before_torch_asks_for_a_device(chosen, used, monkeypatch):
    seen = []
    monkeypatch.setenv("CUDA_DEVICE_ORDER", chosen)
    monkeypatch.setattr(kinds, "run_live", lambda *_: seen.append(os.environ["CUDA_DEVICE_ORDER"]))
    kinds.run_experiment("job", LiveSpec(engine="torch"), None, Progress(), None)
    assert seen == [used]
