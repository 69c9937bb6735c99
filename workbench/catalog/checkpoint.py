"""Reads a model's config and safetensors headers from a folder or from the Hugging Face Hub."""

import json
import math
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from workbench.catalog import hub
from workbench.catalog.model import Stored
from workbench.core import paths
from workbench.core.errors import InputError

_MODELOPT_FILE = "hf_quant_config.json"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_MAX_JSON_BYTES = 64 * 2**20
_CACHE_LIFE_S = 7 * 24 * 3600
_VISION = re.compile(r"vis(ion|ual)|audio|multi_modal|mm_projector")
_EMBEDDING = re.compile(r"embed|lm_head|\bw[tp]e\b")
_LAYER = re.compile(r"\b(?:layers|h)\.(\d+)\.")
# Old checkpoints store causal masks and rotary tables, and vLLM drops GPTQ's unused order.
_NOT_LOADED = re.compile(r"\.attn\.(masked_)?bias$|attention\.(masked_)?bias$|inv_freq$|g_idx$")


class Tensor(NamedTuple):
    name: str
    dtype: str
    values: int
    size_bytes: int


class Checkpoint(NamedTuple):
    config: Any
    tensors: list[Tensor]  # empty where the headers could not be read


def read_folder(folder: Path) -> Checkpoint:
    if not (folder / "config.json").is_file():
        raise InputError(f"The folder {folder} has no config.json.")
    config = read_json(folder / "config.json")
    if isinstance(config, dict) and (folder / _MODELOPT_FILE).is_file():
        config.setdefault("quantization_config", read_json(folder / _MODELOPT_FILE))
    index = folder / "model.safetensors.index.json"
    try:
        names = read_json(index)["weight_map"].values() if index.exists() else ["model.safetensors"]
        files = sorted({folder / Path(name).name for name in names})
        return Checkpoint(config, [tensor for file in files for tensor in _read_header(file)])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        # A partial download would give too small a figure, so the config's is used instead.
        return Checkpoint(config, [])


def read_json(path: Path) -> Any:
    """Given bytes, the JSON reader tells UTF-8 from UTF-16 itself, with or without a BOM."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_JSON_BYTES:
            raise ValueError("it is not a file of 64 MiB or less")
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as problem:
        raise InputError(f"{path} cannot be read as JSON: {problem}.") from None


def _read_header(file: Path) -> list[Tensor]:
    with file.open("rb") as stream:
        length = min(int.from_bytes(stream.read(8), "little"), _MAX_HEADER_BYTES)
        header = json.loads(stream.read(length))
    header.pop("__metadata__", None)
    return [_tensor(name, t["dtype"], t["shape"], t["data_offsets"]) for name, t in header.items()]


def _tensor(name: str, dtype: str, shape: list[int], offsets: Iterable[int]) -> Tensor:
    start, end = offsets
    return Tensor(name, dtype, math.prod(map(int, shape)), int(end) - int(start))


def read_hub(repo_id: str) -> Checkpoint:
    """Fetch at most once a week. An older copy serves when the Hub cannot be reached."""
    cache = paths.home() / "models" / f"{repo_id.replace('/', '--')}.json"
    try:
        config, rows = json.loads(cache.read_text(encoding="utf-8"))
        saved = Checkpoint(config, [Tensor(*row) for row in rows])
        if time.time() - cache.stat().st_mtime < _CACHE_LIFE_S:
            return saved
    except (OSError, ValueError, TypeError):
        saved = None
    try:
        checkpoint, whole = _fetch(repo_id)
    except InputError:
        if saved is None:
            raise
        return saved
    if not whole:
        return saved or checkpoint
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps(checkpoint), encoding="utf-8")
    except OSError:
        pass  # A read-only home only costs a fetch next time.
    return checkpoint


def _fetch(repo_id: str) -> tuple[Checkpoint, bool]:
    """The checkpoint, and whether it is all that the Hub has to say."""
    try:
        config = hub.read_json(repo_id, "config.json")
    except InputError:
        if (file := hub.downloaded(repo_id, "config.json")) is None:
            raise
        return read_folder(file.parent), False
    try:
        tensors = [_tensor(*row) for row in hub.read_headers(repo_id)]
    except hub.HubDownError:
        return Checkpoint(config, []), False
    # Without headers, any checkpoint may be one of ModelOpt's.
    packed = not tensors or any(tensor.dtype.startswith(("F8", "U8")) for tensor in tensors)
    if packed and isinstance(config, dict) and "quantization_config" not in config:
        try:
            config["quantization_config"] = hub.read_json(repo_id, _MODELOPT_FILE)
        except InputError as problem:
            return Checkpoint(config, tensors), not isinstance(problem, hub.HubDownError)
    return Checkpoint(config, tensors), True


def stored_parts(tensors: list[Tensor], num_layers: int, tied: bool) -> dict[str, Stored] | None:
    """What vLLM loads of each part of the checkpoint."""
    parts: dict[str, Stored] = {}
    has_input_table = any("lm_head" not in t.name and _EMBEDDING.search(t.name) for t in tensors)
    for name, dtype, values, size_bytes in tensors:
        if _NOT_LOADED.search(name) or (tied and has_input_table and "lm_head" in name):
            continue
        part = _part(name, num_layers)
        plain, packed = parts.get(part, Stored())
        if dtype in ("BF16", "F16", "F32") and "scale" not in name:
            parts[part] = Stored(plain + values, packed)
        else:
            parts[part] = Stored(plain, packed + size_bytes)
    return parts if "layers" in parts else None


def _part(name: str, num_layers: int) -> str:
    if _VISION.search(name):
        return "vision"
    layer = _LAYER.search(name)
    if "mtp." in name or (layer and int(layer[1]) >= num_layers):
        return "draft"
    return "embeddings" if _EMBEDDING.search(name) else "layers"
