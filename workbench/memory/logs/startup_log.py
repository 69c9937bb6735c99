"""Reads a vLLM start-up log, whole or in part, whatever a terminal or container put around it."""

import contextlib
import re
import shlex
from dataclasses import dataclass, field

from workbench.core.allow_list import shown_flags
from workbench.core.dtypes import find_dtype
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.shown_log import shown_log
from workbench.memory.logs.log_text import clean, unwrapped
from workbench.memory.logs.logged_arguments import other_arguments, read_arguments
from workbench.memory.logs.startup_failure import Failure, find_crash, find_failure

_GIB = r"(-?\d{1,6}(?:\.\d+)?) ?Gi?B"
_COUNT = r"(\d[\d,]{0,15})"
_START = re.compile(r"non-default\sargs:\s|Initializing\san?\s(?:V\d\s)?LLM\sengine")
_READY = re.compile(r"Application\sstartup\scomplete|Starting vLLM (?:API )?server")
# An excerpt may begin after the start-up.
_SERVING = re.compile(r'EngineCore encountered a fatal|Avg prompt throughput|"POST /v1/')
_ENGINE_KEYS = {
    "max_model_len": "max_seq_len",
    **{name: name for name in ("tensor_parallel_size", "pipeline_parallel_size", "enforce_eager")},
    **{name: name for name in ("data_parallel_size", "enable_prefix_caching")},
}
_OLD_BACKENDS = {"FLASH ATTENTION": "FLASH_ATTN", "TRITON": "TRITON_ATTN"}
_TOTAL_MEMORY = r"(?:total_memory=|total capacity of |total_gpu_memory \(|device \S* ?\([\d.]+/)"
_ANY_PROGRAMS = ("other", "port", "arguments", "disk_full", "python_headers", "killed")
_GPU_NAME = re.compile(r"\b(?:NVIDIA|Tesla)[ _][A-Za-z0-9 _-]{2,60}")


@dataclass(frozen=True)
class Startup:
    """None is whatever the log does not say. Sizes are for one GPU."""

    model: str | None = None
    vllm_version: str | None = None
    flags: VllmFlags = field(default_factory=VllmFlags)
    dtype: str | None = None
    quantization: str | None = None
    logged_kv_dtype: str | None = None  # may be auto
    backend: str | None = None
    gpu: str | None = None
    gpu_memory_gib: float | None = None
    weights_gib: float | None = None
    activation_gib: float | None = None
    non_torch_gib: float | None = None
    cuda_graph_gib: float | None = None
    kv_pool_gib: float | None = None
    kv_tokens: int | None = None
    max_concurrency: float | None = None
    block_size: int | None = None
    failure: Failure | None = None
    crash: Failure | None = None  # why a server that had started died
    earlier_crash: Failure | None = None  # of the server before it, in a container that restarts
    other_flags: tuple[str, ...] = ()  # the names of those that `flags` cannot carry

    @property
    def stop(self) -> Failure | None:
        """What stopped it, during the start-up or after."""
        return self.failure or self.crash

    @property
    def kv_cache_dtype(self) -> str | None:
        """As resolved: `auto` is the model's dtype, where the log names it."""
        return (self.dtype or "auto") if self.logged_kv_dtype == "auto" else self.logged_kv_dtype

    @property
    def is_empty(self) -> bool:
        """Whether nothing in the text is particular to vLLM."""
        generic = self.stop is None or self.stop.code in _ANY_PROGRAMS
        names = (self.model, self.vllm_version, self.backend)
        sizes = (self.weights_gib, self.kv_pool_gib, self.kv_tokens, self.max_concurrency)
        facts = (*names, *sizes, self.cuda_graph_gib)
        return generic and not self.flags.given() and all(fact is None for fact in facts)


def read_log(text: str) -> Startup:
    """The last start-up in the text. With several ranks, the one with the least room counts."""
    cleaned = shown_log(clean(text))
    lines = _last_startup(cleaned)
    before = cleaned[: len(cleaned) - len(lines)]
    log = unwrapped(lines)
    whole = unwrapped(before) + log
    engine = _last(r"LLM engine \(v[^)]{1,80}\) with config: (.*)", log) or ""
    arguments = read_arguments(_last(r"non-default args: (\{.*)", log) or "")
    carried, other_flags = other_arguments(arguments)
    flags = _flags(log, engine, arguments | {"unplanned_args": shlex.join(carried) or None})
    ready = _READY.search(lines)
    started = ready or _SERVING.search(log)
    earlier = _READY.search(before)
    quantization = _setting(engine, "quantization") or arguments.get("quantization")
    version = r"(?:LLM engine \(v|API server version |[█▀] +version )(\d[\w.+-]{2,80})"
    named = arguments.get("model") or arguments.get("model_tag")
    model = _last(r"^model='([^']{1,500})'", engine) or named or _last(r"█ +model +(\S+)", whole)
    return Startup(
        model=str(model) if model else None,
        vllm_version=_last(version, log) or _last(version, whole),
        flags=flags,
        dtype=_setting(engine, "dtype"),
        quantization=str(quantization) if quantization else None,
        logged_kv_dtype=_kv_dtype(log, engine, arguments),
        backend=_backend(log),
        gpu=found[0].replace("_", " ").strip() if (found := _GPU_NAME.search(cleaned)) else None,
        gpu_memory_gib=_largest(_TOTAL_MEMORY + _GIB, log),
        weights_gib=_largest(rf"(?:Model loading|Loading model weights) took {_GIB}", log)
        or _largest(rf"{_GIB} for weight", log),
        activation_gib=_largest(rf"{_GIB} for peak activation", log)
        or _largest(rf"torch peak memory increase: {_GIB}", log),
        non_torch_gib=_largest(rf"{_GIB} for non-torch", log)
        or _largest(rf"non-torch forward increase memory: {_GIB}", log),
        cuda_graph_gib=_largest(rf"Graph capturing finished in \d+ secs, took {_GIB}", log),
        kv_pool_gib=_pool_gib(log),
        kv_tokens=_count(_last(rf"KV cache size: {_COUNT} tokens", log)),
        max_concurrency=_smallest(r"tokens per request: (\d{1,9}(?:\.\d+)?)x", log),
        block_size=_count(_last(rf"Setting attention block size to {_COUNT}", log)),
        failure=None if started else find_failure(lines),
        crash=find_crash(lines[ready.end() if ready else 0 :], flags) if started else None,
        earlier_crash=find_crash(before[earlier.end() :], flags) if earlier else None,
        other_flags=other_flags,
    )


