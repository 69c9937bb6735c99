"""Small requests to the Hugging Face Hub, each with a deadline of our own.

The client's downloads try again for minutes, and its variables overrule a time-out that is passed.
"""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from workbench.core.errors import InputError
from workbench.core.text import MAX_FILE_BYTES

FILE_WAIT_S = 5.0
HEADERS_WAIT_S = 20.0  # a large model has hundreds of files
# A page is drawn again at every click, and must not wait each time.
RETRY_AFTER_S = 60.0
_T = TypeVar("_T")
_outages: dict[str, tuple[float, str]] = {}  # by endpoint: when it failed, and how


class HubDownError(InputError):
    """The Hub gave no answer, or a fault of its own. That says nothing about the model."""


class _TooLargeError(Exception):
    pass


def read_json(repo_id: str, name: str) -> Any:
    import huggingface_hub as client
    from huggingface_hub import constants, utils

    def get() -> bytes:
        with client.get_session().stream(
            "GET",
            client.hf_hub_url(repo_id, name),
            headers=utils.build_hf_headers(),  # type: ignore[attr-defined]
            timeout=2 * FILE_WAIT_S,
            follow_redirects=True,
        ) as response:
            client.hf_raise_for_status(response)
            content, end = bytearray(), time.monotonic() + FILE_WAIT_S
            for data in response.iter_bytes():
                content += data
                if len(content) > MAX_FILE_BYTES:
                    raise _TooLargeError
                if time.monotonic() > end:
                    raise TimeoutError
        return bytes(content)

    failed_at, cause = _outages.get(constants.ENDPOINT, (-RETRY_AFTER_S, ""))
    if cause and time.monotonic() - failed_at < RETRY_AFTER_S:
        raise _down(repo_id, cause)
    try:
        return json.loads(_within(FILE_WAIT_S, get))
    except Exception as problem:  # Each transport has its own errors.
        if refusal := _refusal(problem, name):
            raise InputError(
                f"The model {repo_id} {refusal}, or give its folder or config.json."
            ) from None
        cause = _outage(problem)
    if not constants.HF_HUB_OFFLINE:
        _outages[constants.ENDPOINT] = (time.monotonic(), cause)
    raise _down(repo_id, cause)


def read_headers(repo_id: str) -> list[tuple[str, str, list[int], tuple[int, int]]]:
    """Each tensor's name, dtype, shape and offsets. Empty where the model has no safetensors."""
    import huggingface_hub as client
    from huggingface_hub import constants, errors

    api = client.HfApi(endpoint=constants.ENDPOINT)
    try:
        metadata = _within(
            HEADERS_WAIT_S, lambda: api.get_safetensors_metadata(repo_id, timeout=HEADERS_WAIT_S)
        )
    except (errors.NotASafetensorsRepoError, errors.SafetensorsParsingError):
        return []
    except Exception as problem:
        raise _down(repo_id, _outage(problem)) from None
    return [
        (name, tensor.dtype, tensor.shape, tensor.data_offsets)
        for file in metadata.files_metadata.values()
        for name, tensor in file.tensors.items()
    ]


def downloaded(repo_id: str, name: str) -> Path | None:
    """The file, if vLLM or transformers has fetched it before."""
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        file = try_to_load_from_cache(repo_id, name)
    except errors.HFValidationError:
        return None
    return Path(file) if isinstance(file, str) else None


def _within(seconds: float, request: Callable[[], _T]) -> _T:
    """A socket's time-out covers neither a name look-up nor an answer that trickles in."""
    result: Future[_T] = Future()

    def run() -> None:
        try:
            result.set_result(request())
        except Exception as problem:
            result.set_exception(problem)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


def _status(problem: Exception) -> int:
    return int(getattr(getattr(problem, "response", None), "status_code", 0))


def _refusal(problem: Exception, name: str) -> str | None:
    from huggingface_hub import errors

    if isinstance(problem, _TooLargeError):
        return f"has a {name} past the limit of {MAX_FILE_BYTES // 2**20} MiB. Check the name"
    if isinstance(problem, errors.GatedRepoError):
        return "is gated. Accept its terms on Hugging Face and set HF_TOKEN"
    if isinstance(problem, errors.RepositoryNotFoundError):
        return "was not found on Hugging Face, or is private. Check the name, or set HF_TOKEN"
    if isinstance(problem, errors.RemoteEntryNotFoundError):
        return f"has no {name}. For a GGUF file or an adapter, name the original model"
    if isinstance(problem, errors.HFValidationError):
        return "is not a valid Hugging Face id. Check the name"
    if _status(problem) in (401, 403, 404):
        return (
            "was refused by Hugging Face: it may be gated or misspelt. Check the name and HF_TOKEN"
        )
    if isinstance(problem, json.JSONDecodeError | UnicodeDecodeError | RecursionError):
        return f"has a {name} that cannot be read as JSON. Check that no proxy answered instead"
    return None


def _outage(problem: Exception) -> str:
    if isinstance(problem, TimeoutError):
        return f"did not answer within {FILE_WAIT_S:g} seconds"
    if _status(problem) == 429:
        return "is limiting requests from here (HTTP 429)"
    if _status(problem):
        return f"has a fault of its own (HTTP {_status(problem)})"
    return "cannot be reached (offline?)"


def _down(repo_id: str, cause: str) -> HubDownError:
    return HubDownError(
        f"The model {repo_id} is not cached, and Hugging Face {cause}. "
        "Try again in a minute, or give its folder or config.json."
    )
