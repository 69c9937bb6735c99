"""The attention backends that vLLM accepts, in its order of preference.

Source: its platforms/cuda.py, and the `supports_*` methods under v1/attention/backends.
"""

from dataclasses import dataclass

from workbench.catalog import Gpu, Model
from workbench.core import releases
from workbench.core.dtypes import (
    KvDtype,
    find_dtype,
    is_plain,
)
from workbench.core.releases import Version

_FLASHINFER_HEADS = {64, 128, 256, 512}
# The backends that give image tokens to Triton, and text to a faster kernel.
_COMPOSITE_HEADS = {256, 512}
_FLASH_ATTENTION_4 = (9, 10, 11)


def generation(gpu: Gpu) -> int:
    """The major compute capability. An unknown card is planned as Ampere or Ada."""
    return int(gpu.compute_capability or 8)


def needs_flashinfer(backend: str) -> bool:
    return "FLASHINFER" in backend


def masks_images(model: Model | None, vision: bool) -> bool:
    """Whether image tokens attend in both directions, which few kernels can do."""
    if model is None or not vision:
        return False
    return bool(model.architecture.towers) and model.architecture.family in ("gemma3", "gemma4")


def default_backend(
    gpu: Gpu, kv_dtype: str, version: Version, model: Model | None = None, vision: bool = True
) -> str:
    return accepted_backends(gpu, kv_dtype, version, model, vision)[0]


def accepted_backends(
    gpu: Gpu, kv_dtype: str, version: Version, model: Model | None = None, vision: bool = True
) -> list[str]:
    """What passes vLLM's selector, which does not ask whether a kernel can be built or run."""
    major = generation(gpu)
    if model and model.has_latent_attention:
        return _latent(major, not is_plain(kv_dtype), model)
    row = find_dtype(kv_dtype)
    if row and row.backend:
        return [row.backend]
    if gpu.vendor != "nvidia" or major < 8 or (row and row.name == "float32"):
        return ["TRITON_ATTN"]
    family = model.architecture.family if model else ""
    needs = _Needs(
        major,
        kv_dtype,
        version,
        head_dims={layer.head_dim for layer in model.layers if layer.kv_heads} if model else {128},
        sinks=family == "gpt_oss",
        images=masks_images(model, vision),
    )
    order = ["TRITON_FLASH_ATTN", "FLASH_ATTN", "FLASHINFER", "TRITON_ATTN"]
    if major == 10:
        order = ["TRITON_FLASHINFER", "FLASHINFER", "FLASH_ATTN", "TRITON_ATTN"]
    any_width = major in _FLASH_ATTENTION_4 and version >= releases.COMPOSITE_BACKENDS
    if len(needs.head_dims) > 1 and family == "gemma4" and not any_width:
        # vLLM sets Triton for all layers, unless it is given a backend.
        order = ["TRITON_ATTN", "FLASHINFER"]
    return [backend for backend in order if needs.met_by(backend)]


def reads_nvfp4(gpu: Gpu, row: KvDtype, model: Model | None) -> bool:
    """Only FlashInfer does, and off compute capability 10 with kernels that take less."""
    major = generation(gpu)
    sinks = model is not None and model.architecture.family == "gpt_oss"
    head_dims = {layer.head_dim for layer in model.layers if layer.kv_heads} if model else set()
    if not head_dims <= _FLASHINFER_HEADS:
        return False
    narrow = 64 in head_dims
    return major == 10 or (major in (8, 9, 12) and not (row.blackwell_only or sinks or narrow))


def _latent(major: int, quantized: bool, model: Model) -> list[str]:
    if model.has_compressed_attention:
        return ["FLASHINFER_MLA_SPARSE_DSV4" if major == 12 else "FLASHMLA_SPARSE_DSV4"]
    if model.architecture.latent.index_topk:
        return ["FLASHINFER_MLA_SPARSE"] * (major == 10 and quantized) + ["FLASHMLA_SPARSE"]
    hopper = ["FLASH_ATTN_MLA"] * (not quantized) + ["FLASHMLA"]
    return [*{9: hopper, 10: ["FLASHINFER_MLA", "CUTLASS_MLA"]}.get(major, []), "TRITON_MLA"]


@dataclass(frozen=True)
class _Needs:
    major: int
    kv_dtype: str
    version: Version
    head_dims: set[int]
    sinks: bool
    images: bool  # image tokens attend in both directions

    def met_by(self, backend: str) -> bool:
        composite = (
            self.images
            and self.head_dims <= _COMPOSITE_HEADS
            and self.version >= releases.COMPOSITE_BACKENDS
        )
        return {
            "TRITON_FLASH_ATTN": composite and self.major == 9 and self._flash_attention_reads(),
            "TRITON_FLASHINFER": composite,
            "FLASH_ATTN": self._flash_attention_reads() and self._flash_attention_masks(),
            "FLASHINFER": self._flashinfer_reads() and self._flashinfer_masks(),
        }.get(backend, True)

    def _flash_attention_reads(self) -> bool:
        widest = 512 if self.major == 9 and self.version >= releases.COMPOSITE_BACKENDS else 256
        if any(dim % 8 or dim > widest for dim in self.head_dims):
            return False
        if self.sinks and self.major not in (9, 10):
            return False
        row = find_dtype(self.kv_dtype)
        e4m3 = row is not None and row.encoding == "e4m3"
        reads_fp8 = self.major == 9 or (
            self.major == 10 and self.version >= releases.FLASH_ATTENTION_4_READS_FP8
        )
        return is_plain(self.kv_dtype) or (e4m3 and reads_fp8)

    def _flash_attention_masks(self) -> bool:
        return not self.images or (self.major == 10 and self.version >= releases.COMPOSITE_BACKENDS)

    def _flashinfer_reads(self) -> bool:
        if self.major != 10 and self.version < releases.BACKEND_FLAG:
            return False
        # These kernels come from NVIDIA's server. Out of its reach, vLLM takes the next backend.
        with_sinks = (9, 10, 12) if self.version >= releases.COMPOSITE_BACKENDS else (10,)
        return self.head_dims <= _FLASHINFER_HEADS and (not self.sinks or self.major in with_sinks)

    def _flashinfer_masks(self) -> bool:
        native = self.version >= releases.FLASHINFER_IMAGES and self.major != 10
        return not self.images or (native and self.kv_dtype != "fp8_e5m2")
