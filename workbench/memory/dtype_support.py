"""Where vLLM refuses a cache dtype: by release, card, model and attention backend.

Source: its config/cache.py, and the `supports_*` methods under v1/attention/backends.
"""

from workbench.catalog import Gpu, Model
from workbench.core import notes, releases
from workbench.core.dtypes import KvDtype, find_dtype
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backends import generation, masks_images

_CARDS = {"amd": "AMD cards", "intel": "Intel Gaudi", "nvidia": "NVIDIA cards"}
_NO_BACKEND_FOR_IMAGES = (
    "On the {gpu}, vLLM finds no backend for the {kv_dtype} cache and this model's images. Add "
    "--language-model-only, or choose another KV dtype."
)


def dtype_refusals(model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version) -> list[Note]:
    """The first cause that stops `--kv-cache-dtype`, if there is one."""
    row = find_dtype(flags.kv_cache_dtype)
    if row is None:
        return []
    if row.missing_from(version):
        return [
            notes.stop(
                "kv_dtype.release",
                "vLLM {version} has no {kv_dtype} cache. Upgrade to {since}, or choose another KV "
                "dtype.",
                kv_dtype=row.name,
                version=version,
                since=row.since,
            )
        ]
    cause = (gpu and _card(row, gpu)) or _attention(row, model) or _backend(row, model, gpu, flags)
    if not cause and version >= releases.CACHE_DTYPE_LAYER_LIMITS:
        cause = _layers(row, model, gpu, flags)
    return [cause] if cause else []


def _card(row: KvDtype, gpu: Gpu) -> Note | None:
    if row.vendor not in (None, gpu.vendor):
        return notes.stop(
            "kv_dtype.vendor", _say_vendor, kv_dtype=row.name, vendor=row.vendor, gpu=gpu.name
        )
    if row.sparse_latent and row.blackwell_only and generation(gpu) != 10:
        return notes.stop(
            "kv_dtype.blackwell",
            "The {kv_dtype} cache needs compute capability 10, as on a B200, so it does not run on "
            "the {gpu}. Use fp8.",
            kv_dtype=row.name,
            gpu=gpu.name,
        )
    return None


def _attention(row: KvDtype, model: Model) -> Note | None:
    if row.sparse_latent and not model.architecture.latent.index_topk:
        return notes.stop(
            "kv_dtype.sparse",
            "The {kv_dtype} cache is for sparse latent attention, which this model does not use. "
            "Use fp8.",
            kv_dtype=row.name,
        )
    # `refusals` has NVFP4's own rule.
    if model.has_latent_attention and row.backend and row.encoding != "nvfp4":
        return notes.stop(
            "kv_dtype.latent",
            "No backend for latent attention reads the {kv_dtype} cache. Use fp8.",
            kv_dtype=row.name,
        )
    return None


def _backend(row: KvDtype, model: Model, gpu: Gpu | None, flags: VllmFlags) -> Note | None:
    asked = flags.attention_backend
    # ROCm lets layers of different dtypes choose their own backends.
    if not asked or not row.backend or (gpu and gpu.vendor != "nvidia"):
        return None
    if asked != row.backend:
        return notes.stop(
            "kv_dtype.backend",
            "{asked} cannot read the {kv_dtype} cache; only {backend} can. Leave "
            "--attention-backend out.",
            kv_dtype=row.name,
            asked=asked,
            backend=row.backend,
        )
    if _edges(row, model):
        return notes.stop(
            "kv_dtype.edges",
            "With the {kv_dtype} cache, vLLM keeps the first and last layers in 16 bits, and they "
            "need another backend than the rest. Leave --attention-backend out.",
            kv_dtype=row.name,
        )
    return None


def _layers(row: KvDtype, model: Model, gpu: Gpu | None, flags: VllmFlags) -> Note | None:
    images = masks_images(model, not flags.language_model_only)
    # On capability 10, FlashInfer takes image tokens only when it is asked for by name.
    named = row.name == "nvfp4" and flags.attention_backend == "FLASHINFER"
    if row.encoding == "nvfp4" and images and gpu and generation(gpu) == 10 and not named:
        return notes.stop(
            "kv_dtype.images", _NO_BACKEND_FOR_IMAGES, kv_dtype=row.name, gpu=gpu.name
        )
    if row.encoding != "packed" or not row.backend:
        return None
    if model.architecture.family == "gpt_oss":
        return notes.stop(
            "kv_dtype.sinks",
            "The backend that reads the {kv_dtype} cache has no attention sinks, which this model "
            "needs. Choose another KV dtype.",
            kv_dtype=row.name,
        )
    skipped = {*(flags.kv_cache_dtype_skip_layers or ()), *map(str, _edges(row, model))}
    windows = {str(index) for index, layer in enumerate(model.layers) if layer.kind == "sliding"}
    if windows - skipped and "sliding_window" not in skipped:
        return notes.stop(
            "kv_dtype.windows",
            "The backend that reads the {kv_dtype} cache has no sliding windows, which this model "
            "uses. Add --kv-cache-dtype-skip-layers sliding_window, or choose another KV dtype.",
            kv_dtype=row.name,
        )
    if images and gpu:
        return notes.stop(
            "kv_dtype.images", _NO_BACKEND_FOR_IMAGES, kv_dtype=row.name, gpu=gpu.name
        )
    return None


def _edges(row: KvDtype, model: Model) -> set[int]:
    return row.skipped_layers(len(model.layers), any(layer.has_state for layer in model.layers))


def _say_vendor(kv_dtype: str, vendor: str, gpu: str) -> str:
    return f"The {kv_dtype} cache runs only on {_CARDS[vendor]}, so not on the {gpu}."
