"""Why no attention backend takes a set-up, and what would mend that, from the backend table."""

import bisect
import functools
import itertools
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from workbench.catalog import Gpu, Model
from workbench.catalog.backend_table import Need, checked_releases, nearest_checked, table_for
from workbench.core import notes, releases
from workbench.core.dtypes import KvDtype, find_dtype, is_plain
from workbench.core.flags import FlagOptions, VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.attention_needs import has_listed_shape, has_non_causal_draft
from workbench.memory.backends import Pick, Selection
from workbench.memory.settings import select_backends

# The codes of the notes that `ways_out` mends.
CODES = ("no_backend", "fp8_backend", "bfloat16_rejected")
_CARDS = {"amd": "AMD cards", "intel": "Intel Gaudi", "nvidia": "NVIDIA cards"}
_FEATURES = {
    "sinks": "attention sinks",
    "window": "a sliding window",
    "images": "image tokens that attend both ways",
    "non_causal": "a non-causal draft",
}
_KINDS = {"latent": "latent attention", "sparse": "sparse attention"}


def dtype_refusal(
    model: Model | None, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> Note | None:
    """What rules `--kv-cache-dtype` out before any backend is asked."""
    row = find_dtype(flags.kv_cache_dtype)
    if row is None:
        return None
    if row.name not in table_for(version).kv_dtypes and (since := _first_with(row, version)):
        return notes.stop(
            "kv_dtype.release",
            "vLLM {version} has no {kv_dtype} cache. Upgrade to {since}, or choose another KV "
            "dtype.",
            kv_dtype=row.name,
            version=version,
            since=since,
        )
    if gpu and row.vendor not in (None, gpu.vendor):
        return notes.stop(
            "kv_dtype.vendor", _say_vendor, kv_dtype=row.name, vendor=row.vendor, gpu=gpu.name
        )
    if row.recipe and "sliding_window" in (flags.kv_cache_dtype_skip_layers or ()):
        return notes.stop(
            "kv_dtype.recipe",
            "The {kv_dtype} cache sets the dtype of sliding windows, so vLLM refuses to skip them.",
            kv_dtype=row.name,
        )
    if model and row.sparse_latent and not model.architecture.latent.index_topk:
        return notes.stop(
            "kv_dtype.sparse",
            "The {kv_dtype} cache is for sparse latent attention, which this model does not use. "
            "Use fp8.",
            kv_dtype=row.name,
        )
    if model and model.has_latent_attention and row.backend:
        return notes.stop(
            "kv_dtype.latent",
            "No backend for latent attention reads the {kv_dtype} cache. Use fp8.",
            kv_dtype=row.name,
        )
    return None


@functools.lru_cache(maxsize=256)
def backend_refusal(
    model: Model | None, gpu: Gpu | None, flags: VllmFlags, version: Version
) -> Note | None:
    """The first cause for which the release has no cache dtype or backend for this set-up."""
    if refused := dtype_refusal(model, gpu, flags, version):
        return refused
    if has_non_causal_draft(model, flags) and version < releases.NON_CAUSAL_DRAFTS:
        return notes.stop(
            "no_draft_method",
            "vLLM {version} does not know this method of speculation.",
            version=version,
        )
    selection = select_backends(model, gpu, flags, version) if gpu else None
    if selection is None or (pick := selection.blocked) is None:
        return None
    ways = ways_out(selection)
    if ways[:1] == [{"block_size": None}]:
        return notes.stop(
            "block_size.uneven",
            "No attention backend takes --block-size {size} here. Leave it out.",
            size=flags.block_size,
        )
    cause = pick.failure or _unselected(selection, pick)
    remedy = _remedy(selection, ways)
    return notes.stop(cause.key, "{cause} {remedy}", cause=cause, remedy=remedy)


def ways_out(selection: Selection) -> list[FlagOptions]:
    """The changes of flags after which every layer has a backend: single ones, else pairs."""
    model, gpu, flags, version = selection.model, selection.gpu, selection.flags, selection.version
    single = list(_changes(selection))
    pairs = (
        one | other
        for one, other in itertools.combinations(single, 2)
        if one.keys() != other.keys()
    )
    for candidates in (single, pairs):
        found = [
            cast(FlagOptions, each)
            for each in candidates
            if not select_backends(model, gpu, replace(flags, **each), version).blocked
        ]
        if found:
            return found
    return []


def unchecked_backends(model: Model, gpu: Gpu, flags: VllmFlags, version: Version) -> Note | None:
    """Says so where the table does not hold this release, card, backend or shape of attention."""
    checked = nearest_checked(version)
    if gpu.vendor != "nvidia":
        what = f"on the {gpu.name}"
    elif flags.attention_backend in table_for(version).not_asked:
        what = f"with {flags.attention_backend}"
    elif not has_listed_shape(model):
        what = "for attention of this shape"
    elif checked != version:
        return notes.info(
            "unchecked_backends.release",
            "vLLM {version} was not checked for the attention backends and cache dtypes that it "
            "accepts. They are taken from {checked}.",
            version=version,
            checked=checked,
        )
    else:
        return None
    return notes.info(
        "unchecked_backends.setup",
        "Which attention backends and cache dtypes vLLM accepts was not checked {what}.",
        what=what,
    )


def _changes(selection: Selection) -> Iterator[dict[str, Any]]:
    """Every change of one flag that can bear on the backend, the mildest first."""
    flags, needs = selection.flags, [pick.ask.need for pick in selection.picks]
    for name in ("block_size", "attention_backend", "dtype"):
        if getattr(flags, name):
            yield {name: None}
    if flags.kv_cache_dtype not in (None, "auto"):
        yield {"kv_cache_dtype": None}
    if selection.model and selection.model.checkpoint_kv_fp8:
        yield {"kv_cache_dtype": selection.dtype}
    if not is_plain(selection.asked_kv_dtype) and selection.asked_kv_dtype != "fp8":
        yield {"kv_cache_dtype": "fp8"}
    if not flags.attention_backend:
        yield from ({"attention_backend": name} for name in selection.nameable[:1])
    if any(need.images for need in needs) and selection.version >= releases.LANGUAGE_MODEL_ONLY:
        yield {"language_model_only": True}
    can_skip = selection.version >= releases.SKIP_LAYERS and not flags.kv_cache_dtype_skip_layers
    if can_skip and any(need.window for need in needs) and not all(need.window for need in needs):
        yield {"kv_cache_dtype_skip_layers": ("sliding_window",)}
    if any(need.non_causal for need in needs):
        yield {"speculative_config": None}


def _unselected(selection: Selection, pick: Pick) -> Note:
    named, table = pick.ask.named, selection.table
    if named and named not in table.limits:
        return notes.stop(
            "no_backend.unknown",
            "vLLM {version} has no attention backend named {backend}.",
            version=selection.version,
            backend=named,
        )
    what = _in_words(selection, pick)
    if named:
        return notes.stop(
            "no_backend.named",
            "In vLLM {version}, the {backend} backend does not take {what} on the {gpu}.",
            backend=named,
            what=what,
            version=selection.version,
            gpu=selection.gpu.name,
        )
    return notes.stop(
        "no_backend.none",
        "vLLM {version} has no attention backend for {what} on the {gpu}.",
        what=what,
        version=selection.version,
        gpu=selection.gpu.name,
    )


def _in_words(selection: Selection, pick: Pick) -> str:
    """Only those needs of the layer that the selector would still turn down by themselves."""
    need = pick.ask.need
    waived: list[dict[str, Any]] = [{name: False} for name in _FEATURES]
    waived += [{"kv_dtype": "auto"}]
    if need.attention not in _KINDS:
        waived += [{"attention": "standard", "head_size": 128}]
    for change in waived:
        if not selection.pick(pick.ask._replace(need=need._replace(**change))).backend:
            need = need._replace(**change)
    parts = [*_shape_in_words(need), *(w for name, w in _FEATURES.items() if getattr(need, name))]
    if need.kv_dtype != "auto":
        parts.append(f"the {need.kv_dtype} cache")
    elif not parts and not is_plain(selection.asked_kv_dtype) and pick.ask.need.kv_dtype == "auto":
        parts.append("the layers that stay in 16 bits")
    if selection.dtype == "float32":
        parts.append("float32")
    return " with ".join(parts) or "this model's attention"


def _shape_in_words(need: Need) -> list[str]:
    if need.attention in _KINDS:
        return [_KINDS[need.attention]]
    return ["heads of this model's size"] * (need.head_size != 128)


def _remedy(selection: Selection, ways: list[FlagOptions]) -> str:
    said = ", or ".join(_change_in_words(way, selection.version) for way in ways[:3])
    said = f"{said[0].upper()}{said[1:]}." if said else "No flag mends that."
    if later := _later_release(selection):
        return f"{said} vLLM {later} has a backend for it."
    if ways:
        return said
    fine = [c for c in selection.table.capabilities if not selection.on_capability(c).blocked]
    newest = checked_releases()[-1]
    said += f" Nor does vLLM {newest}." * (selection.version < newest)
    return said + f" It needs a card of compute capability {_either(fine)}." * bool(fine)


def _either(capabilities: list[float]) -> str:
    return " or ".join(", ".join(map(str, capabilities)).rsplit(", ", 1))


def _change_in_words(way: FlagOptions, version: Version) -> str:
    changes = cast(dict[str, Any], way)
    added = VllmFlags(**changes)
    variables = [f"{name}={value}" for name, value in added.to_environment(version).items()]
    used = shlex.join([*variables, *added.to_args(version)])
    dropped = [f"leave {option(name)} out" for name, value in changes.items() if value is None]
    return " and ".join([*dropped, *[f"use {used}"] * bool(used)])


def _later_release(selection: Selection) -> Version | None:
    """An early one that takes the same flags. Halving the list spares reading every table."""
    later = [release for release in checked_releases() if release > selection.version]

    def takes(release: Version) -> bool:
        return not select_backends(selection.model, selection.gpu, selection.flags, release).blocked

    return later[bisect.bisect(later, False, key=takes)] if later and takes(later[-1]) else None


def _first_with(row: KvDtype, version: Version) -> Version | None:
    later = (release for release in checked_releases() if release > version)
    return next((each for each in later if row.name in table_for(each).kv_dtypes), None)


def _say_vendor(kv_dtype: str, vendor: str, gpu: str) -> str:
    return f"The {kv_dtype} cache runs only on {_CARDS[vendor]}, so not on the {gpu}."
