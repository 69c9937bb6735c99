"""Why vLLM refuses a cache dtype."""

from workbench.views.sentences.words import Sentence

_CARDS = {"amd": "AMD cards", "intel": "Intel Gaudi", "nvidia": "NVIDIA cards"}


def _vendor(kv_dtype: str, vendor: str, gpu: str) -> str:
    return f"The {kv_dtype} cache runs only on {_CARDS[vendor]}, so not on the {gpu}."


SENTENCES: dict[str, Sentence] = {
    "kv_dtype.release": (
        "vLLM {version} has no {kv_dtype} cache. Upgrade to {since}, or choose another KV dtype."
    ),
    "kv_dtype.vendor": _vendor,
    "kv_dtype.blackwell": (
        "The {kv_dtype} cache needs compute capability 10, as on a B200, so it does not run on "
        "the {gpu}. Use fp8."
    ),
    "kv_dtype.sparse": (
        "The {kv_dtype} cache is for sparse latent attention, which this model does not use. "
        "Use fp8."
    ),
    "kv_dtype.latent": "No backend for latent attention reads the {kv_dtype} cache. Use fp8.",
    "kv_dtype.backend": (
        "{asked} cannot read the {kv_dtype} cache; only {backend} can. Leave --attention-backend "
        "out."
    ),
    "kv_dtype.edges": (
        "With the {kv_dtype} cache, vLLM keeps the first and last layers in 16 bits, and they "
        "need another backend than the rest. Leave --attention-backend out."
    ),
    "kv_dtype.sinks": (
        "The backend that reads the {kv_dtype} cache has no attention sinks, which this model "
        "needs. Choose another KV dtype."
    ),
    "kv_dtype.windows": (
        "The backend that reads the {kv_dtype} cache has no sliding windows, which this model "
        "uses. Add --kv-cache-dtype-skip-layers sliding_window, or choose another KV dtype."
    ),
    "kv_dtype.images": (
        "On the {gpu}, vLLM finds no backend for the {kv_dtype} cache and this model's images. Add "
        "--language-model-only, or choose another KV dtype."
    ),
}
