"""Reports of quantization that breaks, crashes or slows a model. known_faults.toml has the rows."""

import functools
import tomllib
from collections.abc import Callable, Container
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from workbench.catalog.families import FAMILIES
from workbench.catalog.model import Model
from workbench.core import unplanned
from workbench.core.dtypes import KV_DTYPES
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.paths import DATA_DIR
from workbench.core.releases import Version, parse_version

# What a config shows. A name never decides, so that fine-tunes and distilled models are covered.
TRAITS: dict[str, Callable[[Model], bool]] = {
    "latent": lambda model: model.has_latent_attention,
    "dense_latent": lambda model: model.has_latent_attention and not _is_sparse(model),
    "sparse_latent": lambda model: _is_sparse(model) and not model.has_compressed_attention,
    "recurrent": lambda model: model.has_recurrent_layers,
    "experts": lambda model: bool(model.num_experts),
    "cache_scales": lambda model: model.checkpoint_kv_fp8 and not model.has_compressed_attention,
    "heads_of_256": lambda model: 256 in _head_sizes(model),
    "heads_of_512": lambda model: 512 in _head_sizes(model),
    "mixed_heads": lambda model: len(_head_sizes(model)) > 1,
    "fp8_checkpoint": lambda model: model.checkpoint_quantization == "fp8",
    "fp8_blocks": lambda model: model.main_format.has_fp8_blocks,
    "no_fp8_blocks": lambda model: not model.main_format.has_fp8_blocks,
    "nvfp4_checkpoint": lambda model: model.checkpoint_quantization == "nvfp4",
    "unquantized": lambda model: not model.checkpoint_quantization,
    "compressed_tensors": lambda model: _method(model) == "compressed-tensors",
}
_LARGEST_DEFAULT_STEP_TOKENS = 16384
SETTINGS: dict[str, Callable[[VllmFlags], bool]] = {
    "online_fp8": lambda flags: flags.online_fp8,
    "cuda_graphs": lambda flags: not flags.enforce_eager,
    "every_layer": lambda flags: not flags.kv_cache_dtype_skip_layers,
    "speculation": lambda flags: bool(flags.speculative_config),
    "warmup_scales": lambda flags: bool(flags.calculate_kv_scales),
    "data_parallel": lambda flags: (flags.data_parallel_size or 1) > 1,
    "large_steps": lambda flags: (flags.max_num_batched_tokens or 0) > _LARGEST_DEFAULT_STEP_TOKENS,
    "cache_transfer": lambda flags: "--kv-transfer-config" in unplanned.names(flags.unplanned_args),
    "context_parallel": lambda flags: _splits_context(flags.unplanned_args or ""),
}
_CHOICES = {
    "kind": ("wrong_output", "crash", "no_start", "slow"),
    "certainty": ("fixed", "maintainer", "several_reports", "single_report", "inferred"),
    "status": ("open", "closed", "inherent"),
}
_RELEASES = ("first_release", "last_release", "fixed_in")


@dataclass(frozen=True, eq=False)
class KnownFault:
    """Each part of the scope that is left empty holds for anything."""

    fault_id: str
    kind: str
    certainty: str
    status: str
    symptom: str
    source: str
    way_round: str | None = None
    release_basis: str | None = None
    more_sources: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    first_release: Version | None = None
    last_release: Version | None = None
    fixed_in: Version | None = None
    past_tokens: int = 0
    past_reply_tokens: int = 0
    only_if: str | None = None

    @property
    def confirmed(self) -> bool:
        return self.certainty not in ("single_report", "inferred")

    def covers_model(self, model: Model) -> bool:
        shape = model.architecture
        return (
            (not self.families or shape.family in self.families)
            and (not self.shapes or f"{shape.num_layers}x{shape.hidden_size}" in self.shapes)
            and all(TRAITS[name](model) for name in self.traits)
        )

    def covers_cache(self, kv_dtype: str) -> bool:
        return not self.caches or any(fnmatchcase(kv_dtype, each) for each in self.caches)


@functools.cache
def known_faults() -> tuple[KnownFault, ...]:
    return read_faults((DATA_DIR / "evidence" / "known_faults.toml").read_text(encoding="utf-8"))


def read_faults(text: str) -> tuple[KnownFault, ...]:
    found, seen = [], dict[object, str]()
    for name, facts in tomllib.loads(text).items():
        try:
            fault = _checked(name, facts)
            scope = replace(fault, fault_id="", symptom="", way_round=None, release_basis=None)
            if (first := seen.setdefault(tuple(vars(scope).values()), name)) != name:
                raise ValueError(f"it repeats {first}")
        except (ValueError, TypeError, InputError) as problem:
            raise ValueError(f"The known fault {name}: {problem}.") from None
        found.append(fault)
    return tuple(found)


def _checked(name: str, facts: dict[str, Any]) -> KnownFault:
    defaults = {each.name: each.default for each in fields(KnownFault)}
    for key, value in facts.items():
        wanted = {tuple: list, int: int}.get(type(defaults.get(key)), str)
        if not (value and isinstance(value, wanted)):
            raise ValueError(f"{key} cannot be {value!r}")
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()}
    values |= {key: parse_version(facts[key]) for key in _RELEASES if key in facts}
    fault = KnownFault(name, **values)
    named: dict[str, Container[str]] = {
        "families": FAMILIES,
        "traits": TRAITS,
        "settings": SETTINGS,
    }
    odd = [word for key, known in named.items() for word in facts.get(key, ()) if word not in known]
    odd += [facts[key] for key, known in _CHOICES.items() if facts[key] not in known]
    odd += [each for each in fault.caches if not any(fnmatchcase(n, each) for n in KV_DTYPES)]
    odd += [each for each in fault.shapes if not each.replace("x", "", 1).isdigit()]
    odd += [each for each in (fault.source, *fault.more_sources) if not each.startswith("https://")]
    if odd:
        raise ValueError(f"{odd[0]!r} is not understood")
    releases = [values[key] for key in _RELEASES if key in values]
    if releases != sorted(releases):
        raise ValueError("its releases are out of order")
    if fault.status == "closed" and not (fault.last_release or fault.fixed_in or fault.only_if):
        raise ValueError("it is closed, so it needs a last release or a fix")
    return fault


def _is_sparse(model: Model) -> bool:
    return bool(model.architecture.latent.index_topk) or model.has_compressed_attention


def _head_sizes(model: Model) -> set[int]:
    return {layer.head_dim for layer in model.layers if layer.kv_heads and layer.kind != "latent"}


def _method(model: Model) -> str | None:
    return stored.method if (stored := model.architecture.quantization) else None


def _splits_context(arguments: str) -> bool:
    size = arguments.partition("--decode-context-parallel-size")[2].lstrip(" =").split()[:1]
    return size not in ([], ["1"])
