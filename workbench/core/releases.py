"""vLLM's releases, and the one in which each behaviour that the workbench follows began."""

import functools
import re
from typing import NamedTuple

from workbench.core.errors import InputError


class Version(NamedTuple):
    """A release. A development build counts as the release that it leads up to."""

    major: int
    minor: int
    patch: int = 0

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


OLDEST = Version(0, 11)
# The default release, and the last that is known. It moves, so it is never a behaviour's boundary.
NEWEST = Version(0, 36)

# Read from the source of 0.11, 0.13 to 0.29, 0.32 and 0.34 to 0.36. LEAN_SAMPLER is from logs.
NO_ROPE_SCALING_FLAG = Version(0, 11, 1)
BACKEND_FLAG = Version(0, 13)
UNEQUAL_PAGES = Version(0, 13)  # pages of different sizes can be mixed
COMPILE_BENCHMARKS = Version(0, 13)
HYBRID_PREFIX_CACHING = Version(0, 13)
AUTO_LENGTH = Version(0, 14)
FP8_ON_TURING = Version(0, 14)
CHUNKED_GROUPS = Version(0, 14)
STREAMED_FP8_LOADING = Version(0, 16)
STATE_BLOCK_IN_ONE_STEP = Version(0, 17)
LEAN_SAMPLER = Version(0, 17)  # its peak falls by almost two thirds
LANGUAGE_MODEL_ONLY = Version(0, 17)
GRAPH_PROFILING = Version(0, 18)
ANY_BLOCK_SIZE = Version(0, 18)
WIDE_GROUPS = Version(0, 18)
SKIP_LAYERS = Version(0, 19)
LAYERWISE_FP8_LOADING = Version(0, 20)
GRAPHS_IN_BUDGET = Version(0, 20)
HIGHER_UTILIZATION = Version(0, 20)  # the default becomes 0.92
TOKENS_FROM_CONCURRENCY = Version(0, 20)  # the logged tokens understated a hybrid's before
NAMED_FP8_RECIPES = Version(0, 20)
STATE_BLOCK_CHECK = Version(0, 20)
VIDEO_IN_ONE_STEP = Version(0, 20)
NON_CAUSAL_DRAFTS = Version(0, 20)
STATE_BLOCK_AFTER_SELECTOR = Version(0, 20)
DRAFT_HAS_OWN_BACKEND = Version(0, 21)
UNSPLIT_WEIGHT_BLOCKS = Version(0, 21)
STEP_GROWS_FOR_VIDEO = Version(0, 22)
EXPLICIT_BFLOAT16_WINS = Version(0, 22)  # over a checkpoint's FP8 cache
SECOND_RUNNER_FOR_QWEN3 = Version(0, 22)
TRITON_TAKES_BFLOAT16 = Version(0, 23)
SECOND_RUNNER_FOR_LLAMA = Version(0, 23)
SECOND_RUNNER_FOR_DENSE = Version(0, 25)
SKIPPED_PAGE_ALIGNMENT = Version(0, 25)
FP8_PER_CHANNEL = Version(0, 24)
WHOLE_EXPERT_GROUPS = Version(0, 24)
MNNVL_ALL_REDUCE = Version(0, 25)
PADDED_PAGES = Version(0, 24)
E5M2_WITH_COMPRESSED_TENSORS = Version(0, 24)
DRAFT_HAS_OWN_CACHE_DTYPE = Version(0, 26)
FLASHINFER_WIDE_HEADS_OFF = Version(0, 26)
STEPS_IN_FLIGHT = Version(0, 26)  # windows reserve room for each
HYBRID_PREFIX_BY_DEFAULT = Version(0, 26)
STATE_BLOCK_OVER_STEPS = Version(0, 27)
TEXT_ONLY_FREES_BACKENDS = Version(0, 27)
FLASHINFER_WIDE_HEADS = Version(0, 27)
NO_BITSANDBYTES = Version(0, 28)
NO_WARMUP_SCALES = Version(0, 28)  # --calculate-kv-scales is gone
LARGER_BATCH_ON_160_GIB = Version(0, 28)
LAST_STATES_ONLY = Version(0, 28)
SECOND_RUNNER_FOR_ALL = Version(0, 29)
NULL_BLOCK_CHECK = Version(0, 29)
REFINED_FP8_BLOCKS = Version(0, 29)  # an expert's blocks can be split among GPUs
YARN_LEAVES_LIMIT = Version(0, 30)  # it no longer raises the context limit
STATE_CHECKPOINTS = Version(0, 32)
FLASHINFER_WIDE_FP8 = Version(0, 33)
FULL_SAMPLER_WARMUP = Version(0, 34)
EXTENSIBLE_CACHE = Version(0, 34)  # the default, with a utilization of 1.0
BLOCKS_OF_64 = Version(0, 34)
SMALL_BATCH_ON_GB10 = Version(0, 34)
FP8_ALIAS_DEPRECATED = Version(0, 35)
E5M2_WITH_ONLINE_FP8 = Version(0, 35)
SMALLER_EXPERT_CHUNKS = Version(0, 12)
UNCHUNKED_EXPERTS = Version(0, 18)
# Seen in 0.35. It may be older.
FEWER_STAGE_TABLES = Version(0, 35)
# Recalled, and not checked. They move only the overhead.
SECOND_ENGINE = Version(0, 8)
SETTLED_BATCH_DEFAULTS = Version(0, 9)
CONTEXT_OUTSIDE_BUDGET = Version(0, 9, 1)
SECOND_ENGINE_FOR_ALL = Version(0, 10, 2)

_VERSION = re.compile(r"(?:vllm[-= ]*)?v?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?(?:[-+.a-z][\w.+-]*)?")


def parse_version(text: "str | Version") -> Version:
    """Read `0.20`, `v0.20.1` or a development version such as `0.20.2rc1.dev249+g1234`."""
    if isinstance(text, Version):
        return text
    word = str(text).strip().lower()
    if word in ("latest", "nightly"):
        return NEWEST
    found = _VERSION.fullmatch(word)
    if not found:
        raise InputError(f"{text!r} is not a vLLM version. Write one such as 0.20.1 or {NEWEST}.")
    return Version(*(int(part or 0) for part in found.groups()))


@functools.cache
def default_version() -> Version:
    """The installed release, else the newest known."""
    from importlib import metadata

    try:
        return parse_version(metadata.version("vllm"))
    except (metadata.PackageNotFoundError, InputError):
        return NEWEST


def version_or_default(version: "str | Version | None") -> Version:
    return parse_version(version) if version else default_version()
