"""What `--hf-overrides` and `--rope-scaling` say about a model's context limit."""

import json
from typing import Any, NamedTuple

from workbench.core.errors import InputError

_ROPE_KEYS = ("rope_parameters", "rope_scaling")
_LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "language_config")
_UNDERSTOOD = {*_ROPE_KEYS, *_LANGUAGE_MODEL_KEYS, "max_position_embeddings", "rope_theta"}
_MOST_TOKENS = 2**27
_LARGEST_FACTOR = 4096


class Rope(NamedTuple):
    kind: str = "default"
    factor: float = 1
    original_tokens: int = 0  # 0 where the override does not say
    position_tokens: int = 0  # a new max_position_embeddings
    other_keys: tuple[str, ...] = ()  # overrides that are not about the context


def read_rope(hf_overrides: str | None, rope_scaling: str | None) -> Rope:
    config = json.loads(hf_overrides or "{}")
    config |= _section(config, _LANGUAGE_MODEL_KEYS)
    rope = json.loads(rope_scaling or "{}") or _section(config, _ROPE_KEYS)
    rope = _section(rope, ("full_attention",)) or rope
    factor = 1 if rope.get("factor") is None else rope["factor"]
    if type(factor) not in (int, float) or not 1 <= factor <= _LARGEST_FACTOR:
        raise InputError(
            f"The rope scaling factor must be from 1 to {_LARGEST_FACTOR:,}, "
            f"not {str(factor)[:40]!r}."
        )
    return Rope(
        kind=str(rope.get("rope_type") or rope.get("type") or "default"),
        factor=factor,
        original_tokens=_tokens(rope, "original_max_position_embeddings"),
        position_tokens=_tokens(config, "max_position_embeddings"),
        other_keys=tuple(key for key in config if key not in _UNDERSTOOD),
    )


def _section(config: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return next((config[key] for key in keys if isinstance(config.get(key), dict)), {})


def _tokens(config: dict[str, Any], key: str) -> int:
    value = config.get(key)
    if value is None:
        return 0
    if type(value) is not int or not 1 <= value <= _MOST_TOKENS:
        raise InputError(
            f"{key} must be a whole number from 1 to {_MOST_TOKENS:,}, not {str(value)[:40]!r}."
        )
    return value
