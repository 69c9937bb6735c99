"""Finds a model: in the catalogue, in a folder or file, or on the Hugging Face Hub."""

import difflib
import functools
import os
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.catalog import checkpoint
from workbench.catalog.architecture import Architecture, Attention, Experts, Latent, State, Tower
from workbench.catalog.hf_config import read_architecture
from workbench.catalog.model import Model
from workbench.catalog.named_format import format_mismatch
from workbench.catalog.quantization import Format, Quantization, Scheme
from workbench.catalog.shapes import build_model
from workbench.core import notes
from workbench.core.errors import InputError
from workbench.core.model_id import ModelId
from workbench.core.paths import DATA_DIR

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_SECTIONS = {"attention": Attention, "latent": Latent, "state": State, "experts": Experts}


def model_names() -> list[str]:
    """The catalogue's models, by their Hugging Face ids."""
    return sorted(_catalogue(), key=str.lower)


def catalogue_name(text: str) -> str | None:
    """The catalogue's id for an id or an alias, in any case, with or without its owner."""
    return _spellings().get(text.strip().lower())


def load_model(reference: "str | os.PathLike[str] | Model", local_files: bool = True) -> Model:
    """A model from a catalogue name, a Hugging Face id, a folder or a config.json."""
    if isinstance(reference, Model):
        return reference
    text = os.fspath(reference).strip()
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - the method raises on an unknown user
    if local_files and text and os.path.exists(path):  # noqa: PTH110 - so does this, on a long name
        if path.name == "config.json" or path.is_dir():
            folder = path if path.is_dir() else path.parent
            return _from_checkpoint(str(folder), checkpoint.read_folder(folder))
        return model_from_config(checkpoint.read_json(path), path.name)
    text = re.sub(r"^https?://(huggingface|hf)\.co/([^/]+/[^/?#]+).*", r"\2", text)
    if name := catalogue_name(text):
        return _from_catalogue(name)
    if _HUB_ID.fullmatch(text) and not text.endswith(".json"):
        return _from_hub(text)
    hint = f" Did you mean {close}?" if (close := _closest(text)) else ""
    raise InputError(
        f"The model {text[:200]!r} is not a catalogue name, a Hugging Face id (owner/name), "
        f"or a folder or config.json that exists.{hint}"
    )


def _closest(text: str) -> str | None:
    """By the last part of a path, and never of another size than the one that it names."""
    name = text.lower().rstrip("/").rpartition("/")[2][:200]
    size = re.compile(r"(?<![\d.a-z])[\d.]+[bm]\b")
    sizes = size.findall(name)[:1]
    alike = [each for each in _spellings() if size.findall(each)[:1] == sizes or not sizes]
    close = difflib.get_close_matches(name, alike, n=1)
    return _spellings()[close[0]] if close else None


def model_from_config(config: Any, name: str) -> Model:
    try:
        model = build_model(name, read_architecture(config), source="its config.json")
    except InputError as problem:
        raise InputError(f"Cannot plan {name}: {problem}.") from None
    if mismatch := format_mismatch(model):
        shape = replace(model.architecture, notes=(*model.architecture.notes, mismatch))
        return replace(model, architecture=shape)
    return model


def _from_checkpoint(name: str, found: checkpoint.Checkpoint) -> Model:
    model = model_from_config(found.config, name)
    shape = model.architecture
    stored = checkpoint.stored_parts(found.tensors, shape.num_layers, shape.tied_embeddings)
    if not stored:
        return model
    # The headers hold the towers whose size the config left out, and the weights' true bytes.
    settled = ("model_note.tower", "named_format.plain", "named_format.other")
    shape = replace(shape, notes=tuple(note for note in shape.notes if note.key not in settled))
    source = "its config.json and safetensors headers"
    return replace(model, architecture=shape, stored=stored, source=source)


@functools.lru_cache(maxsize=32)
def _from_hub(repo_id: str) -> Model:
    return replace(_from_checkpoint(repo_id, checkpoint.read_hub(repo_id)), hf_id=repo_id)


@functools.cache
def _catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads((DATA_DIR / "models.toml").read_text(encoding="utf-8"))


@functools.cache
def _spellings() -> dict[str, str]:
    """An alias is a checkpoint of the same shape, and keeps its own id."""
    names = [
        each for name, entry in _catalogue().items() for each in (name, *entry.get("also", ()))
    ]
    return {form.lower(): name for name in names for form in (name, name.split("/")[1])}


@functools.cache
def _from_catalogue(name: str) -> Model:
    entries = _catalogue()
    entry = entries.get(name) or next(e for e in entries.values() if name in e.get("also", ()))
    facts = {**entries.get(entry.get("like", ""), {}), **entry}
    return model_from_facts(name, facts)


def model_from_facts(name: str, facts: dict[str, Any]) -> Model:
    """From a table in the format of data/models.toml."""
    source = facts.pop("source")
    for key in ("also", "like"):
        facts.pop(key, None)
    facts |= {key: section(**facts[key]) for key, section in _SECTIONS.items() if key in facts}
    facts["towers"] = tuple(Tower(**tower) for tower in facts.get("towers", ()))
    facts["notes"] = tuple(
        notes.info("model_note", "{note}", note=n) for n in facts.get("notes", ())
    )
    if stored := facts.get("quantization"):
        schemes = tuple(
            Scheme(Format(*each["format"]), tuple(each["targets"])) for each in stored["schemes"]
        )
        exempt = tuple(stored.get("keep_16_bit", ()))
        facts["quantization"] = Quantization(
            stored["method"], schemes, exempt, stored.get("kv_fp8", False)
        )
    return build_model(name, Architecture(**facts), name, source)


def checkpoint_of(model: Model) -> ModelId:
    """Its name as an experiment stores it, which for a folder is the absolute path."""
    name = model.hf_id or str(Path(model.name).resolve())
    return ModelId.parse(catalogue_name(name) or name)
