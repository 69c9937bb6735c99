"""What each layer keeps in the cache on one GPU. Source: vLLM's v1/kv_cache_interface.py."""

import functools
import math
from typing import NamedTuple

from workbench.catalog import Layer
from workbench.core.dtypes import KV_DTYPES, plain_bytes
from workbench.core.errors import InputError
from workbench.memory.compressed import compressed_caches
from workbench.memory.settings import Settings, resolve
from workbench.memory.setup import Setup
from workbench.memory.speculation import draft_layers

_PACKED = "fp8_ds_mla"


class CacheLayer(NamedTuple):
    """One cache. A layer with both attention and a Mamba mixer has two."""

    index: int  # type: ignore[assignment]
    layer: Layer
    kind: str  # full, sliding, chunked, latent or state
    kv_dtype: str
    kv_heads: int = 0  # on this GPU
    bytes_per_token: int = 0
    window: int = 0
    state_bytes: int = 0
    draft: bool = False
    page: tuple[int, int] | None = None  # its tokens and bytes, where the kernels fix them

    @property
    def grows(self) -> bool:
        return self.kind in ("full", "latent")

    def bytes_at(self, tokens: int) -> int:
        """What a request of this length holds here, before blocks and padding."""
        return self.state_bytes + self.bytes_per_token * min(tokens, self.window or tokens)


@functools.lru_cache(maxsize=256)
def cache_layers(setup: Setup) -> tuple[CacheLayer, ...]:
    settings, model = resolve(setup), setup.model
    _check_kv_dtype(setup, settings.kv_dtype)
    hybrid = any(layer.has_state for layer in model.layers)
    unasked = KV_DTYPES[settings.kv_dtype].skipped_layers(len(model.layers), hybrid)
    skipped = {*(setup.flags.kv_cache_dtype_skip_layers or ()), *map(str, unasked)}
    state_dtype, state_bytes = _state(setup, settings)
    caches = []
    for index, layer in enumerate((*model.layers, *draft_layers(setup))):
        draft = index >= len(model.layers)
        if layer.has_state:
            caches.append(
                CacheLayer(index, layer, "state", state_dtype, 0, 0, 0, state_bytes, draft)
            )
        if layer.kind in ("state", "shared", "none"):
            continue
        if layer.compression:
            caches += [
                CacheLayer(
                    index,
                    part,
                    part.kind,
                    _PACKED,
                    1,
                    part.packed_bytes,
                    part.window,
                    0,
                    draft,
                    page,
                )
                for part, page in compressed_caches(layer, model.architecture.attention)
            ]
            continue
        skip = str(index) in skipped or (layer.kind == "sliding" and "sliding_window" in skipped)
        own = KV_DTYPES[settings.kv_dtype].in_layer(layer.kind == "sliding")
        dtype = settings.dtype if skip else own
        # Past one KV head for each GPU, tensor parallelism copies heads instead of dividing them.
        heads = max(1, layer.kv_heads // settings.tp)
        size = token_bytes(layer, heads, dtype)
        caches.append(
            CacheLayer(index, layer, layer.kind, dtype, heads, size, layer.window, 0, draft)
        )
    if not caches:
        raise InputError(f"{model.name} has no layer that keeps a cache.")
    return tuple(caches)


def token_bytes(layer: Layer, kv_heads: int, kv_dtype: str) -> int:
    if layer.packed_bytes:
        return layer.packed_bytes
    # Whatever the cache's dtype, latent index keys are FP8 with a float32 scale for every 128,
    # and others are 16-bit.
    index_bytes = layer.index_dim + 4 * (layer.index_dim // 128)
    if layer.kind != "latent":
        index_bytes = 2 * layer.index_dim
    row = KV_DTYPES[kv_dtype]
    if row.latent_row_bytes:
        return row.latent_row_bytes + index_bytes
    head_bytes = (layer.head_dim + layer.value_dim) * row.value_bytes + 2 * row.scale_bytes
    if row.slot_step_bytes > 1:
        head_bytes = row.slot_step_bytes * math.ceil(head_bytes / row.slot_step_bytes)
    return math.ceil(kv_heads * head_bytes) + index_bytes


def _check_kv_dtype(setup: Setup, kv_dtype: str) -> None:
    if kv_dtype not in KV_DTYPES:
        known = ", ".join(["auto", *KV_DTYPES])
        raise InputError(f"The planner cannot size --kv-cache-dtype {kv_dtype}. It knows {known}.")
    if KV_DTYPES[kv_dtype].sparse_latent and not setup.model.has_latent_attention:
        raise InputError(f"--kv-cache-dtype {kv_dtype} is for latent attention. Use fp8.")


def _state(setup: Setup, settings: Settings) -> tuple[str, int]:
    """The dtype and bytes of one layer's recurrent state. Source: mamba/mamba_utils.py."""
    state, flags, tp = setup.model.architecture.state, setup.flags, settings.tp
    conv_dtype = _first_named(flags.mamba_cache_dtype, settings.dtype)
    state_dtype = _first_named(flags.mamba_ssm_cache_dtype, state.dtype, conv_dtype)
    # Groups that the GPUs cannot share out are copied, one to each.
    groups = state.groups // tp if state.groups % tp == 0 else 1
    width = state.heads * state.head_dim // tp
    conv_values = (width + 2 * groups * state.dim) * (
        state.kernel - 1 + settings.speculative_tokens
    )
    size = conv_values * plain_bytes(conv_dtype) + width * state.dim * plain_bytes(state_dtype)
    return state_dtype, max(size, 1)


def _first_named(*dtypes: str | None) -> str:
    return next(dtype for dtype in dtypes if dtype and dtype != "auto")


def stage_layers(num_layers: int, stages: int) -> list[range]:
    """Pipeline stages share layers evenly. The rest go to the second-last stage, and backwards."""
    size, rest = divmod(num_layers, stages)
    ranges, start = [], 0
    for stage in range(stages):
        end = start + size + (stages - 1 - rest <= stage < stages - 1)
        ranges.append(range(start, end))
        start = end
    return ranges
