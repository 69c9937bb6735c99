"""Watches a server's cache and its GPUs while a load runs."""

import contextlib
import threading
from collections.abc import Iterator

import psutil
import pynvml

from workbench.engines.vllm.client import Client
from workbench.performance.points import LoadFigures

# The server builds /metrics on the loop that streams tokens, so asking more often would show.
_INTERVAL_S = 0.25


@contextlib.contextmanager
def watching(client: Client, server_pid: int | None) -> Iterator[LoadFigures]:
    """Yields a point, which is filled in on leaving. What could not be read stays out of it."""
    samples = [read_load_metrics(client)]
    memory_gib: list[float] = []
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(_INTERVAL_S):
            samples.append(read_load_metrics(client))
            memory_gib.extend(_used_gib(gpu) for gpu in gpus)

    point: LoadFigures = {}
    with _gpus_of(server_pid) as gpus:
        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield point
        finally:
            finished.set()
            thread.join()
    point |= load_figures(samples[0], samples[1:], read_load_metrics(client))
    point["peak_gpu_memory_gib"] = max(memory_gib, default=0) or None


def read_load_metrics(client: Client) -> dict[str, float]:
    """Counters are summed over data-parallel engines; cache use is the fullest engine's."""
    values: dict[str, float] = {}
    for sample in client.metrics():
        name = sample.name.removeprefix("vllm:")
        earlier = values.get(name, 0.0)
        values[name] = max(earlier, sample.value) if "usage" in name else earlier + sample.value
    return values


def load_figures(
    before: dict[str, float], during: list[dict[str, float]], after: dict[str, float]
) -> LoadFigures:
    def peak(name: str) -> float | None:
        return max((sample[name] for sample in during if name in sample), default=None)

    def growth(name: str) -> float | None:
        return after[name] - before[name] if name in before and name in after else None

    def whole(value: float | None) -> int | None:
        return None if value is None else round(value)

    queries, hits = growth("prefix_cache_queries_total"), growth("prefix_cache_hits_total")
    # These count each prompt once. Some releases count a query again at each try to admit it.
    if (cached := growth("prompt_tokens_cached_total")) is not None:
        queries, hits = growth("prompt_tokens_total"), cached
    return {
        # A load always holds some cache, so 0 means that it ended between two samples.
        "peak_cache_use": peak("kv_cache_usage_perc") or None,
        "peak_waiting_requests": whole(peak("num_requests_waiting")),
        "preemptions": whole(growth("num_preemptions_total")),
        "prefix_hit_share": hits / queries if queries and hits is not None else None,
    }


@contextlib.contextmanager
def _gpus_of(server_pid: int | None) -> Iterator[list[object]]:
    """The GPUs that a launched server uses. An attached one may be on another machine."""
    with contextlib.ExitStack() as stack:
        gpus: list[object] = []
        with contextlib.suppress(pynvml.NVMLError, psutil.Error):
            if server_pid is not None:
                pynvml.nvmlInit()
                stack.callback(pynvml.nvmlShutdown)
                every = [
                    *map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
                ]
                ours = {child.pid for child in psutil.Process(server_pid).children(recursive=True)}
                users = pynvml.nvmlDeviceGetComputeRunningProcesses
                # In a container NVML gives the host's process ids, but lists only our GPUs.
                gpus = [gpu for gpu in every if ours & {each.pid for each in users(gpu)}] or every
        yield gpus


def _used_gib(gpu: object) -> float:
    try:
        return float(pynvml.nvmlDeviceGetMemoryInfo(gpu).used / 2**30)
    except pynvml.NVMLError:
        # A card that shares the system's memory reports none.
        return 0.0
