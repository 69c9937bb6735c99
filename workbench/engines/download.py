"""A model's files, from a folder or the Hugging Face hub."""

import errno
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import disable_progress_bars, httpx  # type: ignore[attr-defined]

from workbench.catalog import hub
from workbench.core import remedies
from workbench.core.errors import InputError, WorkbenchError

_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_WEIGHTS = ["*.safetensors"]
# Other exports of the same weights, which would multiply the download.
_OTHER_EXPORTS = ["*/*", "consolidated*"]


class GatedModelError(InputError):
    """Hugging Face has the model, and will not give it to this user."""


def fetch(model: str, weights: bool, remote_code: bool = False) -> Path:
    """The folder with the model's config and tokenizer, and its weights if asked for."""
    if Path(model).is_dir():
        folder = Path(model)
    else:
        patterns = _SMALL_FILES + _WEIGHTS * weights + ["*.py"] * remote_code
        with _hub_errors(model):
            folder = Path(
                huggingface_hub.snapshot_download(
                    model, allow_patterns=patterns, ignore_patterns=_OTHER_EXPORTS
                )
            )
    if not (folder / "config.json").is_file():
        raise InputError(f"{model} has no config.json, so it is not a transformers model.")
    if weights and not any(folder.glob("*.safetensors")):
        raise InputError(f"{model} has no safetensors weights, the only kind that is loaded.")
    return folder


def missing_bytes(model: str) -> int | None:
    """The size of the weights still to download, or None if the hub does not give it.

    Raises what `fetch` would, and downloads nothing.
    """
    if Path(model).is_dir():
        return 0
    with _hub_errors(model), disable_progress_bars():
        if _is_cached(model):
            return 0
        _check_hub_answers(model)
        files = huggingface_hub.snapshot_download(
            model, allow_patterns=_WEIGHTS, ignore_patterns=_OTHER_EXPORTS, dry_run=True
        )
    sizes = [file.file_size for file in files if file.will_download]
    return None if None in sizes else sum(size or 0 for size in sizes)


def copy_processor_files(source: Path, target: Path) -> None:
    """vLLM needs these to load a multimodal model, and saving the model does not write them."""
    for file in (*source.glob("*process*"), *source.glob("chat_template.*")):
        if file.is_file() and not (target / file.name).exists():
            shutil.copyfile(file, target / file.name)


def cache_folder() -> Path:
    return Path(constants.HF_HUB_CACHE)


def free_disk_bytes() -> int:
    """On the disk that downloads go to."""
    folder = cache_folder().absolute()
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def _check_hub_answers(model: str) -> None:
    """The client would wait for minutes on a hub that is stuck."""
    try:
        hub.read_json(model, "config.json")
    except hub.HubDownError as problem:
        # It says nothing about the model, so it must not pass for bad input.
        raise WorkbenchError(str(problem)) from None
    except InputError:
        # The hub did answer. The dry run names a refusal as `fetch` would.
        return


def _is_cached(model: str) -> bool:
    index = huggingface_hub.try_to_load_from_cache(model, "model.safetensors.index.json")
    names = {"model.safetensors"}
    if isinstance(index, str):
        names = set(json.loads(Path(index).read_bytes()).get("weight_map", {}).values()) or names
    return all(isinstance(huggingface_hub.try_to_load_from_cache(model, n), str) for n in names)


@contextmanager
def _hub_errors(model: str) -> Iterator[None]:
    try:
        yield
    except (OSError, httpx.HTTPError, hub_errors.HFValidationError) as problem:
        raise _in_words(model, problem) from None


def _in_words(model: str, problem: BaseException) -> WorkbenchError:
    if isinstance(problem, hub_errors.DryRunError):
        problem = problem.__cause__ or problem
    if isinstance(problem, hub_errors.GatedRepoError):
        return GatedModelError(f"{model} is gated. {remedies.GATED}")
    if isinstance(problem, hub_errors.RepositoryNotFoundError | hub_errors.HFValidationError):
        return InputError(f"{model} is neither a folder nor a Hugging Face model.")
    if getattr(problem, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return WorkbenchError(f"The disk filled up while {model} downloaded. {remedies.DISK}")
    responses = (getattr(each, "response", None) for each in (problem, problem.__cause__))
    status = next((each.status_code for each in responses if each is not None), 0)
    if status in (401, 403, 404):
        return InputError(
            f"{model} is not a folder, and Hugging Face refused it (HTTP {status}). "
            "Check the name, and set HF_TOKEN if the model is private."
        )
    return WorkbenchError(f"Could not download {model}: {problem}")
