"""Whether the format in a model's name is the one that its config describes."""

import re

from workbench.catalog.model import Model
from workbench.core import notes
from workbench.core.model_id import ModelId
from workbench.core.notes import Note

_FOUR_BITS = {"int4", "nvfp4", "mxfp4"}
_FORMATS = {
    **{word: {"fp8"} for word in ("fp8", "mxfp8")},
    **{word: {word} for word in ("nvfp4", "mxfp4", "int4", "int8")},
    **{word: {"int4", "int8"} for word in ("awq", "gptq", "bnb")},
    **dict.fromkeys(("fp4", "4bit", "w4a16", "w4a8", "w4a4"), _FOUR_BITS),
    **{word: {"int8", "fp8"} for word in ("8bit", "w8a8", "w8a16")},
    **{word: {"plain"} for word in ("bf16", "fp16")},
}


def format_mismatch(model: Model) -> Note | None:
    name = ModelId.parse(model.name).name.removesuffix("/config.json").rpartition("/")[2].lower()
    # "FP8-KV" may speak of the cache alone.
    words = re.findall(r"[a-z0-9]+", re.sub(r"fp8.?kv|kv.?fp8", "", name))
    named = [word for word in words if word in _FORMATS]
    stored = {matrix.format.name for matrix in model.matrices()} - {"plain"} or {"plain"}
    if not named or any(_FORMATS[word] & stored for word in named):
        return None
    if model.checkpoint_quantization is None:
        return notes.warning(
            "named_format.plain",
            "The name says {named}, but the config describes 16-bit weights, so the plan may count "
            "far too much for them. NVIDIA keeps the format in hf_quant_config.json, beside the "
            "config. Plan from the model's folder or Hugging Face id, or give the weights.",
            named=named[0].upper(),
        )
    found = model.checkpoint_quantization.upper()
    return notes.warning(
        "named_format.other",
        "The name says {named}, but the config describes {stored} weights, and the plan follows "
        "the config. Check that it is this model's, or give the weights.",
        named=named[0].upper(),
        stored=found,
    )
