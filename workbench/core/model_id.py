"""Whether two names mean the same model, and in which format. Only the names are looked at."""

import re
from dataclasses import dataclass

_FORMAT = re.compile(r"-(fp8(?:-(?:dynamic|block|kv))*)(?=-|$)")
_EXPORT = re.compile(
    r"[-.](awq|gptq|bnb|gguf|(?:nv|mx)fp[48]|int[48]|[48]-?bits?|w\d+a\d+|quantized)(?=[-.]|$).*"
)
_TUNING = re.compile(r"-(instruct|it|chat|hf)(?=-|$)")
_HUB_CACHE = re.compile(r"models--([\w.-]+?)--([\w.-]+)")
_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class ModelId:
    """A Hugging Face id, a folder or a served name, taken apart."""

    # As written, but for a folder in the hub's cache, which gives the id that it holds.
    name: str
    # In lower case, without its owner or its format: llama-3.1-8b-instruct.
    tuning: str
    # The ending that marks an FP8 export, such as fp8-dynamic. Empty without one.
    format: str

    @classmethod
    def parse(cls, name: str) -> "ModelId":
        if cached := _HUB_CACHE.search(name):
            name = f"{cached[1]}/{cached[2]}"
        stem = name.removesuffix("/config.json").rstrip("/").rpartition("/")[2].lower()
        tuning = _FORMAT.sub("", stem).removeprefix("meta-")
        return cls(name, tuning, "-".join(_FORMAT.findall(stem)))

    @property
    def on_hub(self) -> bool:
        """An id says what a model is. A folder or a served name may be called anything."""
        return _HUB_ID.fullmatch(self.name) is not None and not self.name.endswith(".json")

    def same_shape(self, other: "ModelId") -> bool:
        """Tunings or FP8 exports of one model."""
        return _TUNING.sub("", self.tuning) == _TUNING.sub("", other.tuning)

    def same_speed(self, other: "ModelId") -> bool:
        """The same shape and format: an FP8 export runs other kernels than online FP8."""
        return self.same_shape(other) and self.format == other.format

    def same_tuning(self, other: "ModelId") -> bool:
        """One model or its FP8 export. Another tuning runs as fast, but writes other text."""
        return self.tuning == other.tuning

    @property
    def quantized(self) -> bool:
        """Its name marks it as an export in FP8, AWQ, GPTQ or another such format."""
        return bool(self.format or _EXPORT.search(self.tuning))

    def same_source(self, other: "ModelId") -> bool:
        """One model, or exports of it in any format."""
        return _EXPORT.sub("", self.tuning) == _EXPORT.sub("", other.tuning)

    def same_checkpoint(self, other: "ModelId") -> bool:
        """The same weights, as far as names can tell. Two owners may each have their own."""
        if self.on_hub and other.on_hub:
            return self.name.lower() == other.name.lower()
        return self.same_tuning(other) and self.format == other.format


def model_that_ran(asked_for: str, served: str | None) -> str:
    """What a result is about: the served model where that is plainly another one."""
    found = ModelId.parse(served or asked_for)
    other = found.on_hub and not found.same_tuning(ModelId.parse(asked_for))
    return found.name if other else asked_for


def checkpoint_that_ran(asked_for: str, served: str | None) -> str:
    """Stricter than `model_that_ran`: an export of the model is another checkpoint."""
    found, asked = ModelId.parse(served or asked_for), ModelId.parse(asked_for)
    telling = found.on_hub or (found.quantized and found.same_source(asked))
    return found.name if telling and not found.same_checkpoint(asked) else asked_for
