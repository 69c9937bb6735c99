"""Reads a model's config and safetensors headers from a folder or from the Hugging Face Hub."""

import json
import math
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from workbench.catalog.model import Stored
from workbench.core import paths
from workbench.core.errors import InputError

_MODELOPT_FILE = "hf_quant_config.json"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_MAX_JSON_BYTES = 64 * 2**20
_CACHE_LIFE_S = 7 * 24 * 3600
_TIMEOUT_S = 20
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
        checkpoint = _fetch(repo_id)
    except InputError:
        if saved is None:
            raise
        return saved
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps(checkpoint), encoding="utf-8")
    except OSError:
        pass  # A read-only home only costs a fetch next time.
    return checkpoint


def _fetch(repo_id: str) -> Checkpoint:
    import huggingface_hub as hub

    config = read_json(_download_config(repo_id))
    try:
        metadata = hub.get_safetensors_metadata(repo_id, timeout=_TIMEOUT_S)
        tensors = [
            _tensor(name, tensor.dtype, tensor.shape, tensor.data_offsets)
            for file in metadata.files_metadata.values()
            for name, tensor in file.tensors.items()
        ]
        packed = any(tensor.dtype.startswith(("F8", "U8")) for tensor in tensors)
        if packed and "quantization_config" not in config:
            modelopt = Path(hub.hf_hub_download(repo_id, _MODELOPT_FILE))
            config["quantization_config"] = read_json(modelopt)
    except Exception:  # The client raises many kinds, and the config alone is enough for a plan.
        tensors = []
    return Checkpoint(config, tensors)


def _download_config(repo_id: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        return Path(hub.hf_hub_download(repo_id, "config.json", etag_timeout=_TIMEOUT_S))
    except errors.GatedRepoError:
        cause = "is gated. Accept its terms on Hugging Face and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        cause = "was not found on Hugging Face, or is private. Check the name, or set HF_TOKEN"
    except errors.RemoteEntryNotFoundError:
        cause = "has no config.json. For a GGUF file or an adapter, name the original model"
    except errors.HFValidationError:
        cause = "is not a valid Hugging Face id. Check the name"
    except Exception as problem:  # Each transport has its own errors.
        refused = any(
            getattr(e, "response", None) is not None for e in (problem, problem.__cause__)
        )
        cause = (
            "was refused by Hugging Face: it may be gated or misspelt. Check the name and HF_TOKEN"
            if refused
            else "is not cached, and Hugging Face cannot be reached (offline?). Go online"
        )
    raise InputError(f"The model {repo_id} {cause}, or give its folder or config.json.")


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
