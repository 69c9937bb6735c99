"""Cards and families that a release cannot run at all.

Source: its model_executor/models/registry.py, envs.py and models/deepseek_v4.
"""

from collections.abc import Iterator

from workbench.catalog import Gpu, Model
from workbench.core import notes
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backends import generation

# From here the builds use CUDA 13, whose oldest cards have capability 7.5.
_CUDA_13 = Version(0, 20)
_OLDEST_CARD = 7.5
# The release whose planner the layout of compressed caches is held to.
_COMPRESSED_LAYOUT = Version(0, 36)
_FIRST_RELEASE = {
    "mimo_v2_flash": Version(0, 14),
    "step3p5": Version(0, 16),
    "deepseek_v4": Version(0, 20),
    "step3p7": Version(0, 23),
    "minimax_m3": Version(0, 24),
    "minimax_m3_vl": Version(0, 24),
}
_KIMI_K3 = Version(0, 27)


def support_refusals(
    model: Model, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> Iterator[Note]:
    if gpu and _is_too_old(gpu) and version >= _CUDA_13:
        yield notes.stop(
            "unsupported.card",
            "vLLM {version} does not run on the {gpu}. Its builds since {since} use CUDA 13, "
            "which has no kernels for cards older than the T4. Use a newer card, or try an "
            "earlier release.",
            gpu=gpu.name,
            version=version,
            since=_CUDA_13,
        )
    shape = model.architecture
    kimi_k3 = shape.family == "kimi_linear" and shape.experts.latent_size
    first = _KIMI_K3 if kimi_k3 else _FIRST_RELEASE.get(shape.family, version)
    if version < first:
        yield notes.stop(
            "unsupported.family",
            "vLLM {version} does not know this model. Use {first} or later.",
            version=version,
            first=first,
        )
    if not model.has_compressed_attention:
        return
    if gpu and gpu.vendor == "nvidia" and gpu.compute_capability and generation(gpu) < 9:
        yield notes.stop(
            "unsupported.compressed_card",
            "DeepSeek-V4's attention needs a Hopper or Blackwell card, and the {gpu} is older.",
            gpu=gpu.name,
        )
    asked = flags.kv_cache_dtype or "auto"
    if asked != "auto" and not asked.startswith("fp8") and not flags.attention_backend:
        yield notes.stop(
            "unsupported.compressed_dtype",
            "DeepSeek-V4's default backend keeps only an FP8 cache, and refuses {kv_dtype}. Leave "
            "--kv-cache-dtype out.",
            kv_dtype=asked,
        )


def support_caveats(model: Model, gpu: Gpu, version: Version) -> Iterator[Note]:
    if _is_too_old(gpu) and version < _CUDA_13:
        yield notes.warning(
            "unsupported.card_unchecked",
            "Few of vLLM's kernels run on the {gpu}, and the planner has not checked that "
            "{version} starts on it.",
            gpu=gpu.name,
            version=version,
        )
    if model.has_compressed_attention:
        yield notes.info(
            "compressed_cache",
            "DeepSeek-V4's cache is FP8 already. It is planned as vLLM {checked} lays it out with "
            "its default backend, whichever release or backend you name. Its overhead and speed "
            "have not been compared with a real server.",
            checked=_COMPRESSED_LAYOUT,
        )


def _is_too_old(gpu: Gpu) -> bool:
    return gpu.vendor == "nvidia" and (gpu.compute_capability or _OLDEST_CARD) < _OLDEST_CARD
