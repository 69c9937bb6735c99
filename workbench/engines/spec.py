"""Which model to run, under which variants, and on what."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from workbench.core.checked import Checked
from workbench.core.flags import VllmFlags
from workbench.core.variants import DEFAULT_VARIANTS, Variant, parse_variant, parse_variants

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
API_KEY_VARIABLE = "VLLM_API_KEY"
MAX_VARIANTS = 16


def _model_name(name: str) -> str:
    name = name.strip()
    if not name or name.startswith("-") or not name.isprintable():
        raise ValueError(f"{name!r} is not a model's name or folder")
    return name


def _server_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.username or parts.password or parts.query:
        raise ValueError(f"a URL is stored, so put the key in {API_KEY_VARIABLE} instead")
    # Reading the port also checks it.
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a URL such as http://127.0.0.1:8000")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


class EngineSpec(Checked):
    """The part of a request that every kind of experiment shares."""

    kind: str = ""
    model: Annotated[str, AfterValidator(_model_name)] = DEFAULT_MODEL
    variants: list[Annotated[str, AfterValidator(lambda text: parse_variant(text).name)]] = Field(
        default=list(DEFAULT_VARIANTS), min_length=1, max_length=MAX_VARIANTS
    )
    engine: Literal["torch", "vllm"] = "vllm"
    name: str | None = None
    flags: VllmFlags = VllmFlags()
    # Passed to `vllm serve` as they are. From a form or a file, see `vllm.arguments.check_allowed`.
    extra_args: list[str] = []
    # Servers that are already running, one for each variant.
    urls: list[Annotated[str, AfterValidator(_server_url)]] = []
    trust_remote_code: bool = False
    timeout_s: float | None = Field(default=None, gt=0)
    # Start vLLM although the planner or the machine's checks say that it cannot.
    launch_anyway: bool = False

    @model_validator(mode="after")
    def _fits_the_engine(self) -> Self:
        if self.urls and len(self.urls) != len(self.variants):
            raise ValueError(
                f"give one URL for each variant: {len(self.urls)} for {len(self.variants)} variants"
            )
        if self.engine == "torch" and (self.urls or self.extra_args):
            raise ValueError("server URLs and extra vLLM arguments need the vllm engine")
        return self

    @property
    def parsed_variants(self) -> list[Variant]:
        return parse_variants(self.variants)
