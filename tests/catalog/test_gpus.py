from types import SimpleNamespace

import pytest

from workbench import InputError
from workbench.catalog import detect_gpus, find_gpu, gpu_names


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "H100 SXM"),
        ("h100-pcie", "H100 PCIe"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA A100-SXM4-40GB", "A100 40GB"),
        ("A100 80 GB", "A100 80GB SXM"),
        ("NVIDIA A100 80GB PCIe", "A100 80GB PCIe"),
        ("a10g", "A10G"),
        ("NVIDIA A10", "A10"),
        ("NVIDIA GeForce RTX 3090", "RTX 3090"),
        ("rtx3090ti", "RTX 3090 Ti"),
        ("NVIDIA RTX PRO 5000 Blackwell", "RTX PRO 5000 48GB"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 Server"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 Max-Q"),
        ("NVIDIA GB10", "DGX Spark (GB10)"),
        ("AMD Instinct MI300X", "MI300X"),
    ],
)
def test_names_as_people_and_nvidia_smi_write_them(written, name):
    assert find_gpu(written).name == name


def test_every_card_is_found_by_its_own_name():
    assert [find_gpu(name).name for name in gpu_names()] == gpu_names()


@pytest.mark.parametrize("name", ["RTX 4090 Laptop GPU", "RTX 5070", "RTX 4090 48GB", "NVIDIA", ""])
def test_a_similar_card_is_not_taken_for_another(name):
    with pytest.raises(InputError, match="--gpu-memory-gib"):
        find_gpu(name)


def test_estimated_memory_is_labelled_and_a_given_one_is_not():
    assert (find_gpu("L4").memory_gib, find_gpu("L4").memory_estimated) == (22.04, True)
    assert not find_gpu("L4", 22.03).memory_estimated
    assert find_gpu("my card", 30).bandwidth_gb_s is None


def test_a_detected_card_has_the_drivers_figures(monkeypatch):
    memory = SimpleNamespace(total=24 * 2**30, reserved=2**29)
    for name, value in {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetName": "NVIDIA GeForce RTX 4090",
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetCudaComputeCapability": (8, 9),
    }.items():
        monkeypatch.setattr(f"pynvml.{name}", lambda *args, value=value, **kwargs: value)
    (gpu,) = detect_gpus.__wrapped__()
    assert (gpu.name, gpu.memory_gib, gpu.memory_estimated) == ("RTX 4090", 23.5, False)
    for named, count in [("0", 1), ("1", 0), ("", 0), ("1, 0", 1)]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
        assert len(detect_gpus.__wrapped__()) == count
