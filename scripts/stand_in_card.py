"""Lets a vLLM release be imported without a GPU or its compiled modules, as if on a given card.

Import it before anything of vLLM's.
"""

import functools
import gc
import importlib.abc
import importlib.machinery
import logging
import os
import re
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

os.environ["VLLM_TARGET_DEVICE"] = "cpu"
logging.disable(logging.ERROR)
# The process is short, and importing vLLM is much quicker without collections.
gc.disable()
GIB = 2**30
# vLLM's compiled modules, a package that only older releases need, and one that would spend most
# of the run compiling kernels.
_STUBBED = re.compile(r"vllm\.(.*\.)?_\w*C(_stable_libtorch)?|(gguf|tokenspeed_mla)(\..*)?")


class _Stubs(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if _STUBBED.fullmatch(name):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__name__=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, _Stubs())

import torch  # noqa: E402
import vllm.platforms  # noqa: E402
from vllm.platforms.cuda import CudaPlatformBase  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402


class Card(CudaPlatformBase):
    capability = DeviceCapability(9, 0)

    @classmethod
    def get_device_capability(cls, device_id=0):
        return cls.capability

    @classmethod
    def get_device_name(cls, device_id=0):
        return "the card"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 * GIB

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 128


_caches = []


def become(capability):
    """Change the card, and forget what vLLM had found out about the last one."""
    Card.capability = DeviceCapability(*divmod(round(capability * 10), 10))
    made = (each for each in gc.get_objects() if type(each) is functools._lru_cache_wrapper)
    _caches.extend(each for each in made if (each.__module__ or "").startswith("vllm"))
    # So that the next search goes through new objects alone.
    gc.freeze()
    for each in _caches:
        each.cache_clear()


def _without_memory(make):
    def made(*args, **options):
        if "cuda" in str(options.get("device")) or isinstance(options.get("device"), int):
            options["device"] = "meta"
        return make(*args, **options)

    return made


for _name in ("empty", "zeros", "ones", "full", "tensor", "arange"):
    setattr(torch, _name, _without_memory(getattr(torch, _name)))
for _question in (
    "scaled_mm_supports_fp8",
    "scaled_mm_supports_block_fp8",
    "scaled_mm_supports_fp4",
):
    setattr(torch.ops._C, f"cutlass_{_question}", lambda capability: False)
torch.cuda.get_device_capability = lambda device=None: tuple(Card.capability)
torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(
    major=Card.capability.major, minor=Card.capability.minor, multi_processor_count=128
)
torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
vllm.platforms.current_platform = Card()

import vllm.utils.flashinfer  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402

parallel_state._TP = SimpleNamespace(world_size=1, rank_in_group=0)
# A machine that can build FlashInfer's kernels, and reach NVIDIA's server for the rest.
vllm.utils.flashinfer.has_nvidia_artifactory = lambda: True
vllm.utils.flashinfer.has_flashinfer = lambda: True
