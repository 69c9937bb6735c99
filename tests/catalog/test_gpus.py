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
        ("NVIDIA-A100-SXM4-80GB", "A100 80GB SXM"),
        ("NVIDIA-H100-80GB-HBM3-SHARED", "H100 SXM"),
        ("nvidia.com/gpu.product=NVIDIA-L40S", "L40S"),
        ("cloud.google.com/gke-accelerator: nvidia-tesla-a100", "A100 40GB"),
        ("nvidia-a100-80gb", "A100 80GB SXM"),
        ("nvidia-l4", "L4"),
        ("nvidia-h100-80gb", "H100 SXM"),
        ("nvidia-h100-mega-80gb", "H100 SXM"),
        ("nvidia-h200-141gb", "H200 SXM"),
        ("nvidia-tesla-v100", "V100 16GB"),
        ("Tesla-V100-PCIE-32GB", "V100 32GB PCIe"),
        ("NVIDIA GH200 480GB", "GH200 96GB"),
        ("NVIDIA GH200 144G HBM3e", "GH200 144GB"),
        ("NVIDIA-GB200", "GB200"),
        ("NVIDIA A800-SXM4-80GB", "A800"),
        ("NVIDIA GeForce RTX 3080", "RTX 3080 10GB"),
        ("4060ti 8gb", "RTX 4060 Ti 8GB"),
        ("AMD_Instinct_MI355X", "MI355X"),
        ("r9700", "Radeon AI PRO R9700"),
    ],
)
def test_names_as_people_and_nvidia_smi_write_them(written, name):
    assert find_gpu(written).name == name


def test_every_card_is_found_by_its_own_name():
    assert [find_gpu(name).name for name in gpu_names()] == gpu_names()


@pytest.mark.parametrize("name", ["RTX 4090 Laptop GPU", "RTX 5070", "RTX 4090 48GB", "NVIDIA", ""])
def test_a_similar_card_is_not_taken_for_another(name):
    with pytest.raises(InputError, match="`gpu_memory_gib=`"):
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