def _last_startup(text: str) -> str:
    """A restarting container logs many. A new one begins where a finished one is followed."""
    start = previous = 0
    for found in _START.finditer(text):
        between = text[previous : found.start()]
        if re.search(r"Model loading took|KV cache|Traceback|Error: ", between) and previous:
            start = found.start()
        previous = found.end()
    return text[start:]


def _last(pattern: str, text: str) -> str | None:
    found = re.findall(pattern, text)
    return str(found[-1]) if found else None


def _largest(pattern: str, text: str) -> float | None:
    return max(map(float, re.findall(pattern, text)), default=None)


def _smallest(pattern: str, text: str) -> float | None:
    return min(map(float, re.findall(pattern, text)), default=None)


def _count(digits: str | None) -> int | None:
    return int(digits.replace(",", "")) if digits else None


def _pool_gib(log: str) -> float | None:
    patterns = (
        rf"KV cache blocks \({_GIB}\) fit within",  # the extensible cache's final size
        rf"Available KV cache memory: {_GIB}",
        rf"available KV cache memory \({_GIB}",
        rf"Current kv cache memory in use is {_GIB}",
        rf"reserved {_GIB} memory for KV Cache",
        rf"reserved for KV Cache is {_GIB}",
        rf"Explicitly set \({_GIB[:-5]}/[\d.]+\) GiB for KV cache",
    )
    sizes = (_smallest(pattern, log) for pattern in patterns)
    return next((size for size in sizes if size is not None), None)


def _setting(engine: str, name: str) -> str | None:
    found = re.search(rf", {name}=(?:torch\.)?([\w.-]+)", engine)
    return found[1] if found and found[1] != "None" else None


def _flags(log: str, engine: str, arguments: dict[str, object]) -> VllmFlags:
    values: dict[str, object] = {name: _setting(engine, key) for name, key in _ENGINE_KEYS.items()}
    # What only restates a default would clutter the command.
    values = {name: value for name, value in values.items() if value not in ("1", "False")}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if arguments:
        values.pop("enable_prefix_caching", None)
    else:
        values["enable_prefix_caching"] = _setting(engine, "enable_prefix_caching")
        values["quantization"] = _setting(engine, "quantization")
        values["kv_cache_dtype"] = _kv_dtype(log, engine, {})
        values["max_num_batched_tokens"] = _last(r"with max_num_batched_tokens=(\d+)", log)
    length = _last(r"(?:Using max model len |concurrency for |max seq len \()(\d[\d,]*)", log)
    length = length or _last(r"User-specified max_model_len \((\d+)", log)
    values["max_model_len"] = values.get("max_model_len") or (length and length.rstrip(","))
    values["gpu_memory_utilization"] = _last(r"memory utilization (?:is )?\(([01]\.\d+)", log)
    usable: dict[str, object] = {}
    for name, value in shown_flags(values | arguments).items():
        with contextlib.suppress(InputError):
            usable |= VllmFlags.from_mapping({name: value}).given()
    return VllmFlags.from_mapping(usable)


def _kv_dtype(log: str, engine: str, arguments: dict[str, object]) -> str | None:
    """Lines from the attention layers come first: a checkpoint may overrule the flag."""
    per_layer = re.findall(r"[\[ ]kv_cache=(\w+)", log)
    name = (
        next((each for each in per_layer if "float" not in each and each != "auto"), None)
        or _last(r"AttentionSelectorConfig\(.{0,80}?kv_cache_dtype=(fp8\w*)", log)
        or _setting(engine, "kv_cache_dtype")
        or arguments.get("kv_cache_dtype")
        or _last(r"Using (\w+) data type to store kv cache", log)
        or next(iter(per_layer), None)
    )
    if name in (None, "auto"):
        name = _last(r"kv_cache_dtype=torch\.(float8\w+)", log) or name
    if not name:
        return None
    return row.name if (row := find_dtype(str(name))) else str(name)


def _backend(log: str) -> str | None:
    name = (
        _last(r"Using (\w+) attention backend out of", log)
        # Recurrent layers, vision encoders and a draft model have such rows too.
        or next(iter(re.findall(r"(?i)attention +\| +\d+ \| (\w+)[^|\n]*kv_cache=", log)), None)
        or _last(r"(?i)attention +\| +\d+ \| (?!GDN|MAMBA|LINEAR)(\w+)", log)
        or _last(
            r"Using (?:AttentionBackendEnum\.|(?=\w*(?:ATTN|MLA)|FLASHINFER ))(\w+) backend\.", log
        )
        or _last(r"Using ([A-Za-z ]{3,20}) backend on V1 engine", log)
    )
    return _OLD_BACKENDS.get(name.upper(), name.upper()) if name else None
