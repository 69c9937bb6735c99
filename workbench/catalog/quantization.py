"""Weight formats, and which matrices of a quantized checkpoint are stored in which."""

import fnmatch
import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.errors import InputError


class Format(NamedTuple):
    name: str  # plain, fp8, int8, int4 (any width below 8), mxfp4 or nvfp4
    bits: float = 16  # for each weight, with its share of scales and zero points
    activation_bits: int = 16
    group_size: int = 0  # integer weights along a row that share a scale

    @property
    def has_fp8_blocks(self) -> bool:
        """One scale for 128 × 128 weights. No other FP8 format adds so few bits."""
        return self.name == "fp8" and 8 < self.bits < 8.01


PLAIN = Format("plain")
FP8 = Format("fp8", 8, 8)
FP8_BLOCK = Format("fp8", 8 + 32 / 128**2, 8)
MXFP4 = Format("mxfp4", 4 + 8 / 32)
NVFP4 = Format("nvfp4", 4 + 8 / 16, 4)
EVERY_LINEAR = "Linear"


def integers(bits: int, group_size: int, zero_points: bool, activation_bits: int = 16) -> Format:
    """Each group has a 16-bit scale. Without groups the scales are too few to count."""
    extra = (16 + bits * zero_points) / group_size if group_size > 0 else 0
    name = "int8" if bits >= 8 else "int4"
    return Format(name, bits + extra, activation_bits, max(group_size, 0))


@dataclass(frozen=True)
class Scheme:
    format: Format
    targets: tuple[str, ...] = (EVERY_LINEAR,)


@dataclass(frozen=True)
class Quantization:
    method: str
    schemes: tuple[Scheme, ...] = ()
    keep_16_bit: tuple[str, ...] = ()
    kv_fp8: bool = False

    def format_of(self, module: str, linear: bool = True) -> Format:
        """The format of a module such as `layers.3.mlp.up_proj`.

        A module that is not an ordinary linear layer is quantized only when a scheme names it.
        """
        if self._exempt.matches(module):
            return PLAIN
        named = (scheme for scheme, targets in self._targets if targets.matches(module))
        general = (scheme for scheme in self.schemes if linear and EVERY_LINEAR in scheme.targets)
        scheme = next(named, None) or next(general, None)
        return scheme.format if scheme else PLAIN

    @functools.cached_property
    def _exempt(self) -> "Patterns":
        return Patterns(self.keep_16_bit)

    @functools.cached_property
    def _targets(self) -> list[tuple[Scheme, "Patterns"]]:
        return [(scheme, Patterns(scheme.targets)) for scheme in self.schemes]


# Families call one part by different names. Ours is first.
_SYNONYMS = (
    ("mlp", "block_sparse_moe", "feed_forward", "mixer"),
    ("self_attn", "attention", "mixer"),
    ("linear_attn", "mamba", "mixer"),
    ("shared_experts", "shared_expert", "shared_mlp"),
    ("visual", "vision_tower", "vision_model"),
    ("experts.0.gate_proj", "experts.0.w1"),
    ("experts.0.down_proj", "experts.0.w2"),
    ("experts.0.up_proj", "experts.0.w3"),
)
_PREFIXES = ("", "model.", "model.language_model.", "language_model.model.", "backbone.")
_REPEATED_GROUP = re.compile(r"\)[*+{]")


class Patterns:
    """Module names as checkpoints list them: whole, in part, with wildcards, or after `re:`."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._parts = {p for p in patterns if not p.startswith("re:") and "*" not in p}
        self._expressions = [_compile(p) for p in patterns if p not in self._parts]

    def matches(self, module: str) -> bool:
        names = _spellings(module)
        if any(each.match(name) for each in self._expressions for name in names):
            return True
        return bool(self._parts) and any(not self._parts.isdisjoint(_runs(n)) for n in names)


def _compile(pattern: str) -> re.Pattern[str]:
    if not pattern.startswith("re:"):
        return re.compile(f"{fnmatch.translate(pattern)}|{fnmatch.translate(pattern + '.*')}")
    try:
        # Such a pattern could take years to fail on one name.
        if _REPEATED_GROUP.search(pattern) or len(re.findall(r"\.[*+]|\][*+]", pattern)) > 5:
            raise re.error("it repeats too much")
        return re.compile(pattern[3:])
    except re.error as problem:
        raise InputError(f"the module pattern {pattern[:60]!r} is unusable: {problem}") from None


def _spellings(module: str) -> list[str]:
    names = [module]
    for ours, *theirs in _SYNONYMS:
        if ours in module:
            names += [name.replace(ours, other) for name in names for other in theirs]
    return [prefix + name for name in names for prefix in _PREFIXES]


def _runs(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[a:b]) for b in range(1, len(words) + 1) for a in range(b)]
