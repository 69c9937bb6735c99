"""How CUDA numbers this machine's cards. Only CUDA knows which it takes for the fastest."""

import ctypes
import functools
import os
import subprocess
import sys
from uuid import UUID


@functools.cache
def uuids() -> list[str]:
    """Of every card, or of none where CUDA does not start.

    A child is asked, since a process that has started CUDA keeps its first view and cannot fork.
    """
    unhidden = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-I", __file__]
    try:
        done = subprocess.run(command, env=unhidden, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.split()


def _print_uuids() -> None:
    cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    for number in range(count.value):
        uuid = ctypes.create_string_buffer(16)
        cuda.cuDeviceGet(ctypes.byref(device), number)
        cuda.cuDeviceGetUuid(uuid, device)
        print(f"GPU-{UUID(bytes=uuid.raw)}")


if __name__ == "__main__":
    _print_uuids()
