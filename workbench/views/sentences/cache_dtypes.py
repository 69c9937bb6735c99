"""Why vLLM refuses a cache dtype."""

from workbench.core.words import Sentence

_CARDS = {"amd": "AMD cards", "intel": "Intel Gaudi", "nvidia": "NVIDIA cards"}


def _vendor(kv_dtype: str, vendor: str, gpu: str) -> str:
    return f"The {kv_dtype} cache runs only on {_CARDS[vendor]}, so not on the {gpu}."


SENTENCES: dict[str, Sentence] = {
    "kv_dtype.vendor": _vendor,
    "kv_dtype.images": (
        "On the {gpu}, vLLM finds no backend for the {kv_dtype} cache and this model's images. Add "
        "--language-model-only, or choose another KV dtype."
    ),
}
