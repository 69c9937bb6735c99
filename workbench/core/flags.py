"""The one settings object that carries vLLM's flags from a form, a command or a log to a launch."""

import argparse
import dataclasses
import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, cast

from workbench.core import flag_values as read
from workbench.core import releases, unplanned
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.errors import InputError
from workbench.core.releases import Version
from workbench.core.rope import Rope, read_rope
from workbench.core.variants import Variant, parse_variant

ONLINE_FP8 = ("fp8", "fp8_per_tensor", "fp8_per_block", "fp8_per_channel")
_DTYPE = read.choice(
    "auto", *PLAIN_DTYPES.values(), half="float16", float="float32", **PLAIN_DTYPES
)


def _flag(reader: read.Reader, summary: str, *short: str) -> Any:
    return field(default=None, metadata={"read": reader, "help": summary, "short": short})


def _kv_dtype(value: Any) -> str:
    word: str = read.name(str.lower)(value)
    return PLAIN_DTYPES.get(word, word)


@dataclass(frozen=True)
class VllmFlags:
    """vLLM's flags under vLLM's names. None leaves a flag at the release's default.

    Values may be given as text, as in a shell. Change one with `dataclasses.replace`.
    """

    gpu_memory_utilization: float | None = _flag(read.share, "share of each GPU that vLLM takes")
    max_model_len: int | None = _flag(read.length, "longest request in tokens, or auto")
    max_num_seqs: int | None = _flag(read.count(2**20), "most requests in one step")
    max_num_batched_tokens: int | None = _flag(read.count(2**31), "most tokens in one step")
    tensor_parallel_size: int | None = _flag(read.count(1024), "GPUs that split each layer", "-tp")
    pipeline_parallel_size: int | None = _flag(read.count(1024), "stages of layers", "-pp")
    dtype: str | None = _flag(_DTYPE, "dtype of activations and unquantized weights")
    quantization: str | None = _flag(read.name(str.lower), "weights format, such as fp8", "-q")
    kv_cache_dtype: str | None = _flag(_kv_dtype, "dtype of the cache, such as auto or fp8")
    kv_cache_dtype_skip_layers: tuple[str, ...] | None = _flag(
        read.layers, "layer indices, or sliding_window, that keep a 16-bit cache"
    )
    kv_cache_memory_bytes: int | None = _flag(read.count(2**50), "fixed cache size on each GPU")
    block_size: int | None = _flag(read.count(2**16), "tokens in a cache block")
    enforce_eager: bool | None = _flag(read.switch, "run without compilation and CUDA graphs")
    enable_prefix_caching: bool | None = _flag(read.switch, "reuse the cache of shared prefixes")
    speculative_config: str | None = _flag(read.speculation, "speculative decoding, as JSON")
    language_model_only: bool | None = _flag(read.switch, "leave out the vision tower")
    mamba_cache_dtype: str | None = _flag(_DTYPE, "dtype of the convolution state")
    mamba_ssm_cache_dtype: str | None = _flag(_DTYPE, "dtype of the recurrent state")
    attention_backend: str | None = _flag(read.name(str.upper), "such as FLASH_ATTN or FLASHINFER")
    calculate_kv_scales: bool | None = _flag(read.switch, "take FP8 scales from a warm-up pass")
    enable_extensible_kv_cache: bool | None = _flag(read.switch, "size the cache after warm-up")
    num_gpu_blocks_override: int | None = _flag(read.count(2**31), "fixed number of cache blocks")
    async_scheduling: bool | None = _flag(read.switch, "schedule a step while another runs")
    disable_hybrid_kv_cache_manager: bool | None = _flag(
        read.switch, "give windowed layers a full-length cache"
    )
    data_parallel_size: int | None = _flag(read.count(1024), "engines, each with a cache", "-dp")
    enable_expert_parallel: bool | None = _flag(read.switch, "give each GPU whole experts", "-ep")
    cpu_offload_gb: float | None = _flag(read.gib, "GiB of each GPU's weights kept in CPU memory")
    hf_overrides: str | None = _flag(read.json_object, "changes to the model's config, as JSON")
    rope_scaling: str | None = _flag(read.json_object, "a longer context on vLLM 0.11.0, as JSON")
    # These two are not flags of vLLM's. One is a variable, and the other's words are passed on.
    allow_long_max_model_len: bool | None = _flag(
        read.switch, "set VLLM_ALLOW_LONG_MAX_MODEL_LEN, to go beyond the model's limit"
    )
    unplanned_args: str | None = _flag(
        unplanned.read, "flags to keep in the command though not planned, such as --enable-lora"
    )

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            try:
                object.__setattr__(self, name, FLAGS[name]["read"](value))
            except ValueError as expected:
                shown = str(value)[:80]
                raise InputError(f"{option(name)} must be {expected}, not {shown!r}.") from None
        if self.hf_overrides or self.rope_scaling:
            read_rope(self.hf_overrides, self.rope_scaling)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "VllmFlags":
        """The flags among `values`, such as `vars(args)` or a URL's query. Other keys are left."""
        return cls(**{name: values[name] for name in FLAGS if values.get(name) not in (None, "")})

    @classmethod
    def from_keywords(cls, **values: Any) -> "VllmFlags":
        """The flags that a notebook passes by name. An unknown name is refused."""
        if unknown := sorted(values.keys() - FLAGS.keys()):
            raise InputError(f"Unknown flag {unknown[0]}. The flags are: {', '.join(FLAGS)}.")
        return cls(**values)

    def given(self) -> dict[str, Any]:
        """The flags that are set, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def options(self) -> "FlagOptions":
        """The same, to pass on to the API."""
        return cast("FlagOptions", self.given())

    @property
    def gpus_per_engine(self) -> int:
        """The GPUs that serve one request, and share one cache."""
        return (self.tensor_parallel_size or 1) * (self.pipeline_parallel_size or 1)

    @property
    def gpu_count(self) -> int:
        return self.gpus_per_engine * (self.data_parallel_size or 1)

    @property
    def expert_gpus(self) -> int:
        """The GPUs that share a layer's experts. Data-parallel engines do not copy them."""
        return (self.tensor_parallel_size or 1) * (self.data_parallel_size or 1)

    @property
    def rope(self) -> Rope:
        return read_rope(self.hf_overrides, self.rope_scaling)

    @property
    def unplanned(self) -> tuple[str, ...]:
        """The names of what is set and may change memory, but is left out of a plan."""
        overrides = [f"--hf-overrides {key[:40]}" for key in self.rope.other_keys[:5]]
        return (*unplanned.names(self.unplanned_args), *overrides)

    @property
    def online_fp8(self) -> bool:
        return self.quantization in ONLINE_FP8

    @property
    def speculation(self) -> dict[str, Any]:
        return dict(json.loads(self.speculative_config or "{}"))

    @property
    def speculative_tokens(self) -> int:
        return int(self.speculation.get("num_speculative_tokens", 1)) if self.speculation else 0

    def quantization_in(self, version: Version) -> str | None:
        """`--quantization` as that release spells it."""
        renamed = self.quantization == "fp8_per_tensor" and version < releases.NAMED_FP8_RECIPES
        return "fp8" if renamed else self.quantization

    def to_args(self, version: Version | str | None = None) -> list[str]:
        """The words of a `vllm serve` command, as that release spells them."""
        release = releases.version_or_default(version)
        values = self.given()
        if self.quantization:
            values["quantization"] = self.quantization_in(release)
        values.pop("allow_long_max_model_len", None)
        if release < releases.BACKEND_FLAG:
            values.pop("attention_backend", None)
        carried = shlex.split(values.pop("unplanned_args", ""))
        words: list[str] = []
        for name, value in values.items():
            if value is False and not _known_to(name, release):
                continue
            if isinstance(value, bool):
                words.append(option(name if value else f"no_{name}"))
            else:
                words += [option(name), *(value if isinstance(value, tuple) else [str(value)])]
        return words + carried

    def to_environment(self, version: Version | str | None = None) -> dict[str, str]:
        """Settings that this release takes from the environment instead of a flag."""
        release, rope, variables = releases.version_or_default(version), self.rope, {}
        if self.attention_backend and release < releases.BACKEND_FLAG:
            variables["VLLM_ATTENTION_BACKEND"] = self.attention_backend
        stretched = rope.kind == "yarn" and (self.max_model_len or 0) > (
            rope.position_tokens or rope.original_tokens
        )
        if self.allow_long_max_model_len or (stretched and release >= releases.YARN_LEAVES_LIMIT):
            variables["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"
        return variables

    def unknown_to(self, version: Version) -> list[str]:
        """The names of the flags that are set, and that this release would reject."""
        return [name for name, on in self.given().items() if on and not _known_to(name, version)]


FLAGS = {each.name: each.metadata for each in dataclasses.fields(VllmFlags)}


class FlagOptions(TypedDict, total=False):
    """The flags as keywords of the API. Text is read as a shell would read it, such as `32k`."""

    gpu_memory_utilization: float | str | None
    max_model_len: int | str | None
    max_num_seqs: int | str | None
    max_num_batched_tokens: int | str | None
    tensor_parallel_size: int | str | None
    pipeline_parallel_size: int | str | None
    dtype: str | None
    quantization: str | None
    kv_cache_dtype: str | None
    kv_cache_dtype_skip_layers: Sequence[int | str] | int | None
    kv_cache_memory_bytes: int | str | None
    block_size: int | str | None
    enforce_eager: bool | None
    enable_prefix_caching: bool | None
    speculative_config: Mapping[str, object] | str | None
    language_model_only: bool | None
    mamba_cache_dtype: str | None
    mamba_ssm_cache_dtype: str | None
    attention_backend: str | None
    calculate_kv_scales: bool | None
    enable_extensible_kv_cache: bool | None
    num_gpu_blocks_override: int | str | None
    async_scheduling: bool | None
    disable_hybrid_kv_cache_manager: bool | None
    data_parallel_size: int | str | None
    enable_expert_parallel: bool | None
    cpu_offload_gb: float | str | None
    hf_overrides: Mapping[str, object] | str | None
    rope_scaling: Mapping[str, object] | str | None
    allow_long_max_model_len: bool | None
    unplanned_args: Sequence[str] | str | None


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _known_to(name: str, version: Version) -> bool:
    return {
        "kv_cache_dtype_skip_layers": version >= releases.SKIP_LAYERS,
        "language_model_only": version >= releases.LANGUAGE_MODEL_ONLY,
        "calculate_kv_scales": version < releases.NO_WARMUP_SCALES,
        "enable_extensible_kv_cache": version >= releases.EXTENSIBLE_CACHE,
        "rope_scaling": version < releases.NO_ROPE_SCALING_FLAG,
    }.get(name, True)


def for_variant(
    flags: VllmFlags,
    variant: Variant | str,
    version: Version | str | None = None,
    checkpoint_quantization: str | None = None,
) -> VllmFlags:
    """`flags` with its precision flags set for a variant.

    A quantized checkpoint keeps its weights, whatever the variant's weights dtype. Options that
    no flag carries (fixed or data-set scales, granularity, query, only) are left to the caller.
    """
    variant = parse_variant(variant) if isinstance(variant, str) else variant
    release = releases.version_or_default(version)
    if variant.kv != variant.model_dtype:
        kv_dtype = variant.kv_dtype.name
    else:
        # Only an explicit dtype overrides a checkpoint's FP8 cache, but older backends reject it.
        explicit = release >= releases.TRITON_TAKES_BFLOAT16 and variant.kv != "fp32"
        kv_dtype = variant.kv_dtype.name if explicit else "auto"
    quantization = None
    if variant.weights == "fp8" and not checkpoint_quantization:
        recipe = "fp8_per_tensor" if release >= releases.FP8_ALIAS_DEPRECATED else "fp8"
        quantization = flags.quantization if flags.online_fp8 else recipe
    return dataclasses.replace(
        flags,
        dtype=PLAIN_DTYPES[variant.model_dtype],
        quantization=quantization,
        kv_cache_dtype=kv_dtype,
        kv_cache_dtype_skip_layers=tuple(variant.skip_words) or None,
        calculate_kv_scales=variant.scales == "random" or None,
    )


def add_flag_arguments(parser: argparse.ArgumentParser, without: Iterable[str] = ()) -> None:
    """Add every flag to a command. `VllmFlags.from_mapping(vars(args))` reads them back."""
    group = parser.add_argument_group("vLLM flags")
    left_out = set(without)
    for name, flag in FLAGS.items():
        if name in left_out:
            continue
        form: dict[str, Any] = {"metavar": "VALUE"}
        if flag["read"] is read.switch:
            form = {"action": argparse.BooleanOptionalAction}
        elif flag["read"] is read.layers:
            form = {"nargs": "+", "metavar": "LAYER"}
        group.add_argument(option(name), *flag["short"], help=flag["help"], **form)
