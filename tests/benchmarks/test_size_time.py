"""How long `size` takes over one kind of GPU, beside NVIDIA's aiconfigurator.

KV_TEST_AICONFIGURATOR names its command, in an environment of its own.
"""

import os
import resource
import subprocess
import sys
import time

import pytest

OURS = (
    "size Qwen/Qwen3-32B --gpu H100 --request-rate 20 --input-len 4000 --output-len 500 "
    "--ttft-ms 2000 --tpot-ms 50"
)
CONVERSATIONS = "--turns 8 --turn-len 600 --think-s 5 --shared-len 2000"
# Without disaggregated serving, which `size` does not search either.
THEIRS = (
    "cli default --model Qwen/Qwen3-32B --system h100_sxm --backend vllm --serving-mode agg "
    "--target-request-rate 20 --isl 4000 --osl 500 --ttft 2000 --tpot 50"
)


def seconds(command, folder):
    """On the clock, and of the CPU."""
    cpu_s, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    used_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
    return time.perf_counter() - start, used_s


@pytest.mark.benchmark
def test_a_search_takes_under_a_third_of_aiconfigurators_time(tmp_path):
    if not (peer := os.environ.get("KV_TEST_AICONFIGURATOR")):
        pytest.skip("KV_TEST_AICONFIGURATOR is not set")
    theirs = seconds([peer, *THEIRS.split()], tmp_path)
    for load in ("", CONVERSATIONS):
        ours = seconds([sys.executable, "-m", "workbench", *f"{OURS} {load}".split()], tmp_path)
        for clock, own_s, peer_s in zip(("wall", "CPU"), ours, theirs, strict=True):
            print(f"\n{load} {clock}: {own_s:.1f} s against {peer_s:.1f} s, {own_s / peer_s:.2f}")
        assert ours[0] < theirs[0] / 3
