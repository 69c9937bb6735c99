"""Made-up GPU machines, and the launches that the product would make on them."""

from dataclasses import replace

from workbench import catalog
from workbench.core.releases import parse_version
from workbench.engines.base import Needs
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.host import Host
from workbench.engines.vllm.launches import Launcher
from workbench.engines.vllm.toolchain import Toolchain

QUALITY = Needs(300, concurrency=8, top_k=20)
TIMING = Needs(4300, concurrency=64)
WITH_NVCC = Toolchain(
    python="/env/bin/python",
    has_vllm=True,
    torch_device="cuda",
    torch_cuda="13.0",
    driver_cuda="13.0",
    c_compiler="/usr/bin/gcc",
    python_header="/usr/include/python3.11/Python.h",
    has_python_header=True,
    flashinfer="0.7.6",
    flashinfer_cubin=None,
    flashinfer_jit_cache=None,
    nvcc="/usr/local/cuda/bin/nvcc",
    nvcc_cuda="13.0",
    has_cudart=True,
    has_cpp_compiler=True,
    has_ninja=True,
)
NO_NVCC = {"nvcc": None, "nvcc_cuda": None, "has_cudart": False}
# Ubuntu 24.04's own package.
OLD_NVCC = {"nvcc": "/usr/bin/nvcc", "nvcc_cuda": "12.0"}


def host(gpu="H100", others_gib=0.0, mig=False, **tools):
    return Host((catalog.find_gpu(gpu),), (others_gib,), mig, replace(WITH_NVCC, **tools))


def launcher(on, variants=("bf16/bf16", "bf16/fp8"), model="Qwen/Qwen3-8B", release="0.36", **spec):
    request = EngineSpec(model=model, variants=[*map(str, variants)], **spec)
    return Launcher(
        request, ("vllm", "serve"), parse_version(release), catalog.load_model(model), on
    )


def launches_of(made, load=QUALITY):
    return [made.launch(variant, load) for variant in made.spec.parsed_variants]
