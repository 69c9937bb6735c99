"""Which model to run, under which variants, and on what."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from workbench.core.arm_options import API_KEY_VARIABLE as API_KEY_VARIABLE
from workbench.core.arm_options import model_name, server_url
from workbench.core.checked import Checked
from workbench.core.flags import VllmFlags
from workbench.core.tags import checked_tags
from workbench.core.variants import DEFAULT_VARIANTS, Variant, parse_variant, parse_variants

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_VARIANTS = 16


class EngineSpec(Checked):
    """The part of a request that every kind of experiment shares."""

    kind: str = ""
    model: Annotated[str, AfterValidator(model_name)] = DEFAULT_MODEL
    variants: list[Annotated[str, AfterValidator(lambda text: parse_variant(text).name)]] = Field(
        default=list(DEFAULT_VARIANTS), min_length=1, max_length=MAX_VARIANTS
    )
    engine: Literal["torch", "vllm"] = "vllm"
    name: str | None = None
    tags: Annotated[list[str], AfterValidator(checked_tags)] = []
    flags: VllmFlags = VllmFlags()
    # Passed to `vllm serve` as they are. From a form or a file, see `vllm.arguments.check_allowed`.
    extra_args: list[str] = []
    # Servers that are already running, one for each variant. Every `url=` option is copied here,
    # so that this field alone says whether a request reaches a server. "" is one to be launched.
    urls: list[str] = Field(default=[], validate_default=True)
    trust_remote_code: bool = False
    timeout_s: float | None = Field(default=None, gt=0)
    # Start vLLM although the planner or the machine's checks say that it cannot.
    launch_anyway: bool = False
    # In a part of a request, the 16-bit dtype of the whole one's baseline.
    _plain: str | None = PrivateAttr(default=None)

    @field_validator("urls")
    @classmethod
    def _with_the_variants_own(cls, given: list[str], info: ValidationInfo) -> list[str]:
        own = [parse_variant(name).url or "" for name in info.data.get("variants", ())]
        urls = [server_url(url) if url or not any(own) else "" for url in given]
        if not any(own) or (urls and len(urls) != len(own)):
            return urls
        if any(a and b and a != b for a, b in zip(own, urls, strict=False)):
            raise ValueError("a variant's url= and its place in the list of URLs disagree")
        return [a or b for a, b in zip(own, urls or own, strict=True)]

    @model_validator(mode="after")
    def _fits_the_engine(self) -> Self:
        if self.urls and len(self.urls) != len(self.variants):
            raise ValueError(
                f"give one URL for each variant: {len(self.urls)} for {len(self.variants)} variants"
            )
        if self.engine == "torch" and (self.urls or self.extra_args):
            raise ValueError("server URLs and extra vLLM arguments need the vllm engine")
        if self.engine == "torch" and (named := [v for v in self.parsed_variants if v.backend]):
            raise ValueError(f"Variant {named[0].name}: a backend needs the vllm engine.")
        if self.engine == "torch" and (named := [v for v in self.parsed_variants if v.args]):
            raise ValueError(f"Variant {named[0].name}: args= needs the vllm engine.")
        if self.kind == "diagnosis" and any(variant.model for variant in self.parsed_variants):
            raise ValueError("a diagnosis studies one checkpoint: give it as MODEL, without model=")
        if self.kind == "speed" and "" in self.urls:
            raise ValueError("to time servers fairly, give a URL for every variant or for none")
        return self

    @property
    def parsed_variants(self) -> list[Variant]:
        """A variant keeps its `model` only where that is not the request's own."""
        return [
            replace(
                each,
                model=None if each.model == self.model else each.model,
                plain=self._plain or each.plain,
            )
            for each in parse_variants(self.variants)
        ]

    def for_arm(self, variant: Variant) -> Self:
        """With the variant's own arguments after the shared ones, so that they win."""
        return self.model_copy(update={"extra_args": [*self.extra_args, *variant.arg_words]})

    @property
    def all_args(self) -> list[str]:
        """The extra arguments of the request and of every variant, to check them."""
        return [*self.extra_args, *(w for each in self.parsed_variants for w in each.arg_words)]

    def parts(self) -> list[tuple[list[int], Self]]:
        """Requests for one checkpoint each, all launched or all attached, with their positions."""
        groups: dict[tuple[str, bool], list[int]] = {}
        for position, variant in enumerate(self.parsed_variants):
            attached = bool(self.urls and self.urls[position])
            groups.setdefault((variant.model or self.model, attached), []).append(position)
        return [(each, self._part(model, each)) for (model, _), each in groups.items()]

    def _part(self, model: str, positions: Sequence[int]) -> Self:
        variants = [self.variants[position] for position in positions]
        urls = [url for position, url in enumerate(self.urls) if url and position in positions]
        part = self.model_copy(update={"model": model, "variants": variants, "urls": urls})
        part._plain = self.parsed_variants[0].plain
        return part
