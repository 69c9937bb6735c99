"""GPUs: the catalogue, custom cards, and the ones in this machine."""

import functools
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench.catalog import cuda_order
from workbench.core import options
from workbench.core.environment import device_order
from workbench.core.errors import InputError
from workbench.core.paths import DATA_DIR

# CUDA's total is this far below nvidia-smi's on the H100, L40S, T4 and RTX 5090 alike.
_DRIVER_GIB = 0.45
_NOISE = {"nvidia", "geforce", "tesla", "rtx", "amd", "instinct", "gpu", "edition", "generation"}


@dataclass(frozen=True)
class Gpu:
    """None is unknown. Rates are dense, and `memory_gib` is the total that CUDA reports."""

    name: str
    memory_gib: float
    memory_estimated: bool = False
    nominal_gb: float | None = None
    bandwidth_gb_s: float | None = None
    bf16_tflops: float | None = None
    compute_capability: float | None = None
    nvlink: bool = False
    unified_memory: bool = False
    vendor: str = "nvidia"
    source: str = "given by the user"

    @property
    def has_fp8(self) -> bool:
        """Whether it computes in FP8. A card of unknown generation is taken to."""
        return self.compute_capability is None or self.compute_capability >= 8.9

    @property
    def has_bf16(self) -> bool:
        return self.compute_capability is None or self.compute_capability >= 8.0


class _Card(NamedTuple):
    gpu: Gpu
    keys: list[set[str]]
    words: set[str]
    labels: list[str]


def gpu_names() -> list[str]:
    return list(_catalogue())


def find_gpu(name: str | Gpu, memory_gib: float | None = None) -> Gpu:
    """A card by any usual spelling. With `memory_gib`, any other name makes a custom card."""
    if memory_gib is not None and not 0 < memory_gib <= 100_000:
        raise InputError(f"GPU memory must be above 0 and at most 100,000 GiB, not {memory_gib}.")
    gpu = name if isinstance(name, Gpu) else _match(name)
    if memory_gib is not None:
        gpu = gpu or Gpu(str(name).strip() or "custom", memory_gib)
        return replace(gpu, memory_gib=memory_gib, memory_estimated=False)
    if gpu is None:
        raise InputError(
            f"The GPU {str(name)[:80]!r} is not in the catalogue. Give its memory with "
            f"{options.named('gpu_memory_gib')}, or choose one of: {', '.join(gpu_names())}."
        )
    return gpu


@functools.cache
def detect_gpus() -> list[Gpu]:
    """This machine's NVIDIA cards. The list is empty without a driver."""
    import pynvml

    with suppress(pynvml.NVMLError), visible_handles(pynvml) as handles:
        return [gpu for handle in handles if (gpu := _describe(pynvml, handle))]
    return []


@contextmanager
def visible_handles(nvml: Any) -> Iterator[list[Any]]:
    nvml.nvmlInit()
    try:
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        yield _visible(nvml, _numbered(nvml, list(handles)))
    finally:
        nvml.nvmlShutdown()


def _numbered(nvml: Any, handles: list[Any]) -> list[Any]:
    """In the order that CUDA will number them, which is the driver's unless the user says not."""
    if "PCI_BUS_ID" in device_order().values() or len(handles) < 2:
        return handles
    places = {uuid: place for place, uuid in enumerate(cuda_order.uuids())}
    return sorted(handles, key=lambda each: places.get(nvml.nvmlDeviceGetUUID(each), len(handles)))


def _visible(nvml: Any, handles: list[Any]) -> list[Any]:
    """The cards that CUDA_VISIBLE_DEVICES names, by index or UUID, in its order."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    # A MIG slice has no handle here, so its card stands for it.
    if named is None or named.startswith("MIG-"):
        return handles
    return [
        handle
        for word in filter(None, named.replace(" ", "").split(","))
        for index, handle in enumerate(handles)
        if word == str(index)
        or (word.startswith("GPU-") and nvml.nvmlDeviceGetUUID(handle).startswith(word))
    ]


def _describe(nvml: Any, handle: Any) -> Gpu | None:
    name = nvml.nvmlDeviceGetName(handle)
    known = _match(name)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
    except nvml.NVMLError:
        return known  # A card with unified memory reports none.
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    gpu = find_gpu(known or name, round((memory.total - memory.reserved) / 2**30, 2))
    source = known.source if known else "detected"
    return replace(gpu, compute_capability=major + minor / 10, source=source)


def _words(name: str) -> set[str]:
    text = re.sub(r"(\d)\s*g(i?b)?\b", r"\1gb", name.lower().replace("a10g", "a10g_"))
    text = re.sub(r"(rtx|pro|gtx)(?=[\dap])|(?<=\d)(?=ti|super|sxm|pcie|nvl)", r"\g<0> ", text)
    text = re.sub(r"(sxm|hbm)\w*", r"\1", text).replace("max-q", "maxq").replace("pci-e", "pcie")
    return set(re.findall(r"[a-z0-9]+", text)) - _NOISE


def _match(name: str) -> Gpu | None:
    """The first card that has every word of the name, and whose key words the name has."""
    # A pasted node label has its key in front, and says whether pods take turns on the card.
    name = re.sub(r"^[\w.-]+/[\w.-]+\s*[=:]|-shared\W*$", "", name.strip().lower())
    cards, words = _catalogue().values(), _words(name)
    labelled = (card.gpu for card in cards if name.strip(" \"'") in card.labels)
    spelt = (c.gpu for c in cards if words <= c.words and any(key <= words for key in c.keys))
    return next(labelled, None) or next(spelt, None)


@functools.cache
def _catalogue() -> dict[str, _Card]:
    data = tomllib.loads((DATA_DIR / "gpus.toml").read_text(encoding="utf-8"))
    cards = {}
    for name, facts in data["cards"].items():
        key, labels = facts.pop("key", name), facts.pop("labels", [])
        all_words = _words(f"{name} {key} {facts.pop('words', '')} {facts['nominal_gb']}gb")
        if "memory_gib" not in facts:
            # Where nvidia-smi's total is unknown too, it is about 99.5% of the name's, in GiB.
            smi_gib = facts.pop("nvidia_smi_mib", facts["nominal_gb"] * 0.995 * 1024) / 1024
            facts |= {"memory_gib": round(smi_gib - _DRIVER_GIB, 2), "memory_estimated": True}
        facts["source"] = "; ".join(data["sources"][key] for key in facts["source"])
        keys = [_words(each) for each in key.split("|")]
        cards[name] = _Card(Gpu(name, **facts), keys, all_words, labels)
    return cards
