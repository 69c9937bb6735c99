"""The flags as vLLM resolves them, with the release's defaults for the GPU and model filled in.

Source: its engine/arg_utils.py, config/cache.py and config/model.py.
"""

import functools
from dataclasses import dataclass

from workbench.catalog import Gpu, Model
from workbench.core import releases
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version
from workbench.memory.backends import Selection
from workbench.memory.context_limit import ContextLimit, context_limit
from workbench.memory.setup import Setup

NO_FLOAT16_FAMILIES = ("gemma2", "gemma3", "glm4")


@dataclass(frozen=True)
class Settings:
    tp: int
    pp: int
    dp: int  # engines, each with a cache of its own
    dtype: str
    kv_dtype: str  # never auto
    backend: str
    utilization: float
    limit: ContextLimit
    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    tokens_in_flight: int
    block_size: int  # before recurrent state or skipped layers enlarge it
    eager: bool
    prefix_caching: bool
    speculative_tokens: int
    extensible: bool
    vision: bool


@functools.lru_cache(maxsize=256)
def resolve(setup: Setup) -> Settings:
    model, gpu, flags, version = setup.model, setup.gpu, setup.flags, setup.version
    pp = flags.pipeline_parallel_size or 1
    tokens, sequences = _batch_defaults(gpu, version)
    tokens = flags.max_num_batched_tokens or tokens
    kv_dtype = resolve_kv_dtype(model, gpu, flags, version)
    extensible, vision = is_extensible(flags, version), not flags.language_model_only
    utilization = 1.0 if extensible else default_utilization(version)
    steps = pp + (flags.async_scheduling is not False)
    limit = context_limit(model, flags, version)
    return Settings(
        tp=flags.tensor_parallel_size or 1,
        pp=pp,
        dp=flags.data_parallel_size or 1,
        dtype=resolve_dtype(model, gpu, flags),
        kv_dtype=kv_dtype,
        backend=select_backends(model, gpu, flags, version).backend,
        utilization=flags.gpu_memory_utilization or utilization,
        limit=limit,
        max_model_len=max(flags.max_model_len or 0, 0) or limit.default_tokens,
        max_num_seqs=flags.max_num_seqs or min(sequences, tokens),
        max_num_batched_tokens=tokens,
        tokens_in_flight=tokens * (steps if version >= releases.STEPS_IN_FLIGHT else 1),
        block_size=flags.block_size or _default_block_size(model, version),
        eager=bool(flags.enforce_eager),
        prefix_caching=_prefix_caching(model, flags, version),
        speculative_tokens=flags.speculative_tokens,
        extensible=extensible,
        vision=vision,
    )


def is_extensible(flags: VllmFlags, version: Version) -> bool:
    return (
        version >= releases.EXTENSIBLE_CACHE
        and flags.enable_extensible_kv_cache is not False
        and not (flags.kv_cache_memory_bytes or flags.num_gpu_blocks_override)
    )


def default_utilization(version: Version) -> float:
    """Of a cache that is not extensible."""
    return 0.92 if version >= releases.HIGHER_UTILIZATION else 0.9


def resolve_dtype(model: Model | None, gpu: Gpu | None, flags: VllmFlags) -> str:
    if flags.dtype not in (None, "auto"):
        return str(flags.dtype)
    # vLLM serves a float32 checkpoint in 16 bits.
    if model and model.architecture.family in NO_FLOAT16_FAMILIES:
        return "float32" if gpu and not gpu.has_bf16 else "bfloat16"
    stored_half = model is not None and model.dtype == "float16"
    return "float16" if stored_half or (gpu and not gpu.has_bf16) else "bfloat16"


def resolve_kv_dtype(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> str:
    selection = select_backends(model, gpu, flags, version) if gpu else None
    kv_dtype = selection.kv_dtype if selection else _asked_kv_dtype(model, flags, version)
    if model.architecture.latent.index_topk:
        # Where the table does not say how, sparse attention packs its cache as on Hopper.
        unsaid = not (selection and selection.in_table) or selection.blocked
        always = version < releases.BACKEND_FLAG
        if (kv_dtype == "fp8" and unsaid) or (kv_dtype == "auto" and always):
            return "fp8_ds_mla"
    return resolve_dtype(model, gpu, flags) if kv_dtype == "auto" else kv_dtype


@functools.lru_cache(maxsize=1024)
def select_backends(model: Model | None, gpu: Gpu, flags: VllmFlags, version: Version) -> Selection:
    """The attention backends that this release gives these flags. The model may be unknown."""
    dtype = resolve_dtype(model, gpu, flags)
    return Selection(model, gpu, flags, version, dtype, _asked_kv_dtype(model, flags, version))


def _asked_kv_dtype(model: Model | None, flags: VllmFlags, version: Version) -> str:
    asked = {"fp8_e4m3": "fp8", None: "auto"}.get(flags.kv_cache_dtype, flags.kv_cache_dtype or "")
    overruled = asked in PLAIN_DTYPES.values() and version < releases.EXPLICIT_BFLOAT16_WINS
    return "fp8" if model and model.checkpoint_kv_fp8 and (asked == "auto" or overruled) else asked


def _batch_defaults(gpu: Gpu, version: Version) -> tuple[int, int]:
    """The server's `max_num_batched_tokens` and `max_num_seqs`."""
    if gpu.memory_gib >= 160 and version >= releases.LARGER_BATCH_ON_160_GIB:
        return 16384, 1024
    slow = "a100" in gpu.name.lower() or (
        gpu.unified_memory and version >= releases.SMALL_BATCH_ON_GB10
    )
    return (8192, 1024) if gpu.memory_gib >= 70 and not slow else (2048, 256)


def _default_block_size(model: Model, version: Version) -> int:
    sparse = model.architecture.latent.index_topk
    flash_mla = model.has_latent_attention and version < releases.BACKEND_FLAG
    return 64 if sparse or flash_mla or version >= releases.BLOCKS_OF_64 else 16


def _prefix_caching(model: Model, flags: VllmFlags, version: Version) -> bool:
    if model.has_recurrent_layers and version < releases.HYBRID_PREFIX_CACHING:
        return False
    if flags.enable_prefix_caching is not None:
        return flags.enable_prefix_caching
    return not model.has_recurrent_layers or version >= releases.HYBRID_PREFIX_BY_DEFAULT
